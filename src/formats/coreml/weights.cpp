// WeightParams: floats, halves, or integers of 1 to 8 bits with scales or a table.

#include <algorithm>

#include "core/errors.h"
#include "formats/coreml/layers.h"
#include "formats/coreml/schema.h"
#include "views/affine.h"
#include "views/elementwise.h"
#include "views/palette.h"

namespace anyweights::coreml {
namespace {

BytesPtr bytes_in(const Message& message, std::uint32_t number) {
  const auto found = message.find(number);
  return found ? found->bytes() : own_bytes({});
}

Tensor named(std::string role, Tensor tensor) {
  tensor.name = std::move(role);
  return tensor;
}

// The shape that the layer implies, if the values fill it. If not, a vector of them.
Shape shape_for(const StoredWeights& stored, std::uint64_t bytes, unsigned bits,
                const Limits& limits) {
  const auto count = element_count(stored.shape);
  const bool fits = !stored.shape.empty() && stored.shape.size() <= limits.rank && count &&
                    *count <= 8 * bytes && packed_bytes(*count, bits) == bytes;
  return fits ? stored.shape : Shape{bytes * 8 / bits};
}

Quantization linear(const Tensor& integers, const Message& parameters, std::uint64_t axis) {
  const Tensor scale =
      named("scale", vector_of(parameters, field::quantization::kScale, DType::F32));
  const Tensor bias = named("bias", vector_of(parameters, field::quantization::kBias, DType::F32));
  const std::uint64_t count = scale.shape.front();
  const bool per_channel = axis < integers.shape.size() && count == integers.shape[axis];
  const bool has_bias = bias.data->size() > 0;
  if ((count != 1 && !per_channel) || (has_bias && bias.shape != scale.shape)) {
    throw damaged(parameters.file(), "the scales of a layer do not fit its channels");
  }
  const Shape block = block_along(integers.shape, per_channel ? std::optional(axis) : std::nullopt);
  if (!has_bias) return {{scale}, scaled_by_blocks(integers, block, scale)};
  return {{scale, bias}, scaled_with_bias(integers, block, scale, bias)};
}

Quantization palette(const Tensor& indices, const Message& parameters, unsigned bits) {
  const Tensor table =
      named("lut", vector_of(parameters, field::quantization::kEntries, DType::F32));
  const std::uint64_t entries = std::uint64_t{1} << bits;
  if (table.shape.front() != entries || indices.dtype != DType::U8) {
    throw damaged(parameters.file(), "the lookup table of a layer does not fit its indices");
  }
  const Palettes palettes{table.data, block_along(indices.shape, {}), entries, sizeof(float)};
  return {{table}, {{}, DType::F32, indices.shape, looked_up(indices, palettes)}};
}

Tensor read_integers(const StoredWeights& stored, const BytesPtr& raw, DType dtype,
                     Reading& reading) {
  const Message parameters = stored.message.child(field::weights::kQuantization);
  const auto scales = parameters.find(field::quantization::kLinear);
  const auto table = parameters.find(field::quantization::kTable);
  // A custom layer may keep any bytes here.
  if (!scales && !table) return {{}, dtype, {raw->size()}, raw};

  const std::uint64_t wide_bits = parameters.integer(field::quantization::kBits);
  if (wide_bits < 1 || wide_bits > 8 || (scales && table)) {
    throw damaged(parameters.file(), "a layer is quantized to " + counted(wide_bits, "bit"));
  }
  const auto bits = static_cast<unsigned>(wide_bits);
  reading.has_widened |= bits < 8;
  Tensor integers{{}, dtype, shape_for(stored, raw->size(), bits, reading.options.limits), {}};
  integers.data =
      unpacked(raw, element_count(integers.shape).value_or(0), {bits, dtype == DType::I8, true});
  integers.quantization = std::make_shared<Quantization>(
      scales ? linear(integers, scales->message(), stored.channel_axis)
             : palette(integers, table->message(), bits));
  return integers;
}

}  // namespace

std::optional<Tensor> read_weights(const StoredWeights& stored, Reading& reading) {
  const Message& message = stored.message;
  if (message.size() == 0) return std::nullopt;
  std::vector<Tensor> kinds = {
      vector_of(message, field::weights::kFloats, DType::F32),
      {{}, DType::F16, {}, bytes_in(message, field::weights::kHalves)},
      {{}, DType::U8, {}, bytes_in(message, field::weights::kRaw)},
      {{}, DType::I8, {}, bytes_in(message, field::weights::kSigned)},
  };
  std::erase_if(kinds, [](const Tensor& kind) { return kind.data->size() == 0; });
  if (kinds.empty()) return std::nullopt;
  Tensor& tensor = kinds.front();
  const std::uint64_t width = info(tensor.dtype).block_bytes;
  if (kinds.size() > 1 || tensor.data->size() % width != 0) {
    throw damaged(message.file(), "the weights of a layer are not all of one type");
  }
  if (width == 1) return read_integers(stored, tensor.data, tensor.dtype, reading);
  tensor.shape = shape_for(stored, tensor.data->size(), static_cast<unsigned>(8 * width),
                           reading.options.limits);
  return tensor;
}

}  // namespace anyweights::coreml
