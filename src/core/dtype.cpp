#include "anyweights/dtype.h"

#include <array>
#include <bit>
#include <string>
#include <utility>

#include "core/checked.h"
#include "core/text.h"

namespace anyweights {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor data is little-endian");

using enum DType;
using Kind = DTypeInfo::Kind;

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {UNKNOWN, "UNKNOWN", "unknown", Kind::opaque, 1, 1},
    {BOOL, "BOOL", "bool", Kind::boolean, 1, 1},
    {U8, "U8", "uint8", Kind::integer, 1, 1},
    {I8, "I8", "int8", Kind::integer, 1, 1},
    {U16, "U16", "uint16", Kind::integer, 1, 2},
    {I16, "I16", "int16", Kind::integer, 1, 2},
    {U32, "U32", "uint32", Kind::integer, 1, 4},
    {I32, "I32", "int32", Kind::integer, 1, 4},
    {U64, "U64", "uint64", Kind::integer, 1, 8},
    {I64, "I64", "int64", Kind::integer, 1, 8},
    {F4, "F4", "float4_e2m1fn_x2", Kind::floating, 2, 1},
    {F6_E2M3, "F6_E2M3", "float6_e2m3fn", Kind::floating, 4, 3},
    {F6_E3M2, "F6_E3M2", "float6_e3m2fn", Kind::floating, 4, 3},
    {F8_E4M3, "F8_E4M3", "float8_e4m3fn", Kind::floating, 1, 1},
    {F8_E5M2, "F8_E5M2", "float8_e5m2", Kind::floating, 1, 1},
    {F8_E4M3FNUZ, "F8_E4M3FNUZ", "float8_e4m3fnuz", Kind::floating, 1, 1},
    {F8_E5M2FNUZ, "F8_E5M2FNUZ", "float8_e5m2fnuz", Kind::floating, 1, 1},
    {F8_E8M0, "F8_E8M0", "float8_e8m0fnu", Kind::floating, 1, 1},
    {F16, "F16", "float16", Kind::floating, 1, 2},
    {BF16, "BF16", "bfloat16", Kind::floating, 1, 2},
    {F32, "F32", "float32", Kind::floating, 1, 4},
    {F64, "F64", "float64", Kind::floating, 1, 8},
    {C32, "C32", "complex32", Kind::complex, 1, 4},
    {C64, "C64", "complex64", Kind::complex, 1, 8},
    {C128, "C128", "complex128", Kind::complex, 1, 16},
    {Q4_0, "Q4_0", "q4_0", Kind::quantized, 32, 18},
    {Q4_1, "Q4_1", "q4_1", Kind::quantized, 32, 20},
    {Q5_0, "Q5_0", "q5_0", Kind::quantized, 32, 22},
    {Q5_1, "Q5_1", "q5_1", Kind::quantized, 32, 24},
    {Q8_0, "Q8_0", "q8_0", Kind::quantized, 32, 34},
    {Q8_1, "Q8_1", "q8_1", Kind::quantized, 32, 36},
    {Q2_K, "Q2_K", "q2_k", Kind::quantized, 256, 84},
    {Q3_K, "Q3_K", "q3_k", Kind::quantized, 256, 110},
    {Q4_K, "Q4_K", "q4_k", Kind::quantized, 256, 144},
    {Q5_K, "Q5_K", "q5_k", Kind::quantized, 256, 176},
    {Q6_K, "Q6_K", "q6_k", Kind::quantized, 256, 210},
    {Q8_K, "Q8_K", "q8_k", Kind::quantized, 256, 292},
    {IQ1_S, "IQ1_S", "iq1_s", Kind::quantized, 256, 50},
    {IQ1_M, "IQ1_M", "iq1_m", Kind::quantized, 256, 56},
    {IQ2_XXS, "IQ2_XXS", "iq2_xxs", Kind::quantized, 256, 66},
    {IQ2_XS, "IQ2_XS", "iq2_xs", Kind::quantized, 256, 74},
    {IQ2_S, "IQ2_S", "iq2_s", Kind::quantized, 256, 82},
    {IQ3_XXS, "IQ3_XXS", "iq3_xxs", Kind::quantized, 256, 98},
    {IQ3_S, "IQ3_S", "iq3_s", Kind::quantized, 256, 110},
    {IQ4_NL, "IQ4_NL", "iq4_nl", Kind::quantized, 32, 18},
    {IQ4_XS, "IQ4_XS", "iq4_xs", Kind::quantized, 256, 136},
    {TQ1_0, "TQ1_0", "tq1_0", Kind::quantized, 256, 54},
    {TQ2_0, "TQ2_0", "tq2_0", Kind::quantized, 256, 66},
    {MXFP4, "MXFP4", "mxfp4", Kind::quantized, 32, 17},
    {NVFP4, "NVFP4", "nvfp4", Kind::quantized, 64, 36},
    {Q1_0, "Q1_0", "q1_0", Kind::quantized, 128, 18},
    {Q2_0, "Q2_0", "q2_0", Kind::quantized, 64, 18},
});

constexpr bool in_enum_order() {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (static_cast<std::size_t>(kDTypes[i].dtype) != i) return false;
  }
  return true;
}
static_assert(in_enum_order());

constexpr auto kShortForms = std::to_array<std::pair<std::string_view, DType>>({
    {"fp64", F64},
    {"double", F64},
    {"fp32", F32},
    {"float", F32},
    {"fp16", F16},
    {"half", F16},
    {"fp8", F8_E4M3},
    {"f8", F8_E4M3},
    {"fp8_e4m3", F8_E4M3},
    {"f8_e4m3fn", F8_E4M3},
    {"fp8_e4m3fn", F8_E4M3},
    {"fp8_e5m2", F8_E5M2},
});

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return std::span(kDTypes).subspan(1); }

const DTypeInfo& info(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const std::string wanted = lowercase(name);
  for (const DTypeInfo& entry : all_dtypes()) {
    if (entry.array_name == wanted || lowercase(entry.name) == wanted) return entry.dtype;
  }
  for (const auto& [form, dtype] : kShortForms) {
    if (form == wanted) return dtype;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> element_count(const Shape& shape) {
  Checked count = 1;
  bool empty = false;
  for (const std::uint64_t dimension : shape) {
    empty = empty || dimension == 0;
    if (dimension != 0) count = checked_multiply(count, dimension);
  }
  return count && empty ? 0 : count;
}

std::optional<std::uint64_t> byte_count(DType dtype, const Shape& shape) {
  const DTypeInfo& type = info(dtype);
  const Checked count = element_count(shape);
  if (!count || *count % type.block_elements != 0) return std::nullopt;
  return checked_multiply(*count / type.block_elements, type.block_bytes);
}

}  // namespace anyweights
