// A weight is U32 [N, K * bits / 32], with scales [N, K / group], and biases unless its codes are
// floats. Its shapes do not tell bits from groups, so the config must.

#include "anyweights/json_writer.h"
#include "anyweights/text.h"
#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace mlx {
namespace {

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  const auto module = layer.before("weight");
  if (!module || main.dtype != DType::U32 ||
      (!layer.is_declared() && !layer.has(*module + "scales")))
    return std::nullopt;
  if (!layer.is_declared()) throw layer.refusal("MLX, and no config.json that gives its bits");
  const Json own = layer.settings()[std::string_view(*module).substr(0, module->size() - 1)];
  const auto field = [&](const char* key) {
    return own.is_object() ? own[key] : layer.settings()[key];
  };
  const std::string_view mode = field("mode").text().value_or("affine");
  const std::uint64_t bits = field("bits").count().value_or(0);
  const std::uint64_t group = field("group_size").count().value_or(0);
  const Tensor& scales = layer.need(*module + "scales");
  if (bits == 0 || bits > 8 || group == 0 || main.shape.empty() || main.data->size() == 0)
    throw layer.misfit();
  ScaledCodes codes{.shape = main.shape,
                    .codes = main.data,
                    .bits = static_cast<unsigned>(bits),
                    .block = {1, group},
                    .scales = scales};
  codes.shape.back() = main.shape.back() * 32 / bits;
  if (codes.columns() % group != 0) throw layer.misfit();
  if (mode == "affine") {
    codes.biases = layer.floats_of(layer.need(*module + "biases"));
  } else if (mode == "mxfp4" || mode == "nvfp4" || mode == "mxfp8") {
    codes.type = mode == "mxfp8" ? DType::F8_E4M3 : DType::F4;
    codes.scales = with_bytes_as(scales, mode == "nvfp4" ? DType::F8_E4M3 : DType::F8_E8M0);
  } else {
    throw layer.refusal("MLX's mode " + quote(mode));
  }
  return Weight{main.name, codes};
}

std::vector<Tensor> store(const Written& weight, DType /*dtype*/) {
  const std::uint64_t rows = weight.shape[0];
  const Shape groups = {rows, weight.shape[1] / weight.encoding.block.columns};
  return {{weight.module + ".weight",
           DType::U32,
           {rows, weight.shape[1] * weight.encoding.bits / 32},
           weight.parts.codes},
          {weight.module + ".scales", weight.parts.scale_type, groups, weight.parts.scales},
          {weight.module + ".biases", weight.parts.scale_type, groups, weight.parts.biases}};
}

void describe_encoding(const Encoding& encoding, JsonWriter& json) {
  json.key("group_size")
      .integer(encoding.block.columns)
      .key("bits")
      .integer(encoding.bits)
      .key("mode")
      .text("affine");
}

void describe(const Outcome& outcome, JsonWriter& json) {
  describe_encoding(outcome.recipe->encoding, json);
  for (const Written& weight : outcome.written) {
    if (weight.encoding == outcome.recipe->encoding) continue;
    describe_encoding(weight.encoding, json.key(weight.module).begin_object());
    json.end_object();
  }
}

Recipe of_bits(std::string_view name, unsigned bits) {
  return {name, {kernels::Codes::affine, bits, {1, 64}}, {{kernels::Codes::affine, bits, {1, 32}}}};
}

}  // namespace
}  // namespace mlx

Scheme mlx_scheme() {
  using mlx::of_bits;
  return {.name = "MLX",
          .methods = "mlx",
          .recognize = mlx::recognize,
          .recipes = {of_bits("MLX_2", 2), of_bits("MLX_3", 3), of_bits("MLX_4", 4),
                      of_bits("MLX_5", 5), of_bits("MLX_6", 6), of_bits("MLX_8", 8)},
          .store = mlx::store,
          .describe = mlx::describe,
          .config_keys = {"quantization", "quantization_config"},
          .experts = Scheme::Experts::in_switches};
}

}  // namespace anyweights::schemes
