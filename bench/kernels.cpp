// Our quantizers against ggml's, on one thread. Prints a line for each type, with the weights a
// second and the relative errors of both. The IQ1 to IQ3 types get an importance matrix, which also
// weighs their errors. usage: anyweights_kernels PATH/libggml-base.so ROUNDS

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "formats/gguf/types.h"
#include "kernels/codebook_types.h"
#include "kernels/quantize.h"

namespace {

using namespace anyweights;
using Weights = std::vector<float>;
using Encoded = std::vector<std::byte>;
using QuantizeChunk = std::size_t (*)(int type, const float*, void*, std::int64_t start,
                                      std::int64_t rows, std::int64_t columns, const float*);

constexpr std::int64_t kRows = 256;
constexpr std::int64_t kColumns = 4096;

template <class Distribution>
Weights draw(Distribution distribution) {
  std::mt19937 engine(1);
  Weights weights(kRows * kColumns);
  for (float& weight : weights) weight = 0.02F * distribution(engine);
  return weights;
}

// Each column has its own, and every row the same.
Weights draw_importance() {
  Weights importance = draw(std::lognormal_distribution<float>());
  const float largest = *std::max_element(importance.begin(), importance.begin() + kColumns);
  for (std::size_t i = 0; i < importance.size(); ++i)
    importance[i] = i < kColumns ? importance[i] / largest : importance[i - kColumns];
  return importance;
}

double relative_error(DType dtype, const Weights& weights, const float* importance,
                      const Encoded& encoded) {
  Weights decoded(weights.size());
  kernels::dequantize(dtype, encoded.data(), decoded);
  double error = 0;
  double total = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double factor = importance != nullptr ? importance[i] : 1;
    error += factor * std::pow(decoded[i] - weights[i], 2);
    total += factor * std::pow(weights[i], 2);
  }
  return std::sqrt(error / total);
}

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void compare(DType dtype, QuantizeChunk quantize_chunk, int rounds) {
  static const Weights normal = draw(std::normal_distribution<float>());
  static const Weights heavy = draw(std::student_t_distribution<float>(4));
  static const Weights factors = draw_importance();
  const float* importance = kernels::range_of_codebook_type(dtype) > 0 ? factors.data() : nullptr;
  Encoded out(normal.size() * 2);
  const auto ours = [&](const Weights& in) {
    kernels::quantize(dtype, in, importance, out.data());
  };
  const auto theirs = [&](const Weights& in) {
    quantize_chunk(static_cast<int>(gguf::id_of(dtype).value_or(0)), in.data(), out.data(), 0,
                   kRows, kColumns, importance);
  };
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < rounds; ++round) {
    times[0].push_back(seconds_of([&] { ours(normal); }));
    times[1].push_back(seconds_of([&] { theirs(normal); }));
  }
  fmt::print("{}", info(dtype).name);
  for (std::vector<double>& seconds : times) {
    std::ranges::sort(seconds);
    fmt::print(" {:.0f}", static_cast<double>(normal.size()) / seconds[seconds.size() / 2]);
  }
  for (const Weights* weights : {&normal, &heavy}) {
    ours(*weights);
    fmt::print(" {:.7f}", relative_error(dtype, *weights, importance, out));
    theirs(*weights);
    fmt::print(" {:.7f}", relative_error(dtype, *weights, importance, out));
  }
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  void* library = argc == 3 ? ::dlopen(argv[1], RTLD_NOW) : nullptr;
  if (library == nullptr) {
    fmt::print(stderr, "usage: anyweights_kernels PATH/libggml-base.so ROUNDS\n");
    return 2;
  }
  const auto theirs = reinterpret_cast<QuantizeChunk>(::dlsym(library, "ggml_quantize_chunk"));
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::quantizable_range(type.dtype) > 0) compare(type.dtype, theirs, std::stoi(argv[2]));
  }
}
