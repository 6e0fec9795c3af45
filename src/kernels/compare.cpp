#include "kernels/compare.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/widen.h"

namespace anyweights::kernels {
namespace {

constexpr std::size_t kWidenBlock = 1024;

// A fixed width fixes the order of the additions, and so the result, on every instruction set.
constexpr std::size_t kLanes = 4;
using Doubles = double __attribute__((vector_size(kLanes * sizeof(double))));
using Counts = std::int64_t __attribute__((vector_size(kLanes * sizeof(double))));

// Right only for finite values whose squares are finite too. `count` is a multiple of the lanes.
Comparison compare_quickly(const double* a, const double* b, std::size_t count,
                           Tolerance tolerance) {
  Doubles a_squared{};
  Doubles b_squared{};
  Doubles product{};
  Doubles error_squared{};
  Doubles max_error{};
  Counts mismatches{};
  for (std::size_t i = 0; i < count; i += kLanes) {
    Doubles x;
    Doubles y;
    std::memcpy(&x, a + i, sizeof x);
    std::memcpy(&y, b + i, sizeof y);
    const Doubles difference = x - y;
    const Doubles error = difference > -difference ? difference : -difference;
    a_squared += x * x;
    b_squared += y * y;
    product += x * y;
    error_squared += error * error;
    max_error = max_error > error ? max_error : error;
    mismatches -= error > tolerance.absolute + (tolerance.relative * (y > -y ? y : -y));
  }
  const auto total = [](const auto& lanes) { return lanes[0] + lanes[1] + lanes[2] + lanes[3]; };
  return {total(a_squared),
          total(b_squared),
          total(product),
          total(error_squared),
          std::max({max_error[0], max_error[1], max_error[2], max_error[3]}),
          static_cast<std::uint64_t>(total(mismatches))};
}

bool exact_as_double(DType dtype) { return dtype != DType::I64 && dtype != DType::U64; }

// What element `i` loses when it is rounded to the double `nearest`.
double rounding_of(Elements values, std::size_t i, double nearest) {
  if (exact_as_double(values.dtype)) return 0;
  const auto bits = load<std::uint64_t>(values.data, i);
  const auto upper = static_cast<std::uint32_t>(bits >> 32);
  const double high = values.dtype == DType::I64
                          ? static_cast<double>(static_cast<std::int32_t>(upper))
                          : static_cast<double>(upper);
  return ((high * 0x1p32) - nearest) + static_cast<std::uint32_t>(bits);
}

// `xs` and `ys` are the elements of `a` and `b`, rounded to doubles.
Comparison compare_carefully(Elements a, Elements b, const double* xs, const double* ys,
                             std::size_t count, Tolerance tolerance) {
  Comparison sums;
  for (std::size_t i = 0; i < count; ++i) {
    if (std::isfinite(xs[i]) && std::isfinite(ys[i])) {
      const Wide x = xs[i];
      const Wide y = ys[i];
      const Wide error = abs((x - y) + (rounding_of(a, i, xs[i]) - rounding_of(b, i, ys[i])));
      const bool beyond = error > tolerance.absolute + (tolerance.relative * abs(y));
      sums += {x * x, y * y, x * y, error * error, error, beyond ? 1U : 0U};
    } else if (xs[i] != ys[i] && !(std::isnan(xs[i]) && std::isnan(ys[i]))) {
      sums += {.max_error = HUGE_VAL, .mismatches = 1};
    }
  }
  return sums;
}

// A number in [-1, 1) that looks random, by a multiplicative hash.
double weight_of(std::uint64_t row) {
  constexpr std::uint64_t kGolden = 0x9E3779B97F4A7C15;
  std::uint64_t bits = (row + 1) * kGolden;
  bits = (bits ^ bits >> 32) * kGolden;
  return static_cast<double>(static_cast<std::int64_t>(bits)) * 0x1p-63;
}

void project(double* __restrict sketch, const double* __restrict values, std::uint64_t first_row,
             std::size_t rows) {
  constexpr std::size_t kWidth = std::tuple_size_v<Sketch>;
  constexpr double kHuge = 1e100;
  for (std::size_t row = 0; row < rows; ++row) {
    const double weight = weight_of(first_row + row);
    for (std::size_t column = 0; column < kWidth; ++column) {
      const double value = values[(row * kWidth) + column];
      // NaN and infinities count as an ordinary number, so that they do not drown the rest.
      sketch[column] += weight * (std::fabs(value) < kHuge ? value : M_PI);
    }
  }
}

}  // namespace

Comparison& Comparison::operator+=(const Comparison& other) {
  a_squared += other.a_squared;
  b_squared += other.b_squared;
  product += other.product;
  error_squared += other.error_squared;
  max_error = std::max(max_error, other.max_error);
  mismatches += other.mismatches;
  return *this;
}

Comparison compare(Elements a, Elements b, std::size_t count, Tolerance tolerance, Isa isa) {
  const bool quick = exact_as_double(a.dtype) && exact_as_double(b.dtype);
  alignas(64) std::array<double, kWidenBlock> xs;
  alignas(64) std::array<double, kWidenBlock> ys;
  Comparison sums;
  for (std::size_t done = 0; done < count; done += kWidenBlock) {
    const std::size_t block = std::min(kWidenBlock, count - done);
    widen(a.dtype, a.after(done).data, std::span(xs).first(block), isa);
    widen(b.dtype, b.after(done).data, std::span(ys).first(block), isa);
    if (quick) {
      std::size_t padded = block;
      for (; padded % kLanes != 0; ++padded) xs[padded] = ys[padded] = 0;
      const Comparison part =
          dispatch<compare_quickly>(isa, xs.data(), ys.data(), padded, tolerance);
      if (part.a_squared + part.b_squared + part.error_squared < HUGE_VAL) {
        sums += part;
        continue;
      }
    }
    sums += compare_carefully(a.after(done), b.after(done), xs.data(), ys.data(), block, tolerance);
  }
  return sums;
}

void add_to_sketch(Sketch& sketch, Elements values, std::uint64_t first, std::size_t count) {
  alignas(64) std::array<double, kWidenBlock> wide;
  for (std::size_t done = 0; done < count; done += kWidenBlock) {
    std::size_t block = std::min(kWidenBlock, count - done);
    widen(values.dtype, values.after(done).data, std::span(wide).first(block));
    while (block % sketch.size() != 0) wide[block++] = 0;
    dispatch<project>(best_isa(), sketch.data(), wide.data(), (first + done) / sketch.size(),
                      block / sketch.size());
  }
}

}  // namespace anyweights::kernels
