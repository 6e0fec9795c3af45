#include "schemes/fp8.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "views/affine.h"

namespace anyweights::schemes {
namespace {

constexpr auto kFloatMethods =
    std::to_array<std::string_view>({"fp8", "fbgemm_fp8", "finegrained_fp8"});

constexpr auto kTellingNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".qweight", "GPTQ or AWQ"},
    {".absmax", "bitsandbytes"},
    {".SCB", "bitsandbytes"},
    {".weight_packed", "compressed-tensors"},
});

// They say how to round activations, which llama.cpp does in its own way.
constexpr auto kActivationScales = std::to_array<std::string_view>(
    {".input_scale", ".input_scale_ub", ".activation_scale", ".k_scale", ".v_scale", ".kv_scale"});

bool is_fp8(DType dtype) { return kernels::is_castable(dtype) && info(dtype).block_bytes == 1; }

std::string_view packing_of(const Checkpoint& model, const Json& scheme) {
  for (const auto& [ending, method] : kTellingNames) {
    for (const Tensor& tensor : model.tensors) {
      if (tensor.name.ends_with(ending)) return scheme["quant_method"].text().value_or(method);
    }
  }
  if (!scheme) return {};
  if (scheme["load_in_4bit"].flag() == true || scheme["load_in_8bit"].flag() == true)
    return "bitsandbytes";
  const std::string_view method = scheme["quant_method"].text().value_or("an unnamed method");
  const std::string_view format = scheme["format"].text().value_or("");
  const bool plain_floats = method == "compressed-tensors" &&
                            (format == "float-quantized" || format == "naive-quantized") &&
                            scheme["transform_config"].members().empty();
  return plain_floats || std::ranges::count(kFloatMethods, method) > 0 ? "" : method;
}

// The shapes that the weights which share a scale may have, the likeliest first.
std::vector<Shape> possible_blocks(const Shape& shape, const Json& scheme) {
  std::vector<Json> declared = {scheme["weight_block_size"]};
  for (const auto& group : scheme["config_groups"].members()) {
    declared.push_back(group.second["weights"]["block_structure"]);
  }
  std::vector<Shape> blocks;
  for (const Json& sizes : declared) {
    const std::vector<Json> items = sizes.items();
    if (items.size() == 2)
      blocks.push_back({items[0].count().value_or(0), items[1].count().value_or(0)});
  }
  const std::uint64_t rows = shape[shape.size() - 2];
  blocks.insert(blocks.end(), {{1, shape.back()}, {rows, shape.back()}, {128, 128}});
  for (Shape& block : blocks) block.insert(block.begin(), shape.size() - 2, 1);
  blocks.push_back(shape);
  std::erase_if(blocks, [](const Shape& block) { return std::ranges::count(block, 0) > 0; });
  return blocks;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Tensor scaled(const Checkpoint& model, const Tensor& weight, Tensor scale, const Json& scheme) {
  if (weight.shape.size() >= 2 && kernels::is_castable(scale.dtype)) {
    for (const Shape& block : possible_blocks(weight.shape, scheme)) {
      const Shape counts = count_blocks(weight.shape, block);
      const bool same_rank = counts.size() == scale.shape.size();
      if (same_rank ? counts != scale.shape : without_ones(counts) != without_ones(scale.shape))
        continue;
      scale.shape = counts;
      Tensor real = scaled_by_blocks(weight, block, scale);
      real.name = weight.name;
      return real;
    }
  }
  throw unsupported(
      model.path,
      fmt::format("has scales {} {} {} that do not fit their weights {}", quote(scale.name),
                  info(scale.dtype).name, shape_text(scale.shape), shape_text(weight.shape)),
      "convert the model that it was quantized from.");
}

}  // namespace

void refuse_packed_weights(const Checkpoint& model, const Json& scheme) {
  const std::string_view method = packing_of(model, scheme);
  if (method.empty()) return;
  throw unsupported(model.path, "is already quantized, with " + quote(method),
                    "convert the model that it was made from: F32, F16, BF16 and FP8 all work.");
}

void apply_scales(Checkpoint& model, const Json& scheme) {
  std::map<std::string, Tensor> by_name;
  for (const Tensor& tensor : model.tensors) by_name.emplace(tensor.name, tensor);
  std::set<std::string> used;
  for (Tensor& tensor : model.tensors) {
    if (!is_fp8(tensor.dtype) || tensor.dtype == DType::F8_E8M0) continue;
    auto scale = by_name.find(tensor.name + "_scale_inv");
    if (scale == by_name.end()) scale = by_name.find(tensor.name + "_scale");
    if (scale != by_name.end()) {
      tensor = scaled(model, tensor, scale->second, scheme);
      used.insert(scale->first);
    } else if (scheme) {
      throw damaged(model.path, "the FP8 tensor " + quote(tensor.name) + " has no scale");
    }
  }
  if (used.empty()) return;
  std::erase_if(model.tensors, [&](const Tensor& tensor) {
    return used.contains(tensor.name) || std::ranges::any_of(kActivationScales, [&](auto end) {
             return tensor.name.ends_with(end);
           });
  });
  model.notes.add("scales_applied",
                  "multiplied " + counted(used.size(), "FP8 tensor") + " by their scales.");
}

}  // namespace anyweights::schemes
