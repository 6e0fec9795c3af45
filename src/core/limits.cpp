#include "core/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "anyweights/suggest.h"
#include "core/errors.h"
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

std::vector<std::string> Limits::names() {
  std::vector<std::string> all;
  all.reserve(kLimits.size());
  for (const NamedLimit& limit : kLimits) all.emplace_back(limit.name);
  return all;
}

void Limits::set(std::string_view name, std::uint64_t value) {
  for (const NamedLimit& limit : kLimits) {
    if (limit.name == name) {
      this->*limit.field = value;
      return;
    }
  }
  const std::vector<std::string> known = names();
  throw misuse(
      "there is no limit named " + quote(name),
      did_you_mean(name, known, "the limits are " + quote_some(known, known.size()) + "."));
}

void check_tensor_limit(std::string_view file, std::uint64_t count, const Limits& limits) {
  if (count <= limits.tensors) return;
  throw over_limit(file, "it has at least " + counted(count, "tensor"), limits, &Limits::tensors);
}

void check_rank_limit(std::string_view file, std::uint64_t rank, const Limits& limits) {
  if (rank <= limits.rank) return;
  throw over_limit(file, "a tensor has " + counted(rank, "dimension"), limits, &Limits::rank);
}

void check_growth_limit(std::string_view file, std::uint64_t stored, std::uint64_t size,
                        const Limits& limits) {
  if (size <= stored || size <= limits.expanded_bytes) return;
  throw over_limit(
      file,
      fmt::format("{} that it stores would grow to {}", human_bytes(stored), human_bytes(size)),
      limits, &Limits::expanded_bytes);
}

std::string read_text(const Source& source, const Limits& limits) {
  const std::uint64_t size = source.bytes->size();
  if (size <= limits.header_bytes) return read_string(*source.bytes, 0, size);
  throw over_limit(source.name, "it is " + human_bytes(size) + " of text", limits,
                   &Limits::header_bytes);
}

}  // namespace anyweights
