#include "formats/tensorflow/program.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/names.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/tensors.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;

// What the saver works its paths out with.
constexpr std::string_view kPathOperators =
    "Identity Pack PlaceholderWithDefault Select SelectV2 ShardedFilename ShardedFilespec "
    "StaticRegexFullMatch StringJoin";

bool is_in_saver_scope(const std::string& name) {
  static const RE2 scope(R"((^|/)save(_\d+)?/)", RE2::Latin1);
  return RE2::PartialMatch(name, scope);
}

// The default prefix, or a suffix for temporary files. No join of these leaves the folder.
bool is_saver_text(const std::string& text) {
  static const RE2 known(R"(model|\.part|_temp(_[0-9a-f]+)?/part|)", RE2::Latin1);
  return RE2::FullMatch(text, known);
}

bool is_saver_constant(const Node& node) {
  const Message tensor = node.attribute("value").child(field::attribute::kTensor);
  const ElementType type = ElementType::numbered(tensor.integer(field::tensor::kType));
  if (type.number != ElementType::kString) return type.dtype == DType::I32;
  return !tensor.find(field::tensor::kContent) &&
         std::ranges::all_of(tensor.texts(field::tensor::kStrings), is_saver_text);
}

void add_functions(const Message& owner, field::Number attributes,
                   std::vector<std::string>& names) {
  using namespace field::attribute;
  for (const Message& entry : owner.children(attributes)) {
    const Message value = entry.child(field::entry::kValue);
    std::vector<Message> functions = value.child(kList).children(kFunctions);
    if (value.find(kFunction)) functions.push_back(value.child(kFunction));
    for (const Message& function : functions) {
      names.push_back(function.text(kCallee));
      add_functions(function, kAttributes, names);
    }
  }
}

void add_tensors(const Message& tensor_info, std::vector<std::string>& names) {
  using namespace field::tensor_info;
  names.push_back(tensor_info.text(kName));
  for (const protobuf::Field& part : tensor_info.child(kSparse)) names.push_back(part.text());
  for (const Message& component : tensor_info.child(kComposite).children(kComponents)) {
    add_tensors(component, names);
  }
}

// The outputs of the signatures that users call, or of those that set the model up.
std::vector<std::string> outputs_of(const Message& meta_graph, bool for_users) {
  using namespace field::entry;
  std::vector<std::string> names;
  for (const Message& signature : meta_graph.children(field::meta_graph::kSignatures)) {
    if ((signature.text(kKey) == "__saved_model_init_op") == for_users) continue;
    for (const Message& output : signature.child(kValue).children(field::signature::kOutputs)) {
      add_tensors(output.child(kValue), names);
    }
  }
  return names;
}

