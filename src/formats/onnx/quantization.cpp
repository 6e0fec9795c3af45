#include "formats/onnx/quantization.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/errors.h"
#include "core/names.h"
#include "formats/onnx/tensors.h"
#include "kernels/cast.h"
#include "kernels/widen.h"
#include "views/affine.h"
#include "views/elementwise.h"

namespace anyweights::onnx {
namespace {

struct Operator {
  std::string_view type;
  std::size_t weights;  // Which input. The scale and the zero point come next.
  std::int64_t axis;    // Unless an attribute gives it.
};

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizeLinear", 0, 1},
    {"com.microsoft::DequantizeLinear", 0, 1},
    {"QLinearConv", 3, 0},
    {"QLinearMatMul", 3, -1},
    {"com.microsoft::DynamicQuantizeMatMul", 1, -1},
});

// Their scales are applied elsewhere in the graph, or their weights have a packing of their own.
constexpr std::string_view kOpaque =
    "ConvInteger MatMulInteger com.microsoft::MatMulNBits com.microsoft::MatMulBnb4 "
    "com.microsoft::MatMulIntegerToFloat com.microsoft::GatherBlockQuantized com.microsoft::QGemm "
    "com.microsoft::QAttention com.microsoft::QMoE com.microsoft::DynamicQuantizeLSTM";

// How one node reads a tensor.
struct Reading {
  const Tensor* scale = nullptr;
  const Tensor* zero_point = nullptr;
  Shape block;
  DType real = DType::F32;

  bool operator==(const Reading&) const = default;
};

bool has_numbers(const Tensor* tensor) {
  return tensor != nullptr && tensor->data->absence() == nullptr &&
         info(tensor->dtype).block_elements == 1 && kernels::is_widenable(tensor->dtype);
}

// The shape of the boxes that share a scale.
std::optional<Shape> block_of(const Shape& shape, const Shape& scales, std::int64_t axis,
                              std::int64_t block_size) {
  Shape block = shape;
  for (std::uint64_t& size : block) size = std::max<std::uint64_t>(size, 1);
  if (element_count(scales) == 1) return block;
  const auto place = static_cast<std::size_t>(axis < 0 ? axis + std::ssize(shape) : axis);
  if (place >= shape.size()) return std::nullopt;
  if (block_size <= 0) {
    block[place] = 1;
    return scales == Shape{shape[place]} ? std::optional(block) : std::nullopt;
  }
  std::ranges::fill(block, 1);
  block[place] = static_cast<std::uint64_t>(block_size);
  return scales == count_blocks(shape, block) ? std::optional(block) : std::nullopt;
}

std::optional<Reading> reading_by(const Node& node, const Operator& kind, const Tensor& weights,
                                  const Constants& constants, std::span<const Tensor> tensors) {
  const auto is_given = [&](std::size_t input) {
    return input < node.inputs.size() && !node.inputs[input].empty();
  };
  const auto constant = [&](std::size_t input) {
    const auto found = is_given(input) ? constants.find(node.inputs[input]) : constants.end();
    return found == constants.end() ? nullptr : &tensors[found->second];
  };
  const Tensor* scale = constant(kind.weights + 1);
  const Tensor* zero_point = constant(kind.weights + 2);
  if (!has_numbers(&weights) || !has_numbers(scale)) return std::nullopt;
  if (is_given(kind.weights + 2) && (!has_numbers(zero_point) || element_count(zero_point->shape) !=
                                                                     element_count(scale->shape))) {
    return std::nullopt;
  }
  const auto block = block_of(weights.shape, scale->shape, node.integer("axis", kind.axis),
                              node.integer("block_size", 0));
  const auto asked = static_cast<std::uint64_t>(node.integer("output_dtype", 0));
  const DType real = asked == 0 ? scale->dtype : ElementType::numbered(asked).dtype;
  if (!block || !kernels::is_castable(real)) return std::nullopt;
  return Reading{scale, zero_point, *block, real};
}

Tensor real_numbers(const Tensor& weights, const Reading& reading) {
  Tensor real = scaled_by_blocks(
      weights, reading.block, *reading.scale,
      reading.zero_point != nullptr ? std::optional(*reading.zero_point) : std::nullopt);
  real.data = cast_view(real.data, real.dtype, reading.real);
  real.dtype = reading.real;
  return real;
}

}  // namespace

bool takes_quantized_weights(const Node& node) {
  return std::ranges::count(kOperators, node.type, &Operator::type) > 0 ||
         has_word(kOpaque, node.type);
}

void mark_quantized(std::span<const Node> users, const Constants& constants, Collector& collector) {
  std::vector<Tensor>& tensors = collector.checkpoint().tensors;
  const auto note_integers = [&](const std::string& type) {
    collector.note("not_dequantized", option("dequantize") + " leaves weights of its " + type +
                                          " nodes as they are stored.");
  };
  std::map<std::size_t, std::optional<Reading>> readings;
  for (const Node& node : users) {
    const auto kind = std::ranges::find(kOperators, node.type, &Operator::type);
    if (kind == kOperators.end()) note_integers(node.type);
    if (kind == kOperators.end() || kind->weights >= node.inputs.size()) continue;
    const auto weights = constants.find(node.inputs[kind->weights]);
    if (weights == constants.end()) continue;
    const auto reading = reading_by(node, *kind, tensors[weights->second], constants, tensors);
    auto& agreed = readings.try_emplace(weights->second, reading).first->second;
    if (agreed != reading) agreed.reset();
    if (!agreed) note_integers(node.type);
  }
  // All are worked out before any is marked, so that no chain of scales can form.
  std::map<std::size_t, Tensor> reals;
  for (const auto& [place, reading] : readings) {
    if (reading) reals[place] = real_numbers(tensors[place], *reading);
  }
  for (auto& [place, real] : reals) {
    tensors[place].quantization = std::make_shared<Quantization>(Quantization{{}, std::move(real)});
  }
}

}  // namespace anyweights::onnx
