#pragma once

#include <cstdint>
#include <string_view>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

/// Throws if `count` is past `Limits::tensors`. A reader asks as soon as it knows a count, or a
/// part of one, so that it does not build what will be refused.
inline void hold_tensors(std::string_view file, std::uint64_t count, const Limits& limits) {
  if (count <= limits.tensors) return;
  throw over_limit(file, "it has at least " + counted(count, "tensor"), limits, &Limits::tensors);
}

}  // namespace anyweights
