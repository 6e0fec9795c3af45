#include "core/holding.h"

#include <fmt/core.h>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

void hold_tensors(std::string_view file, std::uint64_t count, const Limits& limits) {
  if (count <= limits.tensors) return;
  throw over_limit(file, "it has at least " + counted(count, "tensor"), limits, &Limits::tensors);
}

void hold_rank(std::string_view file, std::uint64_t rank, const Limits& limits) {
  if (rank <= limits.rank) return;
  throw over_limit(file, "a tensor has " + counted(rank, "dimension"), limits, &Limits::rank);
}

void hold_growth(std::string_view file, std::uint64_t stored, std::uint64_t size,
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
