// Rounding to the uneven levels of IQ4, by table lookups where the CPU has them for vectors.
#pragma once

#include "kernels/search.h"

namespace anyweights::kernels {

/// `nearest_level` of each value times the factor of its lane.
void round_to_iq4(const Tile::Data::Rows& values, const Lanes& factors, Tile::Data::Rows& levels,
                  Isa isa);

/// Gives `nearest_index` of each weight over its group's scale. The groups of 32 lie in a row.
void code_as_iq4(const float* weights, const Lanes& scales, Levels range, std::uint8_t* codes,
                 Isa isa);

}  // namespace anyweights::kernels
