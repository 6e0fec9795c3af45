#include "kernels/nearest_entry.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <map>

namespace anyweights::kernels {
namespace {

using Program = EntryFinder::Program;

constexpr std::size_t kMostRows = 112;
constexpr std::size_t kWidth = 32;  // With more lanes, the table would leave the first cache.
using RowSet = std::bitset<kMostRows>;
using Row = std::array<std::uint32_t, kWidth>;

// The rows that several sets have in common, and whose minimum saves the most steps.
RowSet most_shared(const std::map<std::uint8_t, RowSet>& sets) {
  constexpr std::size_t kCostOfRow = 6;
  RowSet best;
  std::size_t most = 0;
  for (auto a = sets.begin(); a != sets.end(); ++a) {
    for (auto b = std::next(a); b != sets.end(); ++b) {
      const RowSet both = a->second & b->second;
      const std::size_t size = both.count();
      if (size * sets.size() <= most || size < 2) continue;
      std::size_t saved = 0;
      for (const auto& set : sets) saved += (set.second & both) == both ? size - 1 : 0;
      if (saved <= most + size + kCostOfRow) continue;
      most = saved - size - kCostOfRow;
      best = both;
    }
  }
  return best;
}

EntryFinder::Step add_step(Program& program, std::uint8_t first_half, const RowSet& rows) {
  for (std::size_t row = 0; row < kMostRows; ++row) {
    if (rows[row]) program.rows.push_back(static_cast<std::uint16_t>(row * kWidth));
  }
  return {first_half, static_cast<std::uint8_t>(rows.count())};
}

// Only of values is this one instruction.
template <class Vector>
Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

template <std::size_t run>
struct Errors {
  static constexpr std::size_t kLevels = run == 8 ? 3 : 8;
  static constexpr unsigned kBits = 16 / run;

  // For each half, of each value of its two nibbles.
  alignas(64) std::array<std::array<Row, 11>, 4> of_nibble;

  // Each is counted from that of the nearest level, so that a far value loses no precision.
  static void of_weight(const Codebook& book, const float* __restrict values,
                        const float* __restrict weights, std::size_t place, Row* __restrict out) {
    constexpr auto kLargest = std::bit_cast<std::uint32_t>((0x1p16F / run) - 1);
    const std::array<float, 8> levels = book.levels;
    const auto shift = static_cast<unsigned>(place * kBits);
    for (std::size_t lane = 0; lane < kWidth; ++lane) {
      std::array<float, kLevels> errors;
      float least = HUGE_VALF;
#pragma GCC unroll 8
      for (std::size_t level = 0; level < kLevels; ++level) {
        const float distance = values[lane] - levels[level];
        errors[level] = distance * distance * weights[lane];
        least = errors[level] < least ? errors[level] : least;
      }
#pragma GCC unroll 8
      for (std::uint32_t level = 0; level < kLevels; ++level) {
        const std::uint32_t excess =
            smaller(std::bit_cast<std::uint32_t>(errors[level] - least), kLargest);
        const auto whole = std::bit_cast<std::uint32_t>(std::bit_cast<float>(excess) + kRounder);
        out[level][lane] = whole << 16 | level << shift;
      }
    }
  }

  Errors(const Codebook& book, const Lanes* values, const Lanes* weights, std::size_t first) {
    const auto fill = [&](std::size_t place, Row* out) {
      of_weight(book, &values[place][first], &weights[place][first], place, out);
    };
    for (std::size_t nibble = 0; nibble < 4; ++nibble) {
      if constexpr (run == 4) {
        fill(nibble, of_nibble[nibble].data());
      } else {
        alignas(64) std::array<Row, kLevels> low;
        alignas(64) std::array<Row, kLevels> high;
        fill(2 * nibble, low.data());
        fill((2 * nibble) + 1, high.data());
#pragma GCC unroll 9
        for (std::size_t i = 0; i < kLevels * kLevels; ++i)
          add(low[i % kLevels], high[i / kLevels], of_nibble[nibble][i + (i / kLevels)]);
      }
    }
  }

  static void add(const Row& __restrict a, const Row& __restrict b, Row& __restrict sum) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kWidth; ++lane) sum[lane] = a[lane] + b[lane];
  }
};

