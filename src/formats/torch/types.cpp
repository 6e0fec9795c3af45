#include "formats/torch/types.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/names.h"

namespace anyweights::torch {
namespace {

using enum DType;

constexpr auto kClassPrefixes = std::to_array<std::pair<std::string_view, StorageType>>({
    {"Untyped", {U8}},
    {"_Untyped", {U8}},
    {"Bool", {BOOL}},
    {"Byte", {U8}},
    {"Char", {I8}},
    {"Short", {I16}},
    {"Int", {I32}},
    {"Long", {I64}},
    {"Half", {F16}},
    {"BFloat16", {BF16}},
    {"Float", {F32}},
    {"Double", {F64}},
    {"ComplexFloat", {C64}},
    {"ComplexDouble", {C128}},
    {"ComplexHalf", {C32}},
    {"QUInt8", {U8}},
    {"QInt8", {I8}},
    {"QInt32", {I32}},
    {"QUInt4x2", {U8, 4}},
    {"QUInt2x4", {U8, 2}},
    // TorchScript makes up a class name for each newer dtype.
    {"UInt16", {U16}},
    {"UInt32", {U32}},
    {"UInt64", {U64}},
    {"Float8_e4m3fn", {F8_E4M3}},
    {"Float8_e5m2", {F8_E5M2}},
    {"Float8_e4m3fnuz", {F8_E4M3FNUZ}},
    {"Float8_e5m2fnuz", {F8_E5M2FNUZ}},
    {"Float8_e8m0fnu", {F8_E8M0}},
});

constexpr auto kExportCodes = std::to_array<std::pair<std::uint64_t, DType>>({
    {1, U8},       {2, I8},   {3, I16},      {4, I32},      {5, I64},          {6, F16},
    {7, F32},      {8, F64},  {9, C32},      {10, C64},     {11, C128},        {12, BOOL},
    {13, BF16},    {28, U16}, {29, F8_E4M3}, {30, F8_E5M2}, {31, F8_E4M3FNUZ}, {32, F8_E5M2FNUZ},
    {33, F8_E8M0}, {34, U32}, {35, U64},
});

std::optional<StorageType> class_type(std::string_view symbol, std::string_view suffix) {
  if (!symbol.starts_with("torch.") || !symbol.ends_with(suffix)) return std::nullopt;
  symbol.remove_prefix(symbol.rfind('.') + 1);
  symbol.remove_suffix(suffix.size());
  for (const auto& [prefix, type] : kClassPrefixes) {
    if (prefix == symbol) return type;
  }
  return std::nullopt;
}

}  // namespace

std::optional<StorageType> storage_type(std::string_view symbol) {
  return class_type(symbol, "Storage");
}

bool is_tensor_class(std::string_view symbol) { return class_type(symbol, "Tensor").has_value(); }

DType dtype_of_symbol(std::string_view symbol) {
  constexpr std::string_view kPackage = "torch.";
  if (!symbol.starts_with(kPackage)) return UNKNOWN;
  return parse_dtype(symbol.substr(kPackage.size())).value_or(UNKNOWN);
}

bool holds(DType dtype) {
  return dtype == F4 ||
         std::ranges::count(kExportCodes, dtype, &std::pair<std::uint64_t, DType>::second) > 0;
}

std::string symbol_of_dtype(DType dtype) { return "torch." + std::string(info(dtype).array_name); }

std::optional<std::string> storage_class(DType dtype) {
  constexpr std::string_view kTyped =
      "Bool Byte Char Short Int Long Half BFloat16 Float Double ComplexFloat ComplexDouble";
  for (const auto& [prefix, type] : kClassPrefixes) {
    if (type.dtype == dtype && has_word(kTyped, prefix))
      return "torch." + std::string(prefix) + "Storage";
  }
  return std::nullopt;
}

DType dtype_of_export_code(std::uint64_t code) {
  for (const auto& [known, dtype] : kExportCodes) {
    if (known == code) return dtype;
  }
  return UNKNOWN;
}

}  // namespace anyweights::torch
