#include "formats/onnx/node.h"

#include "core/text.h"
#include "formats/onnx/schema.h"

namespace anyweights::onnx {

Node::Node(const protobuf::Message& message)
    : type(qualified(message.text(field::node::kDomain), message.text(field::node::kType))),
      inputs(message.texts(field::node::kInputs)),
      attributes(message.children(field::node::kAttributes)) {
  const std::vector<std::string> outputs = message.texts(field::node::kOutputs);
  label = outputs.empty() ? message.text(field::node::kName) : outputs.front();
}

std::int64_t Node::integer(std::string_view name, std::int64_t fallback) const {
  for (const protobuf::Message& attribute : attributes) {
    if (attribute.text(field::attribute::kName) != name) continue;
    return static_cast<std::int64_t>(attribute.integer(field::attribute::kInteger));
  }
  return fallback;
}

std::string qualified(const std::string& domain, const std::string& type) {
  return as_utf8(domain.empty() || domain == "ai.onnx" ? type : domain + "::" + type);
}

}  // namespace anyweights::onnx