template <class Vector, std::size_t run>
void find_entries(const Program* program, const Lanes* values, const Lanes* weights,
                  LaneWords* entries) {
  constexpr std::size_t kAcross = sizeof(Row) / sizeof(Vector);
  using Vectors = std::array<Vector, kAcross>;
  const auto each = [](const auto& work) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kAcross; ++i) work(i);
  };
  const auto at = [](const std::uint32_t* row, std::size_t i) {
    return load<Vector>(reinterpret_cast<const std::byte*>(row), i);
  };
  alignas(64) std::array<std::uint32_t, kMostRows * kWidth> table;
  for (std::size_t first = 0; first < kLanes; first += kWidth) {
    const Errors<run> errors(*program->book, values, weights, first);
    const auto of_half = [&](std::size_t half, unsigned levels, std::size_t i) {
      return at(errors.of_nibble[2 * half][levels & 15].data(), i) +
             at(errors.of_nibble[(2 * half) + 1][levels >> 4].data(), i);
    };
    auto* end = reinterpret_cast<std::byte*>(table.data());
    for (const unsigned levels : program->second_halves) {
      each([&](std::size_t i) { store(end, i, of_half(1, levels, i)); });
      end += sizeof(Row);
    }
    const std::uint16_t* rows = program->rows.data();
    Vectors least;
    const auto take = [&](std::size_t count) {
      each([&](std::size_t i) { least[i] = at(&table[*rows], i); });
      for (const std::uint16_t* last = rows++ + count; rows != last; ++rows) {
        each([&](std::size_t i) { least[i] = smaller(least[i], at(&table[*rows], i)); });
      }
    };
    for (const EntryFinder::Step step : program->shared) {
      take(step.count);
      each([&](std::size_t i) { store(end, i, least[i]); });
      end += sizeof(Row);
    }
    Vectors best;
    each([&](std::size_t i) { best[i] = ~Vector{}; });
    for (const EntryFinder::Step step : program->firsts) {
      take(step.count);
      each([&](std::size_t i) {
        best[i] = smaller(best[i], least[i] + of_half(0, step.first_half, i));
      });
    }
    auto* out = reinterpret_cast<std::byte*>(&(*entries)[first]);
    each([&](std::size_t i) { store<Vector>(out, i, best[i] & 0xFFFF); });
  }
}

template <std::size_t run, class... Arguments>
void find_on([[maybe_unused]] Isa isa, Arguments... arguments) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return with_avx512<find_entries<Words16, run>>(arguments...);
  if (isa == Isa::avx2) return with_avx2<find_entries<Words8, run>>(arguments...);
#endif
  with_baseline<find_entries<Words4, run>>(arguments...);
}

}  // namespace

EntryFinder::EntryFinder(const Codebook& book) : program_{&book}, indices_(1 << 16) {
  std::vector<std::uint8_t>& seconds = program_.second_halves;
  std::map<std::uint8_t, RowSet> sets;
  for (std::size_t index = 0; index < book.entries.size(); ++index) {
    const std::uint16_t entry = book.entries[index];
    indices_[entry] = static_cast<std::uint16_t>(index);
    const auto second = static_cast<std::uint8_t>(entry >> 8);
    const auto row = static_cast<std::size_t>(std::ranges::find(seconds, second) - seconds.begin());
    if (row == seconds.size()) seconds.push_back(second);
    sets[static_cast<std::uint8_t>(entry)].set(row);
  }
  for (std::size_t row = seconds.size(); row < kMostRows; ++row) {
    const RowSet shared = most_shared(sets);
    if (shared.none()) break;
    program_.shared.push_back(add_step(program_, 0, shared));
    for (auto& [first_half, set] : sets) {
      if ((set & shared) == shared) set = (set & ~shared).set(row);
    }
  }
  for (const auto& [first_half, set] : sets)
    program_.firsts.push_back(add_step(program_, first_half, set));
}

void EntryFinder::find(const Lanes* values, const Lanes* weights, LaneWords& entries,
                       Isa isa) const {
  program_.book->run == 8 ? find_on<8>(isa, &program_, values, weights, &entries)
                          : find_on<4>(isa, &program_, values, weights, &entries);
}

}  // namespace anyweights::kernels
