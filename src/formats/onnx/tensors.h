#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "codecs/protobuf.h"
#include "formats/common/collector.h"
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

/// The data location of a tensor whose values lie in another file.
constexpr std::uint64_t kExternal = 1;

/// The message `tensor`, with `fields` in the place of all that holds its values or points at them.
BytesPtr with_storage(const protobuf::Message& tensor, const BytesPtr& fields);
BytesPtr with_raw_data(const protobuf::Message& tensor, const BytesPtr& values);

/// Lists tensors, whose values may lie in the model or in files beside it.
class TensorReader {
 public:
  TensorReader(const ModelFile& model, Collector& collector)
      : model_(model), collector_(collector) {}

  void add(const std::string& name, const protobuf::Message& tensor);
  void add_sparse(const std::string& name, const protobuf::Message& sparse);

  /// The tensor as raw data would hold it, unnamed and unlisted. Elements that share a byte come as
  /// a vector of U8. Empty if it is not numbers that we can read.
  std::optional<Tensor> as_stored(const protobuf::Message& tensor);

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
