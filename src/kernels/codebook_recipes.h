// What tells the codebook types apart, and how each packs its block.
#pragma once

#include <optional>

#include "anyweights/dtype.h"
#include "kernels/blocks.h"
#include "kernels/shortlists.h"

namespace anyweights::kernels {

/// What a block stores.
struct BookChoice {
  blocks::F16 d;
  blocks::Octets<16> scales;  ///< For each group.
  /// For each 8 weights: a bit for each that is negative, or 1 if they are shifted down.
  blocks::Octets<32> signs;
  std::array<std::uint16_t, 64> indices;
};

enum class Signs : std::uint8_t {
  any,
  even,  ///< Of each 8 weights, an even number is negative.
  /// Levels have their own signs, and are shifted up or down by an eighth.
  shift_of_group,
  shift_of_run
};

/// The ways to find the entries of one codebook.
struct Finders {
  explicit Finders(const Codebook& book) : exact(book) {
    if (book.run == Shortlists::kRunLength) quick.emplace(book, exact);
  }

  /// `weights` are as the one that is in use takes them.
  void find(const Lanes* values, const Lanes* weights, LaneWords& entries, Isa isa) const {
    quick ? quick->find(values, weights, entries, isa) : exact.find(values, weights, entries, isa);
  }

  EntryFinder exact;
  std::optional<Shortlists> quick;
};

/// A weight is its level times `d` times `unit` times a half more than the scale of its group.
struct BookRecipe {
  DType dtype;
  const Codebook* book;
  const Finders& (*finders)();
  void (*pack)(const BookChoice&, std::byte* out);
  std::size_t group_size;
  Signs signs;
  float unit;
  float largest_scale;
  /// The first guess at a group's scale: so much of its root mean square, and of its largest
  /// weight.
  float of_spread;
  float of_largest;
  /// How far apart the scales are that are tried, and how many.
  float stride;
  int trials;
  int trials_with_feedback;

  bool is_shifted() const { return signs == Signs::shift_of_group || signs == Signs::shift_of_run; }
};

/// Null if `dtype` is of another kind.
const BookRecipe* book_recipe_for(DType dtype);

}  // namespace anyweights::kernels
