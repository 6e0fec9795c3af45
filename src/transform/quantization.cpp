#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "anyweights/convert.h"
#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/type_plan.h"
#include "schemes/scheme.h"
#include "schemes/search.h"
#include "transform/cast.h"
#include "transform/reshape.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

Checkpoint with_real_tensors(Checkpoint checkpoint) {
  if (std::ranges::any_of(checkpoint.tensors, is_block_type, &Tensor::dtype)) {
    checkpoint.metadata.erase("general.file_type");
  }
  return map_tensors(std::move(checkpoint), [](const Tensor& tensor) {
    if (!tensor.quantization) return decoded(tensor);
    const Tensor& real = tensor.quantization->real;
    return Tensor{tensor.name, real.dtype, real.shape, real.data};
  });
}

}  // namespace

Checkpoint spell_out_quantization(Checkpoint checkpoint) {
  const auto quantized = [](const Tensor& tensor) { return tensor.quantization != nullptr; };
  if (std::ranges::none_of(checkpoint.tensors, quantized)) return checkpoint;

  DistinctNames distinct;
  for (const Tensor& tensor : checkpoint.tensors) distinct.claim(tensor.name);
  std::vector<Tensor> tensors;
  for (Tensor& tensor : checkpoint.tensors) {
    const auto quantization = std::move(tensor.quantization);
    tensors.push_back(tensor);
    if (!quantization) continue;
    for (Tensor parameter : quantization->parameters) {
      parameter.name = distinct.claim(join_name(tensor.name, parameter.name));
      tensors.push_back(std::move(parameter));
    }
  }
  checkpoint.tensors = std::move(tensors);
  return checkpoint;
}

std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint) {
  std::vector<QuantizedWeight> weights;
  for (const schemes::Weight& weight : schemes::find_weights(checkpoint).weights) {
    weights.push_back({weight.name, weight.real_shape(), weight.description(), weight.stored});
  }
  return weights;
}

bool is_activation_scale(std::string_view name) { return schemes::is_activation_scale(name); }

Checkpoint dequantize(Checkpoint checkpoint) {
  return with_real_tensors(schemes::decode(std::move(checkpoint)));
}

Checkpoint dequantize_for(Checkpoint checkpoint, DType dtype) {
  return with_real_tensors(decode_for(std::move(checkpoint), dtype));
}

Checkpoint plain_tensors(Checkpoint checkpoint, const Selection& selection, bool as_reals) {
  checkpoint = with_true_shapes(std::move(checkpoint));
  if (as_reals) checkpoint = dequantize(std::move(checkpoint));
  return spell_out_quantization(select(std::move(checkpoint), selection));
}

std::vector<std::string> scheme_names() {
  std::vector<std::string> names;
  for (const schemes::Scheme& scheme : schemes::all_schemes()) {
    for (const schemes::Recipe& recipe : scheme.recipes) names.emplace_back(recipe.name);
  }
  return names;
}

std::vector<std::string> mix_names() {
  std::vector<std::string> names;
  for (const llm::Mix& mix : llm::all_mixes()) names.emplace_back(mix.name);
  return names;
}

SizeLimit SizeLimit::parse(std::string_view text) {
  constexpr double kMostBits = 32;
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit = lowercase({parsed.ptr, text.data() + text.size()});
  std::erase(unit, ' ');
  const bool is_bits = unit == "bpw" || unit == "bits" || (unit.empty() && number <= kMostBits);
  if (parsed.ec == std::errc{} && !is_bits) return {.bytes = parse_size(text)};
  if (number > 0 && std::isfinite(number)) return {.bits_per_weight = number};
  throw misuse(quote(text) + " is not a size", "write it as 5GB, 512MiB or 4.5bpw.");
}

TensorType TensorType::parse(std::string_view rule) {
  const std::size_t equals = rule.rfind('=');
  if (equals == std::string_view::npos) {
    throw misuse("a tensor type is GLOB=TYPE, not " + quote(rule),
                 "as in '*.ffn_down.weight=Q6_K'.");
  }
  if (const schemes::Recipe* recipe = schemes::find_recipe(rule.substr(equals + 1)).second) {
    return {std::string(rule.substr(0, equals)), DType::UNKNOWN, std::string(recipe->name)};
  }
  const DType dtype = parse_dtype(rule.substr(equals + 1)).value_or(DType::UNKNOWN);
  if (!is_cast_target(dtype)) llm::require_makeable(dtype, rule.substr(equals + 1));
  return {std::string(rule.substr(0, equals)), dtype};
}

Tensor quantize(const Tensor& tensor, DType dtype, std::vector<float> importance) {
  llm::require_makeable(dtype, info(dtype).name);
  const Shape& shape = tensor.shape;
  if (!is_real(tensor.dtype) || shape.empty() || shape.back() % info(dtype).block_elements != 0 ||
      byte_count(tensor.dtype, shape) != tensor.data->size()) {
    throw misuse(fmt::format("cannot quantize tensor {}, which is {} {}, to {}", quote(tensor.name),
                             info(tensor.dtype).name, shape_text(shape), info(dtype).name),
                 fmt::format("it must be floating, with rows that are a multiple of {}.",
                             info(dtype).block_elements));
  }
  if (importance.empty() || tensor.data->size() == 0) return encoded(tensor, dtype);
  const bool fits = importance.size() == shape.back() ||
                    (shape.size() == 3 && importance.size() == shape[0] * shape[2]);
  importance = fits ? llm::normalized(std::move(importance), shape.back()) : std::vector<float>();
  if (importance.empty()) {
    throw misuse("the importance for tensor " + quote(tensor.name) +
                 " must be a number of 0 or more for each column");
  }
  return encoded(tensor, dtype, std::move(importance));
}

}  // namespace anyweights
