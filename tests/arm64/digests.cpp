// Prints a digest of what each kernel makes of fixed input. Two machines must print the same.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "anyweights/anyweights.h"
#include "core/bytes.h"
#include "kernels/cast.h"
#include "kernels/compare.h"
#include "kernels/elementwise.h"
#include "kernels/feedback.h"
#include "kernels/gather.h"
#include "kernels/quantize.h"
#include "kernels/statistics.h"
#include "kernels/widen.h"
#include "transform/scheme_plan.h"
#include "views/combined.h"
#include "views/mixtures.h"
#include "views/products.h"

namespace anyweights::kernels {
namespace {

using Memory = std::vector<std::byte>;

constexpr std::size_t kCount = 1 << 16;

template <class T>
void print(std::string_view kernel, std::string_view type, const std::vector<T>& result) {
  const Tensor tensor{{}, DType::U8, {result.size() * sizeof(T)}, bytes_of(std::span(result))};
  fmt::print("{} {} {}\n", kernel, type, sha256({&tensor, 1}).front());
}

// Which NaN arithmetic makes is up to the CPU.
template <class T>
std::vector<T> with_one_nan(std::vector<T> values) {
  std::ranges::replace_if(
      values, [](T value) { return std::isnan(value); }, std::numeric_limits<T>::quiet_NaN());
  return values;
}

// It starts with every 16-bit pattern.
Memory any_bits() {
  std::mt19937_64 random(1);
  Memory bits(kCount * sizeof(double));
  for (std::size_t i = 0; i < bits.size() / 2; ++i) {
    store(bits.data(), i, static_cast<std::uint16_t>(i < kCount ? i : random()));
  }
  return bits;
}

// Each run of 32 has a magnitude of its own, from denormal to thousands.
std::vector<float> weights(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> values(kCount);
  int exponent = 0;
  for (std::size_t i = 0; i < kCount; ++i) {
    if (i % 32 == 0) exponent = -10 - static_cast<int>(random() % (i < kCount / 2 ? 10 : 150));
    values[i] = std::ldexp(static_cast<float>(random() % 2'000'001) - 1e6F, exponent);
  }
  return values;
}

void print_casts(const DTypeInfo& from, const Memory& bits) {
  for (const DTypeInfo& to : all_dtypes()) {
    if (!is_castable(to.dtype)) continue;
    Memory out(kCount * to.block_bytes);
    const auto [overflows, underflows] =
        cast(from.dtype, bits.data(), to.dtype, out.data(), kCount);
    print("cast", fmt::format("{} {} {} {}", from.name, to.name, overflows, underflows), out);
  }
}

void print_quantized(const DTypeInfo& type) {
  std::vector<float> importance(kCount);
  for (std::size_t i = 0; i < kCount; ++i) importance[i] = 1 / static_cast<float>(1 + (i % 37));
  Memory blocks(kCount / type.block_elements * type.block_bytes);
  quantize(type.dtype, weights(2), nullptr, blocks.data());
  print("quantize", type.name, blocks);
  quantize(type.dtype, weights(2), importance.data(), blocks.data());
  print("quantize by importance", type.name, blocks);
  if (!takes_feedback(type.dtype)) return;
  const std::vector<float> correlations(triangle(kSpan), 0.3F);
  const std::array spans = {
      Feedback::of(std::span(importance).first(kSpan), correlations).value_or(Feedback())};
  quantize_rows(type.dtype, weights(2), spans, blocks.data());
  print("quantize with feedback", type.name, blocks);
}

void print_elementwise(const DTypeInfo& type, const Memory& bits) {
  Memory values = bits;
  swap_bytes(type.dtype, values);
  print("swap", type.name, values);
  negate(type.dtype, values, true, true);
  print("negate", type.name, values);
  std::vector<double> wide(kCount);
  widen(type.dtype, bits.data(), std::span(wide));
  print("widen", type.name, with_one_nan(wide));
}

void print_layouts(const Memory& bits) {
  Memory out(bits.size());
  for (const std::int64_t width : {1, 2, 4, 8}) {
    gather(bits.data(), out.data(), {{250, width, 259 * width}, {259, 250 * width, width}}, width);
    print("gather", std::to_string(width), out);
  }
  for (unsigned width = 1; width < 8; ++width) {
    for (const bool flag : {false, true}) {
      unpack_fields(bits.data(), out, {width, flag, width % 2 == 0 ? flag : !flag});
      print("unpack", std::to_string(width), out);
    }
  }
  pack_nibbles(bits.data(), std::span(out).first(kCount));
  print("pack", "4", out);
}

// Sums are kept in `long double`, whose width differs between CPUs, so they agree only as floats.
void print_arithmetic() {
  std::vector<float> a = weights(3);
  const std::vector<float> b = weights(4);
  const Elements left{DType::F32, std::as_bytes(std::span(a)).data()};
  const Elements right{DType::F32, std::as_bytes(std::span(b)).data()};
  const Comparison found = compare(left, right, kCount, {1e-3, 1e-2});
  std::vector<float> sums;
  for (const Wide sum : {found.a_squared, found.product, found.error_squared, found.max_error}) {
    sums.push_back(static_cast<float>(static_cast<double>(sum)));
  }
  print("compare", std::to_string(found.mismatches), sums);
  Sketch sketch{};
  add_to_sketch(sketch, left, 0, kCount);
  print("sketch", "F32", std::vector(sketch.begin(), sketch.end()));
  accumulate(DType::F32, std::as_writable_bytes(std::span(a)), right.data);
  print("accumulate", "F32", a);
}

void print_merges() {
  const auto matrix = [](unsigned seed, const Shape& shape) {
    const std::vector<float> values = weights(seed);
    return Tensor{{}, DType::F32, shape, bytes_of(std::span(values).first(shape[0] * shape[1]))};
  };
  const BytesPtr a = matrix(5, {201, 77}).data;
  const BytesPtr b = product(matrix(6, {201, 9}), matrix(7, {9, 77}), 0.3F, a);
  const std::vector<TaskVector> vectors = {{b, 0.5, 0.3, 1},
                                           {matrix(8, {201, 77}).data, 1, 0.9, 2}};
  print("product", "F32", all_floats(*b));
  print("norms", "F32", all_floats(*with_norms(b, matrix(9, {201, 1}).data, 77)));
  print("slerp", "F32", all_floats(*slerp(a, vectors[1].model, 0.3)));
  print("ties", "F32",
        all_floats(*with_task_vectors(a, vectors, {.elects = true, .normalizes = true})));
  print("dare", "F32",
        all_floats(*with_task_vectors(a, vectors, {.drops_by_lot = true, .rescales = true})));
}

void print_schemes() {
  const std::vector<float> values = weights(10);
  Checkpoint model;
  model.tensors = {{"model.layers.0.mlp.up_proj.weight",
                    DType::F32,
                    {256, kCount / 256},
                    bytes_of<float>(values)}};
  model.folder.emplace().set("config.json", own_bytes("{}"));
  for (const std::string& scheme : scheme_names()) {
    const Checkpoint encoded = encode_in_scheme(model, {.gguf = {.quantize = scheme}});
    print("scheme", scheme, all_floats(*dequantize_for(encoded, DType::F32).tensors[0].data));
  }
}

// The moments too end in `long double`.
void print_statistics(const DTypeInfo& type, const Memory& bits) {
  const Summary found = summarize({type.dtype, bits.data()}, kCount);
  std::vector<std::uint64_t> counts = {found.zeros, found.non_finite.nans,
                                       found.non_finite.infinities};
  for (std::size_t bin = 0; bin < Distribution::kMostBins; ++bin)
    counts.push_back(found.distribution[bin]);
  print("histogram", type.name, counts);
  std::vector<float> moments;
  moments.reserve(found.blocks.size());
  for (const Moments& block : found.blocks)
    moments.push_back(static_cast<float>(static_cast<double>(sqrt(block.squared_deviations))));
  print("deviations", type.name, moments);
}

void print_all() {
  const Memory bits = any_bits();
  for (const DTypeInfo& type : all_dtypes()) {
    if (is_castable(type.dtype)) print_casts(type, bits);
    if (is_widenable(type.dtype)) print_elementwise(type, bits);
    if (is_widenable(type.dtype)) print_statistics(type, bits);
    if (quantizable_range(type.dtype) > 0) print_quantized(type);
    if (!is_dequantizable(type.dtype)) continue;
    std::vector<float> values(kCount);
    dequantize(type.dtype, &bits[2 * kCount], values);
    print("dequantize", type.name, with_one_nan(values));
  }
  print_layouts(bits);
  print_arithmetic();
  print_merges();
  print_schemes();
}

}  // namespace
}  // namespace anyweights::kernels

int main() { anyweights::kernels::print_all(); }  // NOLINT(bugprone-exception-escape)
