#include "kernels/shortlists.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace anyweights::kernels {
namespace {

using List = Shortlists::List;

constexpr unsigned kLength = Shortlists::kRunLength;
constexpr unsigned kLevelBits = 3;
constexpr unsigned kTopLevel = (1U << kLevelBits) - 1;

// Runs that round to one point, as offsets from it.
struct alignas(64) Probes {
  std::array<Lanes, kLength> offsets;
  std::array<Lanes, kLength> weights;
};

// The standard fixes what this engine gives, but not what its distributions make of that.
std::vector<Probes> random_probes(float gap) {
  std::minstd_rand engine;  // NOLINT(*-msc*, *-random-*): the lists must always be the same.
  const auto below = [&](unsigned end) { return static_cast<int>((engine() >> 8) % end); };
  std::vector<Probes> batches(2);
  for (Probes& probes : batches) {
    for (unsigned i = 0; i < kLength; ++i) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        probes.offsets[i][lane] = gap * (static_cast<float>(below(64)) - 31.5F) / 64;
        probes.weights[i][lane] = std::ldexp(4 / (gap * gap), below(6) + below(6));
      }
    }
  }
  return batches;
}

// With too few distinct entries to fill the list, it repeats them.
List most_frequent(std::span<const std::uint16_t> found, const EntryFinder& exact,
                   std::span<int> counts) {
  std::vector<std::uint16_t> distinct;
  for (const std::uint16_t entry : found) {
    if (counts[exact.index_of(entry)]++ == 0) distinct.push_back(entry);
  }
  std::ranges::sort(distinct, std::greater(), [&](std::uint16_t entry) {
    return std::pair(counts[exact.index_of(entry)], entry);
  });
  for (const std::uint16_t entry : distinct) counts[exact.index_of(entry)] = 0;
  List list;
  for (std::size_t i = 0; i < list.size(); ++i) list[i] = distinct[i % distinct.size()];
  return list;
}

// Takes the levels to be evenly spaced, which all are but the last of IQ3_XXS, and that nearly.
void find_listed(const Codebook* book, Levels range, const List* lists,
                 const Lanes* __restrict values, const Lanes* __restrict weights,
                 LaneWords* __restrict entries) {
  const float lowest = book->levels[0];
  const float inverse = 1 / (book->levels[1] - lowest);
  alignas(64) std::array<Lanes, kLength> steps;
  alignas(64) LaneWords points;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    std::int32_t point = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < kLength; ++i) {
      steps[i][lane] = (values[i][lane] - lowest) * inverse;
      point |= nearest_index<false>(steps[i][lane], range) << (kLevelBits * i);
    }
    points[lane] = static_cast<std::uint32_t>(point);
  }
  constexpr std::size_t kPairs = sizeof(List) / sizeof(std::uint32_t);
  alignas(64) std::array<std::uint32_t, kLanes * kPairs> pairs;
  for (std::size_t lane = 0; lane < kLanes; ++lane)
    store(reinterpret_cast<std::byte*>(pairs.data()), lane, lists[points[lane]]);
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    std::uint32_t best = pairs[lane * kPairs];
    float least = HUGE_VALF;
#pragma GCC unroll 8
    for (std::size_t k = 0; k < 2 * kPairs; ++k) {
      const std::uint32_t entry = pairs[(lane * kPairs) + (k / 2)] >> (k % 2 * 16);
      float error = 0;
#pragma GCC unroll 4
      for (unsigned i = 0; i < kLength; ++i) {
        // A level stays where it is in its entry, and the rest is scaled to that place.
        const auto place = static_cast<float>(1 << (4 * i));
        const auto level = static_cast<std::int32_t>(entry & kTopLevel << (4 * i));
        const float distance = static_cast<float>(level) - (steps[i][lane] * place);
        const float term = distance * distance * (weights[i][lane] / (place * place));
        error = i == 0 ? term : error + term;
      }
      best = error < least ? entry : best;
      least = error < least ? error : least;
    }
    (*entries)[lane] = best & 0xFFFF;
  }
}

}  // namespace

Shortlists::Shortlists(const Codebook& book, const EntryFinder& exact)
    : book_(&book), range_{0, kTopLevel}, lists_(1U << (kLevelBits * kLength)) {
  const std::vector<Probes> batches = random_probes(book.levels[1] - book.levels[0]);
  const Isa isa = best_isa();
  std::vector<int> counts(book.entries.size());
  std::vector<std::uint16_t> found;
  for (std::size_t point = 0; point < lists_.size(); ++point) {
    found.clear();
    for (const Probes& probes : batches) {
      alignas(64) std::array<Lanes, kLength> values = probes.offsets;
      for (unsigned i = 0; i < kLength; ++i) {
        for (float& value : values[i]) value += book.levels[point >> (kLevelBits * i) & kTopLevel];
      }
      LaneWords entries;
      exact.find(values.data(), probes.weights.data(), entries, isa);
      found.insert(found.end(), entries.begin(), entries.end());
    }
    lists_[point] = most_frequent(found, exact, counts);
  }
}

void Shortlists::find(const Lanes* values, const Lanes* weights, LaneWords& entries,
                      Isa isa) const {
  dispatch<find_listed>(isa, book_, range_, lists_.data(), values, weights, &entries);
}

}  // namespace anyweights::kernels