// Old models name the nodes that set them up in collections.
std::vector<std::string> setup_of(const Message& meta_graph) {
  using namespace field::collection;
  std::vector<std::string> names = outputs_of(meta_graph, false);
  for (const Message& collection : meta_graph.children(field::meta_graph::kCollections)) {
    const Message nodes = collection.child(field::entry::kValue).child(kNodes);
    for (std::string& name : nodes.texts(kItems)) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

Program::Program(const std::vector<Body>& bodies, const std::optional<Message>& meta_graph,
                 std::set<std::string> assets)
    : bodies_(bodies), fed_(std::move(assets)) {
  index_nodes();
  if (meta_graph) read_object_graph(meta_graph->child(field::meta_graph::kObjectGraph));
  find_roots(meta_graph);
}

void Program::index_nodes() {
  for (const Body& body : bodies_) {
    if (!body.name.empty()) functions_.emplace(body.name, &body);
    auto& names = names_[&body];
    for (const Node& node : body.nodes) names.emplace(node.name, &node);
  }
  for (const Body& body : bodies_) {
    for (const Node& node : body.nodes) {
      Place& place = places_[&node];
      place.body = &body;
      if (has_function(node.type)) place.functions.push_back(node.type);
      add_functions(node.message, field::node::kAttributes, place.functions);
      for (const std::string& function : place.functions) callers_[function].push_back(&node);
      for (const std::string& input : node.inputs) {
        if (const Node* source = find(body, input)) places_[source].users.push_back(&node);
      }
    }
  }
}

void Program::read_object_graph(const Message& object_graph) {
  using namespace field::object_graph;
  std::vector<bool> is_asset;
  for (const Message& object : object_graph.children(kObjects)) {
    std::uint32_t kind = 0;  // Of several kinds, the last counts.
    for (const protobuf::Field& part : object) {
      if (part.number >= field::object::kUserObject &&
          part.number <= field::object::kCapturedTensor &&
          part.number != field::object::kSaveables) {
        kind = part.number;
      }
    }
    is_asset.push_back(kind == field::object::kAsset);
  }
  for (const Message& function : object_graph.children(kFunctions)) {
    std::vector<bool>& captured = exported_[function.text(field::entry::kKey)] = {};
    for (const std::int64_t object : function.child(field::entry::kValue).integers(kBoundInputs)) {
      const auto index = static_cast<std::size_t>(object);
      captured.push_back(index < is_asset.size() && is_asset[index]);
    }
  }
}

void Program::find_roots(const std::optional<Message>& meta_graph) {
  std::vector<std::string> saving;
  Nodes roots;
  if (meta_graph) {
    const Message saver = meta_graph->child(field::meta_graph::kSaver);
    saving = {saver.text(field::saver::kRestore)};
    in_restoring_ = reach(in_graph(saving));
    saving.push_back(saver.text(field::saver::kSave));
    const std::set<const Node*> serving = reach(in_graph(outputs_of(*meta_graph, true)));
    roots = in_graph(setup_of(*meta_graph));
    roots.insert(roots.end(), serving.begin(), serving.end());

    // A loader gives each path for one run only. In any other, a node has its own value.
    const auto is_placeholder = [](const Node* node) {
      return node != nullptr && node->type == "Placeholder";
    };
    std::erase_if(fed_, [&](const std::string& name) {
      const Node* asset = find(bodies_.front(), name);
      return !is_placeholder(asset) && (serving.contains(asset) || in_restoring_.contains(asset));
    });
    const std::string prefix = node_of(saver.text(field::saver::kFileName));
    if (is_placeholder(find(bodies_.front(), prefix))) fed_.insert(prefix);
  }
  // A user may ask for any node, but is taken to know a saver by its name.
  const std::set<const Node*> saver = reach(in_graph(saving));
  for (const Node& node : bodies_.front().nodes) {
    if (!saver.contains(&node) && !is_in_saver_scope(node.name)) roots.push_back(&node);
  }
  // A function that no node calls may still run, as a gradient does.
  for (const auto& [name, function] : functions_) {
    if (!exported_.contains(name) && callers_.contains(name)) continue;
    for (const Node& node : function->nodes) roots.push_back(&node);
  }
  in_use_ = reach(std::move(roots));
}

const Node* Program::find(const Body& body, const std::string& name) const {
  const auto& names = names_.at(&body);
  const auto found = names.find(name);
  return found == names.end() ? nullptr : found->second;
}

Program::Nodes Program::in_graph(std::span<const std::string> tensors) const {
  Nodes nodes;
  for (const std::string& name : tensors) nodes.push_back(find(bodies_.front(), node_of(name)));
  return nodes;
}

// All that runs if `waiting` do. A function that is called runs whole.
std::set<const Node*> Program::reach(Nodes waiting) const {
  std::set<const Node*> reached;
  std::set<std::string> called;
  while (!waiting.empty()) {
    const Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !reached.insert(node).second) continue;
    const Place& place = places_.at(node);
    for (const std::string& input : node->inputs) waiting.push_back(find(*place.body, input));
    for (const std::string& input : node->awaited) waiting.push_back(find(*place.body, input));
    for (const std::string& name : place.functions) {
      if (!has_function(name) || !called.insert(name).second) continue;
      for (const Node& inner : functions_.at(name)->nodes) waiting.push_back(&inner);
    }
  }
  return reached;
}

bool Program::is_given_input(const Node& node, std::size_t input, int depth) {
  return input < node.inputs.size() &&
         is_given(*places_.at(&node).body, node.inputs[input], depth + 1);
}

bool Program::is_given(const Body& body, const std::string& name, int depth) {
  constexpr int kLongestTrace = 64;
  const auto [known, fresh] = given_.try_emplace({&body, name}, false);  // So a cycle is not.
  if (!fresh || depth > kLongestTrace) return known->second;
  const Node* node = find(body, name);
  if (&body == &bodies_.front()) {
    return known->second = node != nullptr && (fed_.contains(name) || is_given_node(*node, depth));
  }
  const bool is_argument = std::ranges::count(body.arguments, name) > 0;
  return known->second = (is_argument || node != nullptr) &&
                         (!is_argument || is_given_argument(body, name, depth)) &&
                         (node == nullptr || is_given_node(*node, depth));
}

bool Program::is_given_node(const Node& node, int depth) {
  if (node.type == "Const") return is_saver_constant(node);
  if (node.type == "ReadVariableOp" && node.inputs.size() == 1) {
    return is_given_variable(find(*places_.at(&node).body, node.inputs[0]), depth);
  }
  if (!has_word(kPathOperators, node.type) || node.setting("separator") != "") return false;
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (!is_given_input(node, input, depth)) return false;
  }
  return true;
}

// TensorFlow 2 keeps the path of each asset in a variable.
bool Program::is_given_variable(const Node* handle, int depth) {
  if (handle == nullptr || handle->type != "VarHandleOp") return false;
  if (shared_handles_.empty()) {
    for (const auto& [node, place] : places_) {
      if (node->type == "VarHandleOp") ++shared_handles_[node->setting("shared_name")];
    }
  }
  // Another handle to the same variable might assign to it.
  if (shared_handles_[handle->setting("shared_name")] > 1 ||
      shared_handles_.contains(std::nullopt)) {
    return false;
  }
  return std::ranges::all_of(places_.at(handle).users, [&](const Node* user) {
    return user->type == "AssignVariableOp"
               ? is_given_input(*user, 1, depth)
               : user->type == "ReadVariableOp" || user->type == "VarIsInitializedOp";
  });
}

bool Program::is_given_argument(const Body& function, const std::string& name, int depth) {
  const auto index = static_cast<std::size_t>(std::ranges::find(function.arguments, name) -
                                              function.arguments.begin());
  if (const auto exported = exported_.find(function.name); exported != exported_.end()) {
    const std::vector<bool>& captured = exported->second;  // They are the last arguments.
    const std::size_t from_end = function.arguments.size() - index;
    if (from_end > captured.size() || !captured[captured.size() - from_end]) return false;
  } else if (callers_[function.name].empty()) {
    return false;
  }
  return std::ranges::all_of(callers_[function.name], [&](const Node* call) {
    const bool is_call = call->type == function.name || call->type == "PartitionedCall" ||
                         call->type == "StatefulPartitionedCall";
    return is_call && places_.at(call).functions.size() == 1 && is_given_input(*call, index, depth);
  });
}

}  // namespace anyweights::tensorflow
