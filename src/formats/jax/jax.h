// What JAX's libraries save: trees of dicts and lists, with arrays as their leaves.
#pragma once

#include <string_view>

#include "formats/format.h"

namespace anyweights::jax {

/// A folder of Zarr arrays, in an OCDBT store or as plain files.
Format orbax_format();

/// What `flax.serialization.to_bytes` gives.
Format flax_format();

/// For a name of NumPy or ml_dtypes, such as "bfloat16". UNKNOWN if we have no such type.
DType dtype_named(std::string_view name);

}  // namespace anyweights::jax
