// ComfyUI's files have no config. An old one has a tensor that marks it, and a new one describes
// each layer in JSON, in a tensor or in its metadata.

#include <algorithm>

#include "anyweights/text.h"
#include "core/names.h"
#include "schemes/scheme.h"
#include "views/strided.h"

namespace anyweights::schemes {
namespace comfy {
namespace {

constexpr std::string_view kKey = "_quantization_metadata";

void declare(const Checkpoint& model, Settings& settings) {
  const auto is_marker = [](const Tensor& tensor) {
    return tensor.name.ends_with("comfy_quant") || tensor.name.ends_with("scaled_fp8") ||
           tensor.name.ends_with(".scale_weight");
  };
  if (const std::string* text = model.metadata.find(kKey)) {
    settings.declare("comfyui",
                     Json({model.path, own_bytes(*text)}, model.origin.limits)["layers"]);
  } else if (std::ranges::any_of(model.tensors, is_marker)) {
    settings.declare("comfyui", {});
  }
}

// The metadata may name a layer without what comes before all the names.
Json description_of(Layer& layer, const std::string& module) {
  if (const Tensor* own = layer.take(module + "comfy_quant")) return layer.json_in(*own);
  for (std::string_view name = std::string_view(module).substr(0, module.size() - 1);;
       name.remove_prefix(name.find('.') + 1)) {
    if (Json found = layer.settings()[name]; found || name.find('.') == std::string_view::npos)
      return found;
  }
}

// The scales lie in tiles of 128 rows and 4 columns, in the order that a GPU reads them.
Tensor untiled(const Layer& layer, const Tensor& scales) {
  const Shape& codes = layer.main().shape;
  if (codes.size() != 2 || layer.main().data->size() == 0 || info(scales.dtype).block_bytes != 1)
    throw layer.misfit();
  const Shape shape = {codes[0], (codes[1] + 7) / 8};
  const std::uint64_t down = (shape[0] + 127) / 128;
  const std::uint64_t across = (shape[1] + 3) / 4;
  if (scales.data->size() != down * across * 512) throw layer.misfit();
  const auto tiles = static_cast<std::int64_t>(across);
  const BytesPtr padded =
      strided(scales.data, 1, {{down, 4, 32, across, 4}, {512 * tiles, 4, 16, 512, 1}});
  return {{}, scales.dtype, shape, strided(padded, 1, {shape, {4 * tiles, 1}})};
}

std::optional<Weight> recognize(Layer& layer) {
  const auto module = layer.before("weight");
  if (!module || !layer.is_declared()) return std::nullopt;
  const Tensor& main = layer.main();
  const Json description = description_of(layer, *module);
  const std::string_view format =
      (description.is_object() ? description["format"] : description).text().value_or("");
  if (description["convrot"].flag() == true || description["params"]["convrot"].flag() == true)
    throw layer.refusal("ComfyUI's 'convrot'");
  if (format == "nvfp4") {
    Weight weight =
        scaled_fp4(layer, main.name, untiled(layer, layer.need(main.name + "_scale")), 16);
    weight.codes.factor = layer.need(main.name + "_scale_2");
    weight.codes.high_first = true;
    return weight;
  }
  if (!format.empty() && !has_word("float8_e4m3fn float8_e5m2 int8_tensorwise", format))
    throw layer.refusal("ComfyUI's " + quote(format));
  if (main.dtype == DType::I8 ? format != "int8_tensorwise" : !is_fp8(main.dtype))
    return std::nullopt;
  const Tensor* scales = layer.take(main.name + "_scale");
  if (scales == nullptr) scales = layer.take(*module + "scale_weight");
  if (scales != nullptr) return scaled_bytes(layer, main.name, *scales);
  if (!is_fp8(main.dtype) || main.shape.empty()) return std::nullopt;
  // With no scale, it is plain FP8.
  return Weight{main.name,
                {.shape = main.shape,
                 .codes = main.data,
                 .type = main.dtype,
                 .block = {main.shape.front(), main.shape.back()}}};
}

}  // namespace
}  // namespace comfy

Scheme comfy_scheme() {
  return {"ComfyUI", "comfyui", comfy::recognize, comfy::declare,
          [](Metadata& metadata) { metadata.erase(comfy::kKey); }};
}

}  // namespace anyweights::schemes
