#include "kernels/codebook_recipes.h"

#include <algorithm>
#include <bit>

namespace anyweights::kernels {
namespace {

using namespace blocks;

template <const Codebook& book>
const Finders& finders_of() {
  static const Finders finders(book);
  return finders;
}

// The bits of each index from `shift` up.
template <std::size_t count>
Octets<count> index_bits(const BookChoice& choice, unsigned shift = 0, std::size_t first = 0) {
  Octets<count> bytes;
  for (std::size_t i = 0; i < count; ++i)
    bytes[i] = static_cast<std::uint8_t>(choice.indices[first + i] >> shift);
  return bytes;
}

std::array<std::uint16_t, 2> signs_and_scale(const BookChoice& choice, std::size_t group) {
  std::uint32_t word = std::uint32_t{choice.scales[group]} << 28;
  for (std::size_t i = 0; i < 4; ++i) word |= (choice.signs[(4 * group) + i] & 0x7FU) << (7 * i);
  return std::bit_cast<std::array<std::uint16_t, 2>>(word);
}

void fill(Iq2Xxs& block, const BookChoice& choice) {
  for (std::size_t i = 0; i < 8; ++i)
    block.groups[i] = {index_bits<4>(choice, 0, 4 * i), signs_and_scale(choice, i)};
}

void fill(Iq2Xs& block, const BookChoice& choice) {
  for (std::size_t i = 0; i < 32; ++i)
    block.indices_and_signs[i] =
        static_cast<std::uint16_t>(choice.indices[i] | choice.signs[i] << 9);
  block.scales.pack(choice.scales.data());
}

void fill(Iq3Xxs& block, const BookChoice& choice) {
  block.indices = index_bits<64>(choice);
  for (std::size_t i = 0; i < 8; ++i) block.signs_and_scales[i] = signs_and_scale(choice, i);
}

// IQ2_S and IQ3_S.
template <class Block>
void fill(Block& block, const BookChoice& choice) {
  block.indices = index_bits<sizeof block.indices>(choice);
  block.high.pack(index_bits<sizeof block.indices>(choice, 8).data());
  block.signs = choice.signs;
  block.scales.pack(choice.scales.data());
}

void fill(Iq1S& block, const BookChoice& choice) {
  block.indices = index_bits<32>(choice);
  for (std::size_t group = 0; group < 8; ++group) {
    int word = choice.scales[group] << 12 | choice.signs[4 * group] << 15;
    for (std::size_t i = 0; i < 4; ++i) word |= choice.indices[(4 * group) + i] >> 8 << (3 * i);
    block.high_scale_and_shift[group] = static_cast<std::uint16_t>(word);
  }
}

void fill(Iq1M& block, const BookChoice& choice) {
  block.indices = index_bits<32>(choice);
  Octets<32> high = index_bits<32>(choice, 8);
  for (std::size_t i = 0; i < 32; ++i) high[i] |= static_cast<std::uint8_t>(choice.signs[i] << 3);
  block.high_and_shift.pack(high.data());
  for (std::size_t quarter = 0; quarter < 4; ++quarter) {
    int word = (choice.d >> (4 * quarter) & 15) << 12;
    for (std::size_t i = 0; i < 4; ++i) word |= choice.scales[(4 * quarter) + i] << (3 * i);
    block.scales_and_d[quarter] = static_cast<std::uint16_t>(word);
  }
}

template <class Block>
void pack(const BookChoice& choice, std::byte* out) {
  Block block;
  if constexpr (requires { block.d; }) block.d = choice.d;
  fill(block, choice);
  store(out, 0, block);
}

using enum Signs;

// clang-format off
constexpr auto kBookRecipes = std::to_array<BookRecipe>({
    {DType::IQ1_S, &kIq1, finders_of<kIq1>, pack<Iq1S>, 32, shift_of_group, 2, 7, 1.12F, 0.05F, 1, 1, 1},
    {DType::IQ1_M, &kIq1, finders_of<kIq1>, pack<Iq1M>, 16, shift_of_run, 2, 7, 1.06F, 0.05F, 1, 2, 2},
    {DType::IQ2_XXS, &kIq2Xxs, finders_of<kIq2Xxs>, pack<Iq2Xxs>, 32, even, 0.25F, 15, 0.03F, 0.005F, 1, 3, 3},
    {DType::IQ2_XS, &kIq2Xs, finders_of<kIq2Xs>, pack<Iq2Xs>, 16, even, 0.25F, 15, 0.036F, 0.005F, 2, 5, 3},
    {DType::IQ2_S, &kIq2S, finders_of<kIq2S>, pack<Iq2S>, 16, any, 0.25F, 15, 0.038F, 0.005F, 2, 4, 3},
    {DType::IQ3_XXS, &kIq3Xxs, finders_of<kIq3Xxs>, pack<Iq3Xxs>, 32, even, 0.5F, 15, 0.008F, 0.0125F, 1, 5, 3},
    {DType::IQ3_S, &kIq3S, finders_of<kIq3S>, pack<Iq3S>, 32, any, 2, 15, 0.045F, 0.045F, 1, 2, 3},
});
// clang-format on

}  // namespace

const BookRecipe* book_recipe_for(DType dtype) {
  const auto* found = std::ranges::find(kBookRecipes, dtype, &BookRecipe::dtype);
  return found == kBookRecipes.end() ? nullptr : found;
}

}  // namespace anyweights::kernels
