// The tensors of a TFLite model that have values.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "codecs/flatbuffer.h"
#include "formats/format.h"

namespace anyweights::tflite {

using flatbuffer::Table;

/// For people: "F32 [1, ?, 3]".
std::string type_text(const Table& tensor);

class Constants {
 public:
  Constants(Source source, const Table& model, const Limits& limits);

  /// The content of a buffer, which lies in the FlatBuffer or after it.
  const BytesPtr& buffer(std::uint32_t index) const;

  bool has_values(const Table& tensor) const;
  /// False for strings, resources and variants.
  static bool is_numeric(const Table& tensor);

  /// A numeric tensor with values, with no name. `siblings` are the tensors of its subgraph. If it
  /// is misdescribed or unsupported, its data is absent.
  Tensor read(const Table& tensor, std::span<const Table> siblings);

  /// Refuses every tensor that is stored in fewer bytes than it needs, for this reason.
  void expect_compression(Error reason) { compression_ = std::move(reason); }
  bool has_widened() const { return has_widened_; }

 private:
  Tensor read_stored(const Table& table);
  BytesPtr read_values(const Table& table, const Tensor& tensor, unsigned bits);
  Tensor quantized(Tensor integers, const Table& parameters, std::span<const Table> siblings);
  Tensor with_blocks(Tensor integers, const Table& details, std::span<const Table> siblings);

  Source source_;
  Limits limits_;
  std::vector<BytesPtr> buffers_;
  // So that tensors which share a buffer are tied: by buffer, bits, dtype and size.
  std::map<std::tuple<const Bytes*, unsigned, DType, std::uint64_t>, BytesPtr> widened_;
  std::optional<Error> compression_;
  bool has_widened_ = false;
};

}  // namespace anyweights::tflite
