#include <charconv>
#include <cmath>

#include "anyweights/convert.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

std::uint64_t parse_size(std::string_view text) {
  constexpr std::string_view kPrefixes = "kmgt";
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit = lowercase(text.substr(static_cast<std::size_t>(parsed.ptr - text.data())));
  std::erase(unit, ' ');
  if (const std::size_t power = unit.empty() ? kPrefixes.npos : kPrefixes.find(unit[0]);
      power != kPrefixes.npos) {
    const bool binary = unit.substr(1).starts_with('i');
    number *= std::pow(binary ? 1024 : 1000, static_cast<double>(power + 1));
    unit.erase(0, binary ? 2 : 1);
  }
  if (parsed.ec != std::errc{} || (!unit.empty() && unit != "b") ||
      !(number >= 1 && number < 0x1p63)) {
    throw misuse(quote(text) + " is not a size", "write it as 5GB, 512MiB or a number of bytes.");
  }
  return static_cast<std::uint64_t>(std::llround(number));
}

}  // namespace anyweights
