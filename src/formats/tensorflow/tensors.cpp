#include "formats/tensorflow/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/numbers.h"
#include "formats/tensorflow/schema.h"
#include "views/translated.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;
using protobuf::Wire;

// 11, 12, 13, 15 and 16 are "quantized" integers, whose ranges are tensors of their own.
constexpr auto kTypes = std::to_array<ElementType>({
    {1, DType::F32, field::tensor::kFloats},
    {2, DType::F64, field::tensor::kDoubles},
    {3, DType::I32, field::tensor::kInts},
    {4, DType::U8, field::tensor::kInts},
    {5, DType::I16, field::tensor::kInts},
    {6, DType::I8, field::tensor::kInts},
    {8, DType::C64, field::tensor::kComplex64s},
    {9, DType::I64, field::tensor::kInt64s},
    {10, DType::BOOL, field::tensor::kBools},
    {11, DType::I8, field::tensor::kInts},
    {12, DType::U8, field::tensor::kInts},
    {13, DType::I32, field::tensor::kInts},
    {14, DType::BF16, field::tensor::kHalves},
    {15, DType::I16, field::tensor::kInts},
    {16, DType::U16, field::tensor::kInts},
    {17, DType::U16, field::tensor::kInts},
    {18, DType::C128, field::tensor::kComplex128s},
    {19, DType::F16, field::tensor::kHalves},
    {22, DType::U32, field::tensor::kUint32s},
    {23, DType::U64, field::tensor::kUint64s},
    {24, DType::F8_E5M2, field::tensor::kFloat8s},
    {25, DType::F8_E4M3, field::tensor::kFloat8s},
    {26, DType::F8_E4M3FNUZ, field::tensor::kFloat8s},
    {28, DType::F8_E5M2FNUZ, field::tensor::kFloat8s},
    {29, DType::I8, field::tensor::kInts, 4},
    {30, DType::U8, field::tensor::kInts, 4},
    {31, DType::I8, field::tensor::kInts, 2},
    {32, DType::U8, field::tensor::kInts, 2},
});

std::vector<std::int64_t> dimensions_of(const Message& shape) {
  std::vector<std::int64_t> dimensions;
  for (const Message& dimension : shape.children(field::shape::kDimensions)) {
    dimensions.push_back(static_cast<std::int64_t>(dimension.integer(field::shape::kSize)));
  }
  return dimensions;
}

}  // namespace

ElementType ElementType::numbered(std::uint64_t number) {
  const auto type = std::ranges::find(kTypes, number, &ElementType::number);
  return type == kTypes.end() ? ElementType{number} : *type;
}

Shape shape_of(const Message& shape, const Collector& collector) {
  return collector.shape_of(dimensions_of(shape));
}

std::string type_text(std::uint64_t type, const std::optional<protobuf::Field>& shape) {
  const DType dtype = ElementType::numbered(type).dtype;
  if (dtype == DType::UNKNOWN && type != ElementType::kString) return {};
  std::string element(type == ElementType::kString ? "STRING" : info(dtype).name);
  if (!shape || shape->message().integer(field::shape::kUnknownRank) != 0) return element;
  std::string dimensions;
  for (const std::int64_t size : dimensions_of(shape->message())) {
    dimensions += (dimensions.empty() ? "" : ", ") + (size < 0 ? "?" : std::to_string(size));
  }
  return fmt::format("{} [{}]", element, dimensions);
}

BytesPtr stored_values(const Message& tensor, const ElementType& type) {
  if (const auto content = tensor.find(field::tensor::kContent);
      content && content->bytes()->size() > 0) {
    return content->bytes();
  }
  switch (type.field) {
    case field::tensor::kFloats:
    case field::tensor::kComplex64s:
      return tensor.numbers(type.field, Wire::fixed32, sizeof(float));
    case field::tensor::kDoubles:
    case field::tensor::kComplex128s:
      return tensor.numbers(type.field, Wire::fixed64, sizeof(double));
    case field::tensor::kFloat8s: {
      const auto values = tensor.find(field::tensor::kFloat8s);
      return values ? values->bytes() : own_bytes({});
    }
    default:
      return tensor.numbers(type.field, Wire::varint, type.bytes(), is_signed_integer(type.dtype));
  }
}

void collect(Collector& collector, const std::string& name, const ElementType& type,
             const Message& shape, const Collector::Describe& describe) {
  if (type.is_opaque()) {
    collector.add_extra(name);
  } else if (type.dtype == DType::UNKNOWN) {
    collector.add_unknown(name, type.number, shape_of(shape, collector));
  } else {
    collector.add(name, type.dtype, shape_of(shape, collector), [&](std::uint64_t size) {
      if (type.low_bits == 0) return describe(size);
      collector.note("narrow_integers_widened", fmt::format("{}-bit integers are read as {}.",
                                                            type.low_bits, info(type.dtype).name));
      return extended(describe(size), type.low_bits, type.dtype);
    });
  }
}

}  // namespace anyweights::tensorflow
