// Torch's four names for an element type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anyweights/dtype.h"

namespace anyweights::torch {

struct StorageType {
  /// The integers underneath, for a quantized storage. U8 for an untyped one.
  DType dtype = DType::U8;
  /// 4 or 2, if that many bits hold each integer.
  unsigned packed_bits = 0;
};

/// From "torch.FloatStorage" or "torch.cuda.FloatStorage".
std::optional<StorageType> storage_type(std::string_view symbol);

/// Whether this is a class such as "torch.FloatTensor".
bool is_tensor_class(std::string_view symbol);

/// From "torch.float32". UNKNOWN if we have no such type.
DType dtype_of_symbol(std::string_view symbol);

/// From the number in a .pt2 file. UNKNOWN if we have no such type.
DType dtype_of_export_code(std::uint64_t code);

/// Whether torch has the dtype.
bool holds(DType dtype);

/// "torch.float32"
std::string symbol_of_dtype(DType dtype);

/// "torch.FloatStorage". Empty for a dtype that came after torch stopped adding such classes.
std::optional<std::string> storage_class(DType dtype);

}  // namespace anyweights::torch
