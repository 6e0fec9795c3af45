#include "core/limits.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/errors.h"
#include "core/suggest.h"
#include "core/text.h"

namespace anyweights {
namespace {

struct NamedLimit {
  std::string_view name;
  std::uint64_t Limits::* field;
};

constexpr auto kLimits = std::to_array<NamedLimit>({
    {"header_bytes", &Limits::header_bytes},
    {"rank", &Limits::rank},
    {"depth", &Limits::depth},
    {"objects", &Limits::objects},
    {"expanded_bytes", &Limits::expanded_bytes},
    {"tensors", &Limits::tensors},
    {"compression_ratio", &Limits::compression_ratio},
});

}  // namespace

std::string_view limit_name(std::uint64_t Limits::* limit) {
  return std::ranges::find(kLimits, limit, &NamedLimit::field)->name;
}

std::vector<std::string> limit_names() {
  std::vector<std::string> names;
  names.reserve(kLimits.size());
  for (const NamedLimit& limit : kLimits) names.emplace_back(limit.name);
  return names;
}

void Limits::set(std::string_view name, std::uint64_t value) {
  for (const NamedLimit& limit : kLimits) {
    if (limit.name == name) {
      this->*limit.field = value;
      return;
    }
  }
  const std::vector<std::string> known = limit_names();
  throw misuse(
      "there is no limit named " + quote(name),
      did_you_mean(name, known, "the limits are " + quote_some(known, known.size()) + "."));
}

}  // namespace anyweights
