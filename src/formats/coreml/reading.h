// What the readers of the kinds of Core ML model share.
#pragma once

#include <string>

#include "codecs/protobuf.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/format.h"

namespace anyweights::coreml {

using protobuf::Message;

struct Reading {
  std::string path;
  const OpenOptions& options;
  Checkpoint result{};
  Graph graph{};
  DistinctNames distinct{};
  bool has_widened = false;  ///< Some integers of under 8 bits are read as bytes.
  std::uint64_t name_bytes = 0;

  /// A distinct name. Scopes repeat what the file says once, so names count against a limit.
  std::string claim(const std::string& name);
  void add(const std::string& name, Tensor tensor);
  void add_extra(const std::string& name) { result.extras.push_back(claim(name)); }
};

/// The field that is numbered `first` or more: the choice of a large `oneof`.
std::optional<protobuf::Field> chosen(const Message& message, std::uint32_t first);

/// A repeated field of floats or doubles, as a vector.
Tensor vector_of(const Message& message, std::uint32_t number, DType dtype);

// Each adds to `reading`, and starts the names of its tensors with `scope`.
void read_model(const ModelFile& file, Reading& reading);
void read_network(const Message& network, const std::string& scope, Reading& reading);
void read_program(const Message& program, const ModelFile& file, const std::string& scope,
                  Reading& reading);
void read_program_text(const ModelFile& file, const std::string& scope, Reading& reading);

}  // namespace anyweights::coreml
