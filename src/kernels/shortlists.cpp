#include "kernels/shortlists.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#ifdef __x86_64__
#include <immintrin.h>
#endif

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

// Distances are in fixed point, so that AVX2 has 16 of them in a vector. The levels are taken to be
// evenly spaced, which all are but the last of IQ3_XXS, and that nearly.
constexpr int kFractionBits = 11;
constexpr std::int32_t kOneLevel = 1 << kFractionBits;
constexpr std::int32_t kMost = 0x7FFF;

struct Spacing {
  float lowest;
  float inverse;  // To fixed point.
};

void find_listed(Spacing spacing, const List* lists, const Lanes* __restrict values,
                 const Lanes* __restrict roots, LaneWords* __restrict entries) {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    std::array<std::int32_t, kLength> places;
    std::array<std::int32_t, kLength> factors;
    std::size_t point = 0;
    for (unsigned i = 0; i < kLength; ++i) {
      const float place = (values[i][lane] - spacing.lowest) * spacing.inverse;
      places[i] = static_cast<std::int32_t>(round_small(limited(place, -kMost - 1, kMost)));
      factors[i] = static_cast<std::int32_t>(roots[i][lane] * kMost);
      const std::int32_t level = (places[i] + (kOneLevel / 2)) >> kFractionBits;
      point |= static_cast<std::size_t>(std::clamp<std::int32_t>(level, 0, kTopLevel))
               << (kLevelBits * i);
    }
    const List& list = lists[point];
    std::array<std::int32_t, std::tuple_size_v<List>> errors{};
    for (unsigned i = 0; i < kLength; ++i) {
      for (std::size_t k = 0; k < list.size(); ++k) {
        const auto level = static_cast<std::int32_t>(list[k] >> (4 * i) & kTopLevel);
        const std::int32_t distance = std::min((level * kOneLevel) - places[i], kMost);
        const std::int32_t term = ((distance * factors[i]) + (1 << 14)) >> 15;
        errors[k] += term * term;
      }
    }
    (*entries)[lane] =
        list[static_cast<std::size_t>(std::ranges::min_element(errors) - errors.begin())];
  }
}

#ifdef __x86_64__
// From here on, the 32 bits of a lane hold two weights of its run: 0 and 2, or 1 and 3.
struct Pair {
  __m256i places;
  __m256i factors;
};

[[gnu::target("avx2")]] __m256i side_by_side(__m256i low, __m256i high) {
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  return _mm256_shuffle_epi8(_mm256_packs_epi32(low, high), _mm256_set_m128i(order, order));
}

[[gnu::target("avx2")]] Pair pair_at(Spacing spacing, const Lanes* values, const Lanes* roots,
                                     std::size_t lane) {
  const __m256 low = (_mm256_loadu_ps(&values[0][lane]) - spacing.lowest) * spacing.inverse;
  const __m256 high = (_mm256_loadu_ps(&values[2][lane]) - spacing.lowest) * spacing.inverse;
  return {side_by_side(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high)),
          side_by_side(_mm256_cvttps_epi32(_mm256_loadu_ps(&roots[0][lane]) * float{kMost}),
                       _mm256_cvttps_epi32(_mm256_loadu_ps(&roots[2][lane]) * float{kMost}))};
}

// What the pair adds to the number of its run's point, if it starts with the first weight.
[[gnu::target("avx2")]] __m256i point_of(const Pair& pair) {
  __m256i levels = _mm256_mulhrs_epi16(pair.places, _mm256_set1_epi16(1 << (15 - kFractionBits)));
  levels = _mm256_max_epi16(levels, _mm256_setzero_si256());
  levels = _mm256_min_epi16(levels, _mm256_set1_epi16(kTopLevel));
  return _mm256_madd_epi16(levels, _mm256_set1_epi32(1 | 1 << (16 + (2 * kLevelBits))));
}

// `levels` has those of the pair where a place has its whole part, and anything in its other bits.
[[gnu::target("avx2")]] __m256i error_of(const Pair& pair, __m256i levels) {
  levels &= _mm256_set1_epi16(kTopLevel << kFractionBits);
  const __m256i terms = _mm256_mulhrs_epi16(_mm256_subs_epi16(levels, pair.places), pair.factors);
  return _mm256_madd_epi16(terms, terms);
}

