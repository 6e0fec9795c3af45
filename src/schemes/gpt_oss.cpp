// For E experts: NAME_blocks [E, N, K / 32, 16] of FP4 pairs, and NAME_scales [E, N, K / 32] of
// E8M0. As floats, transformers has them transposed, as NAME [E, K, N].

#include <array>

#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace gpt_oss {
namespace {

std::optional<Weight> recognize(Layer& layer) {
  constexpr std::string_view kBlocks = "blocks";
  const Tensor& main = layer.main();
  const Shape& stored = main.shape;
  if (main.dtype != DType::U8 || stored.size() != 4 || !main.name.ends_with(kBlocks) ||
      main.name.size() < kBlocks.size() + 2)
    return std::nullopt;
  const std::string start = main.name.substr(0, main.name.size() - kBlocks.size());
  if (!layer.is_declared() && !layer.has(start + "scales")) return std::nullopt;
  const Tensor& scales = layer.need(start + "scales", DType::U8);
  if (stored[3] != 16 || scales.shape != Shape(stored.begin(), stored.end() - 1) ||
      main.data->size() == 0 || stored[1] % 2 != 0)
    throw layer.misfit();
  const std::uint64_t experts = stored[0];
  const std::uint64_t outputs = stored[1];
  const std::uint64_t inputs = 32 * stored[2];
  Weight weight{start.substr(0, start.size() - 1),
                {.shape = {experts, outputs, inputs},
                 .codes = main.data,
                 .type = DType::F4,
                 .bits = 4,
                 .block = {1, 32},
                 .scales = with_bytes_as(scales, DType::F8_E8M0)}};
  weight.kind = "MXFP4";
  weight.dtype = DType::BF16;
  // OpenAI's own files have NAME.blocks, and its own code does not transpose them.
  if (start.ends_with('.')) return weight;
  weight.untransposed = weight.codes;
  ScaledCodes& codes = weight.codes;
  codes.shape = {experts, inputs, outputs};
  codes.codes = rows_of_nibbles(transposed(main.data, 1, {experts, outputs, inputs / 2}), outputs,
                                std::array{0U, 4U});
  codes.block = {32, 1};
  codes.scales = Tensor{{},
                        DType::F8_E8M0,
                        {experts, inputs / 32, outputs},
                        transposed(scales.data, 1, scales.shape)};
  return weight;
}

}  // namespace
}  // namespace gpt_oss

Scheme gpt_oss_scheme() { return {"gpt-oss", "mxfp4", gpt_oss::recognize}; }

}  // namespace anyweights::schemes
