// The numbers by which GGUF names the types of tensors and of metadata.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "anyweights/dtype.h"

namespace anyweights::gguf {

using TypeId = std::pair<std::uint32_t, DType>;

constexpr auto kTensorTypes = std::to_array<TypeId>({
    {0, DType::F32},      {1, DType::F16},     {2, DType::Q4_0},     {3, DType::Q4_1},
    {6, DType::Q5_0},     {7, DType::Q5_1},    {8, DType::Q8_0},     {9, DType::Q8_1},
    {10, DType::Q2_K},    {11, DType::Q3_K},   {12, DType::Q4_K},    {13, DType::Q5_K},
    {14, DType::Q6_K},    {15, DType::Q8_K},   {16, DType::IQ2_XXS}, {17, DType::IQ2_XS},
    {18, DType::IQ3_XXS}, {19, DType::IQ1_S},  {20, DType::IQ4_NL},  {21, DType::IQ3_S},
    {22, DType::IQ2_S},   {23, DType::IQ4_XS}, {24, DType::I8},      {25, DType::I16},
    {26, DType::I32},     {27, DType::I64},    {28, DType::F64},     {29, DType::IQ1_M},
    {30, DType::BF16},    {34, DType::TQ1_0},  {35, DType::TQ2_0},   {39, DType::MXFP4},
    {40, DType::NVFP4},   {41, DType::Q1_0},   {42, DType::Q2_0},
});

constexpr std::uint32_t kTextId = 8;
constexpr std::uint32_t kListId = 9;
constexpr auto kValueTypes = std::to_array<TypeId>({
    {0, DType::U8},
    {1, DType::I8},
    {2, DType::U16},
    {3, DType::I16},
    {4, DType::U32},
    {5, DType::I32},
    {6, DType::F32},
    {7, DType::BOOL},
    {10, DType::U64},
    {11, DType::I64},
    {12, DType::F64},
});

inline std::optional<std::uint32_t> id_of(DType dtype, std::span<const TypeId> ids = kTensorTypes) {
  const auto found = std::ranges::find(ids, dtype, &TypeId::second);
  return found == ids.end() ? std::nullopt : std::optional(found->first);
}

inline DType dtype_of(std::uint32_t id, std::span<const TypeId> ids = kTensorTypes) {
  const auto found = std::ranges::find(ids, id, &TypeId::first);
  return found == ids.end() ? DType::UNKNOWN : found->second;
}

/// ggml's blocks never span two rows.
inline bool has_whole_rows(DType dtype, const Shape& shape) {
  const std::uint32_t block = info(dtype).block_elements;
  return block <= 1 || (!shape.empty() && shape.back() % block == 0);
}

}  // namespace anyweights::gguf
