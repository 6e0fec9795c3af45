#pragma once

#include "anyweights/bytes.h"
#include "kernels/elementwise.h"

namespace anyweights {

/// The reverse of `unpacked`: each byte of `values` as a field. Reading throws if one does not fit.
BytesPtr packed(const BytesPtr& values, kernels::BitFields fields);

/// The reverse of `extended`: the same fields, each in the low bits of a byte of its own.
BytesPtr narrowed(const BytesPtr& values, kernels::BitFields fields);

}  // namespace anyweights
