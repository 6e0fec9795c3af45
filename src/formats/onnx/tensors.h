#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "codecs/protobuf.h"
#include "formats/collector.h"
#include "formats/format.h"

namespace anyweights::onnx {

struct ElementType {
  std::uint64_t number = 0;
  DType dtype = DType::UNKNOWN;
  std::uint32_t field = 0;   ///< Where the values are, if they are not raw.
  unsigned packed_bits = 0;  ///< Set if several elements share a byte.

  static ElementType numbered(std::uint64_t number);
  bool is_string() const;
  std::string name() const;
};

/// Lists tensors, whose values may lie in the model or in files beside it.
class TensorReader {
 public:
  TensorReader(const ModelFile& model, Collector& collector)
      : model_(model), collector_(collector) {}

  void add(const std::string& name, const protobuf::Message& tensor);
  void add_sparse(const std::string& name, const protobuf::Message& sparse);

 private:
  Shape shape_of(const protobuf::Message& tensor) const;
  BytesPtr values_of(const protobuf::Message& tensor, const ElementType& type);
  BytesPtr stored_values(const protobuf::Message& tensor, const ElementType& type,
                         std::uint64_t size);
  BytesPtr external_values(const protobuf::Message& tensor, std::uint64_t size);
  const Source& external_file(const std::string& location);
  BytesPtr dense_values(const protobuf::Message& sparse, const Shape& shape, std::uint64_t size);
  bool is_readable(const std::string& name, const protobuf::Message& tensor, const Shape& shape);

  const ModelFile& model_;
  Collector& collector_;
  std::map<std::string, Source> external_files_;
};

}  // namespace anyweights::onnx
