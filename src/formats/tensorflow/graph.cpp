#include "formats/tensorflow/graph.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "codecs/protobuf_editing.h"
#include "core/names.h"
#include "core/reversible.h"
#include "core/text.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/tensors.h"
#include "views/assembled.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Field;
using protobuf::Message;

std::vector<Node> nodes_of(const Message& body, field::Number number) {
  std::vector<Node> nodes;
  for (const Message& node : body.children(number)) nodes.emplace_back(node);
  return nodes;
}

// Protobuf writes a map in no fixed order.
std::map<std::string, Message> sorted_entries(const Message& message, field::Number number) {
  std::map<std::string, Message> entries;
  for (const Message& entry : message.children(number)) {
    entries.insert_or_assign(entry.text(field::entry::kKey), entry.child(field::entry::kValue));
  }
  return entries;
}

// If a typed field has too few values, its last one repeats.
void collect_constant(const std::string& name, const Message& tensor, Collector& collector) {
  using namespace field::tensor;
  const ElementType type = ElementType::numbered(tensor.integer(kType));
  collect(collector, name, type, tensor.child(kShape), [&](std::uint64_t size) {
    BytesPtr values = stored_values(tensor, type);
    const auto content = tensor.find(kContent);
    const bool is_raw = content && content->bytes()->size() > 0;
    if (is_raw || values->size() > size || values->size() % type.bytes() != 0) {
      if (values->size() != size) throw wrong_size(collector.file(), values->size(), size);
    }
    collector.allow_growth(values->size(), size);
    if (values->size() == size && values->location()) return values;
    // Other values go back raw, because each of them may differ from the others.
    const auto as_raw = [old = Source{collector.file(), tensor.bytes()}, typed = type.field,
                         limits = collector.limits()](const BytesPtr& others) {
      return with_fields(Message(old, limits), std::array{kContent, typed}, kContent,
                         protobuf::bytes_field(kContent, others));
    };
    return reversible(padded(values, type.bytes(), size / type.bytes()), {tensor.bytes(), as_raw});
  });
}

}  // namespace

Node::Node(const Message& definition) : message(definition) {
  for (const Field& field : definition) {
    if (field.number == field::node::kName) name = field.text();
    if (field.number == field::node::kOperator) type = field.text();
    if (field.number != field::node::kInputs) continue;
    const std::string input = field.text();
    input.starts_with('^') ? awaited.push_back(node_of(input)) : inputs.push_back(node_of(input));
  }
}

Message Node::attribute(std::string_view key) const {
  constexpr field::Number kNoField = 0;
  Message value = message.child(kNoField);
  for (const Message& entry : message.children(field::node::kAttributes)) {
    if (entry.text(field::entry::kKey) == key) value = entry.child(field::entry::kValue);
  }
  return value;
}

std::optional<std::string> Node::setting(std::string_view key) const {
  const Message value = attribute(key);
  if (value.find(field::attribute::kPlaceholder)) return std::nullopt;
  return value.text(field::attribute::kText);
}

std::string node_of(std::string_view tensor) {
  if (tensor.starts_with('^')) tensor.remove_prefix(1);
  return std::string(tensor.substr(0, tensor.find(':')));
}

std::vector<Body> read_bodies(const Message& graph) {
  using namespace field::function;
  std::vector<Body> bodies = {{{}, {}, nodes_of(graph, field::graph::kNodes)}};
  const Message library = graph.child(field::graph::kLibrary);
  for (const Message& function : library.children(field::graph::kFunctions)) {
    const Message signature = function.child(kSignature);
    Body& body = bodies.emplace_back(Body{signature.text(kName), {}, {}});
    for (const Message& argument : signature.children(kArguments)) {
      body.arguments.push_back(argument.text(kName));
    }
    body.nodes = nodes_of(function, kNodes);
  }
  std::ranges::stable_sort(bodies, {}, &Body::name);
  return bodies;
}

void collect_constants(const std::vector<Body>& bodies, Collector& collector) {
  for (const Body& body : bodies) {
    for (const Node& node : body.nodes) {
      if (node.type != "Const" && node.type != "HostConst") continue;
      const Message value = node.attribute("value");
      if (!value.find(field::attribute::kTensor)) continue;  // The function's caller gives it.
      collect_constant(body.name.empty() ? node.name : body.name + "/" + node.name,
                       value.child(field::attribute::kTensor), collector);
    }
  }
}

void count_operators(const std::vector<Body>& bodies, Graph& summary) {
  for (const Body& body : bodies) {
    for (const Node& node : body.nodes) ++summary.operators[as_utf8(node.type)];
  }
}

void guess_ports(const Body& graph, Graph& summary) {
  constexpr std::string_view kNoResult = "Const NoOp Assign AssignVariableOp Placeholder";
  std::unordered_set<std::string_view> used;
  for (const Node& node : graph.nodes) {
    used.insert(node.inputs.begin(), node.inputs.end());
    used.insert(node.awaited.begin(), node.awaited.end());
  }
  for (const Node& node : graph.nodes) {
    if (node.type == "Placeholder" || node.type == "PlaceholderV2") {
      summary.inputs.push_back(
          {as_utf8(node.name), type_text(node.attribute("dtype").integer(field::attribute::kType),
                                         node.attribute("shape").find(field::attribute::kShape))});
    } else if (!used.contains(node.name) && !has_word(kNoResult, node.type)) {
      summary.outputs.push_back({as_utf8(node.name), {}});
    }
  }
}

void read_signatures(const Message& meta_graph, Graph& summary) {
  using namespace field::tensor_info;
  for (const auto& [name, signature] : sorted_entries(meta_graph, field::meta_graph::kSignatures)) {
    if (name.starts_with("__")) continue;  // For the loader.
    // Shortened, because each port repeats it.
    constexpr std::size_t kLongestScope = 100;
    const std::string scope = name == "serving_default" ? "" : name.substr(0, kLongestScope) + "/";
    for (const auto& [number, ports] : {std::pair(field::signature::kInputs, &summary.inputs),
                                        {field::signature::kOutputs, &summary.outputs}}) {
      for (const auto& [key, tensor] : sorted_entries(signature, number)) {
        ports->push_back(
            {as_utf8(scope + key), type_text(tensor.integer(kType), tensor.find(kShape))});
      }
    }
  }
}

std::optional<std::string> dangling_input(const Body& graph) {
  std::unordered_set<std::string_view> names;
  for (const Node& node : graph.nodes) names.insert(node.name);
  for (const Node& node : graph.nodes) {
    for (const std::string& input : node.inputs) {
      if (!names.contains(input)) return input;
    }
  }
  return std::nullopt;
}

}  // namespace anyweights::tensorflow
