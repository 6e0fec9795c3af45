// Codes that fit another scheme as they are, so that they move with no loss. Finding that out reads
// their scales and zero points.
#pragma once

#include <optional>

#include "views/coded_parts.h"
#include "views/scaled_codes.h"

namespace anyweights {

/// Empty unless `weight` fits `encoding`. The scales keep their own type.
std::optional<CodedParts> repacked(const ScaledCodes& weight, const Encoding& encoding);

/// `weight` as Q4_0, Q8_0, MXFP4 or NVFP4, if it fits one. The last has no place for the factor.
std::optional<Tensor> as_ggml_blocks(const ScaledCodes& weight);

/// The factor of `weight`, as F32, in the form that multiplies or that divides. Null if it has
/// none.
BytesPtr factor_of(const ScaledCodes& weight, bool divides);

}  // namespace anyweights
