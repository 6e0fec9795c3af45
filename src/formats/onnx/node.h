#pragma once

#include <string>
#include <vector>

#include "codecs/protobuf.h"

namespace anyweights::onnx {

struct Node {
  explicit Node(const protobuf::Message& message);

  /// An integer attribute.
  std::int64_t integer(std::string_view name, std::int64_t fallback) const;

  std::string type;   ///< See `qualified`.
  std::string label;  ///< Its first output, or else its name.
  std::vector<std::string> inputs;
  std::vector<protobuf::Message> attributes;
};

/// "Conv" for the standard domain, and "com.microsoft::Gelu" for another.
std::string qualified(const std::string& domain, const std::string& type);

}  // namespace anyweights::onnx