struct Best {
  __m256i entries;  // In the even bytes.
  __m256i errors;
};

[[gnu::target("avx2")]] void consider(__m256i entries, const Pair& even, const Pair& odd,
                                      Best& best) {
  const __m256i errors =
      _mm256_add_epi32(error_of(even, _mm256_slli_epi16(entries, kFractionBits)),
                       error_of(odd, _mm256_slli_epi16(entries, kFractionBits - 4)));
  best.entries = _mm256_blendv_epi8(best.entries, entries, _mm256_cmpgt_epi32(best.errors, errors));
  best.errors = _mm256_min_epi32(best.errors, errors);
}

[[gnu::target("avx2")]] __m256i two_lists(const List* lists, const std::uint32_t* points) {
  // The low bytes of two entries, and then their high bytes.
  const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
  return _mm256_shuffle_epi8(_mm256_set_m128i(std::bit_cast<__m128i>(lists[points[4]]),
                                              std::bit_cast<__m128i>(lists[points[0]])),
                             _mm256_set_m128i(order, order));
}

[[gnu::target("avx2")]] void find_by_8(Spacing spacing, const List* lists, const Lanes* values,
                                       const Lanes* roots, LaneWords& entries) {
  std::array<Pair, kLanes / 8> evens;
  std::array<Pair, kLanes / 8> odds;
  alignas(32) LaneWords points;
  for (std::size_t i = 0; i < evens.size(); ++i) {
    evens[i] = pair_at(spacing, values, roots, 8 * i);
    odds[i] = pair_at(spacing, values + 1, roots + 1, 8 * i);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(&points[8 * i]),
                        point_of(evens[i]) | _mm256_slli_epi32(point_of(odds[i]), kLevelBits));
  }
  for (std::size_t i = 0; i < evens.size(); ++i) {
    const __m256i a = two_lists(lists, &points[8 * i]);
    const __m256i b = two_lists(lists, &points[(8 * i) + 1]);
    const __m256i c = two_lists(lists, &points[(8 * i) + 2]);
    const __m256i d = two_lists(lists, &points[(8 * i) + 3]);
    const __m256i low_ac = _mm256_unpacklo_epi32(a, c);
    const __m256i low_bd = _mm256_unpacklo_epi32(b, d);
    const __m256i high_ac = _mm256_unpackhi_epi32(a, c);
    const __m256i high_bd = _mm256_unpackhi_epi32(b, d);
    Best best{{}, _mm256_set1_epi32(std::numeric_limits<std::int32_t>::max())};
#pragma GCC unroll 4
    for (const __m256i two :
         {_mm256_unpacklo_epi32(low_ac, low_bd), _mm256_unpackhi_epi32(low_ac, low_bd),
          _mm256_unpacklo_epi32(high_ac, high_bd), _mm256_unpackhi_epi32(high_ac, high_bd)}) {
      consider(two, evens[i], odds[i], best);
      consider(_mm256_srli_epi16(two, 8), evens[i], odds[i], best);
    }
    const __m256i bytes = best.entries & _mm256_set1_epi16(0xFF);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(&entries[8 * i]),
                        _mm256_madd_epi16(bytes, _mm256_set1_epi32(1 | 1 << 24)));
  }
}
#endif

}  // namespace

Shortlists::Shortlists(const Codebook& book, const EntryFinder& exact)
    : book_(&book), lists_(1U << (kLevelBits * kLength)) {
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

void Shortlists::find(const Lanes* values, const Lanes* roots, LaneWords& entries,
                      [[maybe_unused]] Isa isa) const {
  const Spacing spacing{book_->levels[0], kOneLevel / (book_->levels[1] - book_->levels[0])};
#ifdef __x86_64__
  if (isa != Isa::baseline) return find_by_8(spacing, lists_.data(), values, roots, entries);
#endif
  find_listed(spacing, lists_.data(), values, roots, &entries);
}

}  // namespace anyweights::kernels
