#include "llm/layouts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "views/blocks.h"
#include "views/elementwise.h"
#include "views/joined.h"
#include "views/strided.h"

namespace anyweights::llm {
namespace {

enum class Size : std::uint8_t {
  any,
  width,
  head,
  queries,
  keys,
  attention,
  inner,
  positions,
  experts
};

// Of a weight in GGUF. Any other is a vector of the model's width.
struct Expected {
  std::string_view ending;
  std::vector<Size> sizes;
};

std::span<const Expected> expectations() {
  using enum Size;
  static const std::vector<Expected> all = {
      {"token_embd", {any, width}},
      {"token_types", {any, width}},
      {"position_embd", {positions, width}},
      {"attn_q", {queries, width}},
      {"attn_k", {keys, width}},
      {"attn_v", {keys, width}},
      {"attn_qkv", {attention, width}},
      {"attn_output", {width, queries}},
      {"attn_q_norm", {head}},
      {"attn_k_norm", {head}},
      {"ffn_gate", {inner, width}},
      {"ffn_up", {inner, width}},
      {"ffn_down", {width, inner}},
      {"ffn_gate_inp", {experts, width}},
      {"ffn_gate_exps", {experts, inner, width}},
      {"ffn_up_exps", {experts, inner, width}},
      {"ffn_down_exps", {experts, width, inner}},
      {"output", {any, width}},
  };
  return all;
}

std::uint64_t value_of(Size size, const Config& config) {
  switch (size) {
    case Size::width: return config.count("hidden_size");
    case Size::head: return config.count("head_dim");
    case Size::queries: return config.count("head_dim") * config.count("num_attention_heads");
    case Size::keys: return config.count("head_dim") * config.count("num_key_value_heads");
    case Size::attention:
      return value_of(Size::queries, config) + (2 * value_of(Size::keys, config));
    case Size::inner:
      return config.count(config["moe_intermediate_size"] && config.architecture().has_experts()
                              ? "moe_intermediate_size"
                              : "intermediate_size");
    case Size::positions: return config.count("max_position_embeddings");
    case Size::experts: return config.count("num_local_experts");
    default: return 0;
  }
}

void check_shape(const Tensor& tensor, const TensorRule& rule, bool is_bias, const Config& config,
                 Direction direction) {
  Shape shape = expected_shape(rule, config, tensor.shape.empty() ? 0 : tensor.shape[0]);
  if (is_bias) shape.resize(1);
  if (rule.change == Change::transpose && direction == Direction::to_gguf)
    std::ranges::reverse(shape);
  if (tensor.shape == shape) return;
  throw damaged(config.name(),
                fmt::format("its sizes make tensor {} {}, but that is {}", quote(tensor.name),
                            shape_text(shape), shape_text(tensor.shape)),
                "the settings and the weights may be of different models.");
}

// Sees the rows as [heads, first, second], and swaps the last two.
BytesPtr with_rows_regrouped(const Tensor& tensor, std::uint64_t first, std::uint64_t second) {
  const std::uint64_t columns =
      tensor.shape.size() > 1 ? tensor.shape[1] / info(tensor.dtype).block_elements : 1;
  Layout layout = Layout::row_major({tensor.shape[0] / (first * second), first, second, columns});
  std::swap(layout.shape[1], layout.shape[2]);
  std::swap(layout.strides[1], layout.strides[2]);
  return strided(tensor.data, info(tensor.dtype).block_bytes, layout);
}

Tensor shifted(const Tensor& tensor, float amount) {
  Tensor floats = as_floats(tensor);
  floats.data = changed(floats.data, DType::F32, [amount](std::span<std::byte> values) {
    for (std::size_t i = 0; i < values.size() / sizeof(float); ++i) {
      kernels::store(values.data(), i, kernels::load<float>(values.data(), i) + amount);
    }
  });
  return floats;
}

}  // namespace

Shape expected_shape(const TensorRule& rule, const Config& config, std::uint64_t tokens) {
  const auto all = expectations();
  const auto found =
      std::ranges::find(all, rule.gguf.substr(rule.gguf.rfind('.') + 1), &Expected::ending);
  Shape shape;
  for (const Size size : found == all.end() ? std::vector{Size::width} : found->sizes) {
    shape.push_back(size == Size::any ? tokens : value_of(size, config));
  }
  if (rule.change == Change::fused) shape[0] *= 2;
  return shape;
}

BytesPtr interleaved(const Tensor& tensor, const Config& config, Direction direction) {
  const std::uint64_t half = config.count("head_dim") / 2;
  if (config.count("head_dim") != 2 * half) throw config.refusal("head_dim", config["head_dim"]);
  return direction == Direction::to_gguf ? with_rows_regrouped(tensor, 2, half)
                                         : with_rows_regrouped(tensor, half, 2);
}

Tensor rearranged(Tensor tensor, const TensorRule& rule, bool is_bias, const Config& config,
                  Direction direction) {
  const bool forwards = direction == Direction::to_gguf;
  if (!forwards || rule.change == Change::add_one || rule.change == Change::transpose)
    tensor = decoded(std::move(tensor));
  if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
  if (!is_real(tensor.dtype) || tensor.quantization) {
    throw unsupported("tensor " + quote(tensor.name),
                      fmt::format("is {}, and not floating", info(tensor.dtype).name),
                      "convert the model that it was quantized from.");
  }
  check_shape(tensor, rule, is_bias, config, direction);
  if (rule.change == Change::add_one) return shifted(tensor, forwards ? 1 : -1);
  if (rule.change == Change::interleave) tensor.data = interleaved(tensor, config, direction);
  if (rule.change == Change::transpose && !is_bias) {
    std::ranges::reverse(tensor.shape);
    tensor.data =
        strided(tensor.data, info(tensor.dtype).block_bytes, Layout::column_major(tensor.shape));
  }
  return tensor;
}

Tensor stacked(std::span<const Tensor> parts) {
  const Tensor& first = parts.front();
  const bool mixed = std::ranges::count(parts, first.dtype, &Tensor::dtype) != std::ssize(parts);
  std::vector<BytesPtr> data;
  for (const Tensor& part : parts) {
    if (part.shape != first.shape || (mixed && !is_real(part.dtype))) {
      throw damaged("tensor " + quote(part.name),
                    "it is unlike " + quote(first.name) + ", of another expert");
    }
    data.push_back(mixed ? as_floats(part).data : part.data);
  }
  Shape shape = first.shape;
  shape.insert(shape.begin(), parts.size());
  return {first.name, mixed ? DType::F32 : first.dtype, shape, joined(std::move(data))};
}

Tensor unstacked(const Tensor& stack, std::uint64_t index) {
  Tensor part = slice(stack, std::array{Range{index, 1}});
  part.shape.erase(part.shape.begin());
  return part;
}

}  // namespace anyweights::llm
