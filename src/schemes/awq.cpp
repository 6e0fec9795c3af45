// For N outputs, K inputs and G groups: qweight [K, N / 8], qzeros [G, N / 8] and scales [G, N].

#include <array>

#include "anyweights/text.h"
#include "core/names.h"
#include "kernels/cast.h"
#include "kernels/isa.h"
#include "schemes/scheme.h"
#include "views/elementwise.h"

namespace anyweights::schemes {
namespace awq {
namespace {

// Where each of the eight outputs of a word lies.
constexpr std::array<unsigned, 8> kShifts = {0, 16, 4, 20, 8, 24, 12, 28};

void put_in_order(std::span<std::byte> words) {
  for (std::size_t i = 0; i < words.size() / 4; ++i) {
    const auto word = kernels::load<std::uint32_t>(words.data(), i);
    std::uint32_t ordered = 0;
    for (std::size_t k = 0; k < kShifts.size(); ++k)
      ordered |= (word >> kShifts.at(k) & 15) << (4 * k);
    kernels::store(words.data(), i, ordered);
  }
}

std::optional<Weight> recognize(Layer& layer) {
  const auto module = layer.before("qweight");
  if (!module) return std::nullopt;
  const Settings& settings = layer.settings();
  for (const char* key : {"version", "checkpoint_format", "format"}) {
    const std::string version = lowercase(settings.text(key));
    if (!version.empty() && version != "gemm")
      throw layer.refusal("AWQ in the version " + quote(version));
  }
  if (settings.text("backend") == "llm-awq") throw layer.refusal("AWQ for 'llm-awq'");
  const Tensor& words = layer.main();
  const Tensor& scales = layer.need(*module + "scales");
  const Tensor& zero_words = layer.need(*module + "qzeros", DType::I32);
  if (words.dtype != DType::I32 || words.shape.size() != 2 || scales.shape.size() != 2 ||
      !kernels::is_castable(scales.dtype) || words.data->size() == 0 || scales.data->size() == 0) {
    throw layer.misfit();
  }
  const std::uint64_t inputs = words.shape[0];
  const std::uint64_t groups = scales.shape[0];
  const std::uint64_t outputs = 8 * words.shape[1];
  if (scales.shape[1] != outputs || zero_words.shape != Shape{groups, outputs / 8} ||
      inputs % groups != 0 || inputs % 2 != 0) {
    throw layer.misfit();
  }
  const ScaledCodes zeros{.shape = scales.shape,
                          .codes = changed(zero_words.data, DType::U32, put_in_order),
                          .bits = 4,
                          .block = {1, outputs}};
  return Weight{
      *module + "weight",
      {.shape = {outputs, inputs},
       .codes = rows_of_nibbles(transposed(words.data, 4, words.shape), inputs, kShifts),
       .bits = 4,
       .block = {1, inputs / groups},
       .scales = Tensor{{},
                        scales.dtype,
                        {outputs, groups},
                        transposed(scales.data, info(scales.dtype).block_bytes, scales.shape)},
       .zeros = transposed(real_values(zeros), 4, scales.shape)}};
}

}  // namespace
}  // namespace awq

Scheme awq_scheme() { return {"AWQ", "awq", awq::recognize}; }

}  // namespace anyweights::schemes
