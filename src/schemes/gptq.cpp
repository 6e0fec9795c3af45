// For N outputs, K inputs and G groups: qweight [K * bits / 32, N], qzeros [G, N * bits / 32],
// scales [G, N], and g_idx [K].

#include <array>

#include "anyweights/text.h"
#include "core/names.h"
#include "kernels/isa.h"
#include "schemes/scheme.h"
#include "views/elementwise.h"

namespace anyweights::schemes {
namespace gptq {
namespace {

// GPTQ v1 stores each zero point minus one, so a zero point of 0 borrows from its neighbour in the
// packed word. Adding to whole words undoes that, as GPTQModel does. At 3 bits, each field wraps
// around by itself instead.
void add_one(ScaledCodes& zeros) {
  if (zeros.bits == 3) {
    zeros.levels = bytes_of<float>(std::array{1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F, 0.F});
    return;
  }
  const std::uint32_t ones = 0xFFFFFFFF / ((1U << zeros.bits) - 1);
  zeros.codes = changed(zeros.codes, DType::U32, [ones](std::span<std::byte> words) {
    for (std::size_t i = 0; i < words.size() / sizeof ones; ++i) {
      kernels::store(words.data(), i, kernels::load<std::uint32_t>(words.data(), i) + ones);
    }
  });
}

bool stores_zeros_less_one(const Layer& layer) {
  const Settings& settings = layer.settings();
  if (!layer.is_declared())
    throw layer.refusal("GPTQ, and no config.json that says how it stores zeros");
  const std::string format =
      lowercase(settings.text(settings["checkpoint_format"] ? "checkpoint_format" : "format"));
  if (settings["is_marlin_format"].flag() == true)
    throw layer.refusal("GPTQ in the format 'marlin'");
  if (!format.empty() && !has_word("gptq gptq_v2", format))
    throw layer.refusal("GPTQ in the format " + quote(format));
  if (settings["rotation"]) throw layer.refusal("GPTQ with a rotation");
  return format != "gptq_v2";
}

std::optional<Weight> recognize(Layer& layer) {
  const auto module = layer.before("qweight");
  if (!module) return std::nullopt;
  const Tensor& words = layer.main();
  const Tensor& scales = layer.need(*module + "scales");
  const bool has_matrices = words.shape.size() == 2 && scales.shape.size() == 2;
  if (!layer.is_declared() && has_matrices && words.shape[1] != scales.shape[1])
    return std::nullopt;
  const bool is_less_one = stores_zeros_less_one(layer);
  const Tensor& zero_words = layer.need(*module + "qzeros", DType::I32);
  const bool is_reordered = layer.settings()["desc_act"].flag() == true &&
                            layer.settings()["static_groups"].flag() != true && has_matrices &&
                            scales.shape[0] > 1;
  const Tensor* order = is_reordered || layer.has(*module + "g_idx")
                            ? &layer.need(*module + "g_idx", DType::I32)
                            : nullptr;
  if (!has_matrices || words.dtype != DType::I32 || words.shape[1] != scales.shape[1] ||
      scales.data->size() == 0)
    throw layer.misfit();
  const std::uint64_t groups = scales.shape[0];
  const std::uint64_t outputs = scales.shape[1];

  // A config may give some layers other bits and groups, which their shapes show too.
  const std::uint64_t usual = layer.settings()["bits"].count().value_or(4);
  if (usual != 2 && usual != 3 && usual != 4 && usual != 8)
    throw layer.refusal("GPTQ of " + counted(usual, "bit"));
  for (const unsigned bits : {static_cast<unsigned>(usual), 2U, 3U, 4U, 8U}) {
    const std::uint64_t inputs =
        order != nullptr ? order->data->size() / 4 : words.shape[0] * 32 / bits;
    if (zero_words.shape != Shape{groups, words_for(outputs, bits)} ||
        words.shape[0] != words_for(inputs, bits) || inputs < groups)
      continue;
    std::uint64_t size = layer.settings()["group_size"].count().value_or(0);
    if (size == 0 || ((inputs - 1) / size) + 1 != groups) size = inputs / groups;
    ScaledCodes zeros{
        .shape = scales.shape, .codes = zero_words.data, .bits = bits, .block = {1, outputs}};
    if (is_less_one) add_one(zeros);
    if (info(scales.dtype).block_elements != 1) break;
    return Weight{
        *module + "weight",
        {.shape = {outputs, inputs},
         .codes = transposed(words.data, 4, words.shape),
         .bits = bits,
         .block = {1, size},
         .scales = Tensor{{},
                          scales.dtype,
                          {outputs, groups},
                          transposed(scales.data, info(scales.dtype).block_bytes, scales.shape)},
         .zeros = transposed(real_values(zeros), 4, scales.shape),
         .groups = order != nullptr ? order->data : nullptr}};
  }
  throw layer.misfit();
}

}  // namespace
}  // namespace gptq

Scheme gptq_scheme() { return {"GPTQ", "gptq", gptq::recognize}; }

}  // namespace anyweights::schemes
