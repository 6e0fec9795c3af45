#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace anyweights {

/// Element types, under their safetensors or ggml names. New ones are added at the end.
enum class DType : std::uint8_t {
  UNKNOWN,  ///< The file names a type that this library does not know.
  BOOL,
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F4,
  F6_E2M3,
  F6_E3M2,
  F8_E4M3,
  F8_E5M2,
  F8_E4M3FNUZ,
  F8_E5M2FNUZ,
  F8_E8M0,
  F16,
  BF16,
  F32,
  F64,
  C32,
  C64,
  C128,
  Q4_0,
  Q4_1,
  Q5_0,
  Q5_1,
  Q8_0,
  Q8_1,
  Q2_K,
  Q3_K,
  Q4_K,
  Q5_K,
  Q6_K,
  Q8_K,
  IQ1_S,
  IQ1_M,
  IQ2_XXS,
  IQ2_XS,
  IQ2_S,
  IQ3_XXS,
  IQ3_S,
  IQ4_NL,
  IQ4_XS,
  TQ1_0,
  TQ2_0,
  MXFP4,
  NVFP4,
  Q1_0,
  Q2_0,
};

/// Elements are stored in blocks: F32 has 1 in 4 bytes, F4 has 2 in 1, and Q4_K 256 in 144.
struct DTypeInfo {
  enum class Kind : std::uint8_t { opaque, boolean, integer, floating, complex, quantized };

  DType dtype;
  std::string_view name;        ///< "BF16"
  std::string_view array_name;  ///< "bfloat16", as torch and NumPy call it.
  Kind kind;
  std::uint32_t block_elements;
  std::uint32_t block_bytes;
};

std::span<const DTypeInfo> all_dtypes();
const DTypeInfo& info(DType dtype);

/// Takes either name in any case, and the usual short forms such as "fp16" and "fp8".
std::optional<DType> parse_dtype(std::string_view name);

/// Row-major: the last dimension varies fastest. A scalar has no dimensions.
using Shape = std::vector<std::uint64_t>;

/// Empty if the dimensions that are not zero multiply to more than 63 bits.
std::optional<std::uint64_t> element_count(const Shape& shape);

/// Empty if the size does not fit 63 bits, or the elements do not fill whole blocks.
std::optional<std::uint64_t> byte_count(DType dtype, const Shape& shape);

}  // namespace anyweights
