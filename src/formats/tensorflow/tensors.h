#pragma once

#include <cstdint>
#include <string>

#include "codecs/protobuf.h"
#include "formats/common/collector.h"

namespace anyweights::tensorflow {

struct ElementType {
  static constexpr std::uint64_t kString = 7;
  static constexpr std::uint64_t kResource = 20;
  static constexpr std::uint64_t kVariant = 21;

  std::uint64_t number = 0;
  DType dtype = DType::UNKNOWN;
  std::uint32_t field = 0;  ///< Where a TensorProto has the values, if they are not raw.
  unsigned low_bits = 0;    ///< Set if each element has a byte, and uses only part of it.

  static ElementType numbered(std::uint64_t number);
  bool is_opaque() const { return number == kString || number == kResource || number == kVariant; }
  std::size_t bytes() const { return info(dtype).block_bytes; }
};

/// From a TensorShapeProto.
Shape shape_of(const protobuf::Message& shape, const Collector& collector);

/// For people: "F32 [?, 3]".
std::string type_text(std::uint64_t type, const std::optional<protobuf::Field>& shape);

/// The values that a TensorProto has, which may be fewer than its shape needs.
BytesPtr stored_values(const protobuf::Message& tensor, const ElementType& type);

/// Lists a tensor, an extra or a tensor of an unknown type, as `type` says.
void collect(Collector& collector, const std::string& name, const ElementType& type,
             const protobuf::Message& shape, const Collector::Describe& describe);

}  // namespace anyweights::tensorflow
