#include "formats/onnx/onnx.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantization.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"

namespace anyweights::onnx {
namespace {

using protobuf::Field;
using protobuf::Message;
using protobuf::Wire;

constexpr std::string_view kFormatName = "onnx";

// The values of an attribute's kType that a constant may have.
enum class Kind : std::uint8_t { real = 1, integer, text, reals = 6, integers, texts };

// "F32 [batch, 3, ?]"
std::string type_text(const Message& type) {
  using namespace field::type;
  for (const auto& [number, name] :
       {std::pair(kSequence, "sequence"), {kMap, "map"}, {kOptional, "optional"}}) {
    if (type.find(number)) return name;
  }
  const Message tensor = type.child(type.find(kSparseTensor) ? kSparseTensor : kTensor);
  if (tensor.size() == 0) return {};
  std::string element = ElementType::numbered(tensor.integer(kElement)).name();
  if (!tensor.find(kShape)) return element;
  std::string dimensions;
  for (const Message& dimension : tensor.child(kShape).children(field::shape::kDimensions)) {
    const auto size = dimension.find(field::shape::kSize);
    const std::string text = size ? std::to_string(static_cast<std::int64_t>(size->integer()))
                                  : as_utf8(dimension.text(field::shape::kSymbol));
    dimensions += (dimensions.empty() ? "" : ", ") + (text.empty() ? "?" : text);
  }
  return fmt::format("{} [{}]", element, dimensions);
}

// Old models list their initializers among their inputs.
std::vector<Graph::Port> ports_of(const Message& graph, field::Number number,
                                  const Constants& left_out) {
  std::vector<Graph::Port> ports;
  for (const Message& value : graph.children(number)) {
    const std::string name = value.text(field::value::kName);
    if (left_out.contains(name)) continue;
    ports.push_back({as_utf8(name), type_text(value.child(field::value::kType))});
  }
  return ports;
}

class ModelReader {
 public:
  ModelReader(const ModelFile& file, const OpenOptions& options)
      : collector_(file.name, options), tensors_(file, collector_) {}

  Checkpoint read(const Message& model) {
    using namespace field::model;
    if (!model.find(kGraph)) throw cut_short(model.file(), "it has no graph");
    const Message main = model.child(kGraph);
    const Constants constants = read_body({main, field::graph::kNodes, {}});
    graph_.inputs = ports_of(main, field::graph::kInputs, constants);
    graph_.outputs = ports_of(main, field::graph::kOutputs, {});
    read_waiting();
    for (const Message& function : model.children(kFunctions)) read_function(function);
    for (const Message& training : model.children(kTrainingInfo)) {
      wait(training.child(field::training::kInitialization), {});
      wait(training.child(field::training::kAlgorithm), {});
    }
    read_waiting();
    read_header(model);
    scan_operators(graph_, functions_, collector_.options());

    Checkpoint& checkpoint = collector_.checkpoint();
    checkpoint.format = kFormatName;
    checkpoint.graph = std::move(graph_);
    if (const std::size_t files = checkpoint.files.size(); files > 0) {
      checkpoint.layout = "external data in " + counted(files, "file");
    }
    return std::move(checkpoint);
  }

 private:
  // A graph or a function.
  struct Body {
    Message message;
    field::Number nodes;
    std::shared_ptr<const std::string> scope;  // "Function/", or null.

    std::string name(const std::string& local) const { return scope ? *scope + local : local; }
  };

  void read_header(const Message& model) {
    using namespace field::model;
    const std::string version = model.text(kProducerVersion);
    graph_.producer = as_utf8(model.text(kProducerName) + (version.empty() ? "" : " " + version));
    std::string opsets;
    for (const Message& opset : model.children(kOpsets)) {
      const std::string domain = opset.text(field::opset::kDomain);
      opsets += fmt::format("{}{} {}", opsets.empty() ? "" : ", ",
                            domain.empty() ? "ai.onnx" : as_utf8(domain),
                            opset.integer(field::opset::kVersion));
    }
    DistinctNames keys;
    const auto add = [&](const std::string& key, const std::string& text) {
      collector_.checkpoint().metadata.entries.push_back({keys.claim(as_utf8(key)), as_utf8(text)});
    };
    for (const Message& entry : model.children(kMetadata)) {
      add(entry.text(field::entry::kKey), entry.text(field::entry::kValue));
    }
    add("onnx.ir_version", std::to_string(model.integer(kIrVersion)));
    if (!opsets.empty()) add("onnx.opsets", opsets);
  }

  // Subgraphs wait their turn, so that a name in the outer graph is never the one to be numbered.
  void wait(Message graph, std::shared_ptr<const std::string> scope) {
    if (graph.size() == 0) return;
    waiting_.push_back({std::move(graph), field::graph::kNodes, std::move(scope)});
  }

  void read_waiting() {
    for (; !waiting_.empty(); waiting_.pop_front()) read_body(waiting_.front());
  }

  void read_function(const Message& function) {
    using namespace field::function;
    const std::string name = function.text(field::function::kName);
    functions_.insert(qualified(function.text(kDomain), name));
    const Body body{function, kNodes, std::make_shared<std::string>(name + "/")};
    for (const Message& attribute : function.children(kDefaults)) {
      read_attribute(body, attribute.text(field::attribute::kName), attribute, false);
    }
    read_body(body);
  }

  Constants read_body(const Body& body) {
    Constants constants;
    const auto define = [&](const std::string& name, const auto& add) {
      const std::size_t place = collector_.checkpoint().tensors.size();
      add();
      if (collector_.checkpoint().tensors.size() == place + 1) constants.emplace(name, place);
    };
    const bool is_graph = body.nodes == field::graph::kNodes;
    std::uint64_t initializers = 0;
    for (const Field& field : body.message) {
      if (!is_graph || field.number != field::graph::kInitializers) continue;
      check_tensor_limit(collector_.file(), ++initializers, collector_.limits());
    }
    for (const Field& field : body.message) {
      if (is_graph && field.number == field::graph::kInitializers) {
        const std::string name = field.message().text(field::tensor::kName);
        define(name, [&] { tensors_.add(body.name(name), field.message()); });
      } else if (is_graph && field.number == field::graph::kSparseInitializers) {
        const std::string name =
            field.message().child(field::sparse::kValues).text(field::tensor::kName);
        define(name, [&] { tensors_.add_sparse(body.name(name), field.message()); });
      }
    }
    std::vector<Node> quantized;
    for (const Field& field : body.message) {
      if (field.number != body.nodes) continue;
      Node node(field.message());
      ++graph_.operators[node.type];
      for (const Message& attribute : node.attributes) {
        if (node.type == "Constant") {
          define(node.label, [&] { read_attribute(body, node.label, attribute, true); });
        } else {
          read_attribute(body, join_name(node.label, attribute.text(field::attribute::kName)),
                         attribute, node.type.starts_with("ai.onnx.ml::") && is_list(attribute));
        }
      }
      if (takes_quantized_weights(node)) quantized.push_back(std::move(node));
    }
    mark_quantized(quantized, constants, collector_);
    return constants;
  }

  static bool is_list(const Message& attribute) {
    using namespace field::attribute;
    return attribute.find(kFloats) || attribute.find(kIntegers) || attribute.find(kTexts);
  }

  // Tensors always count. Plain numbers count where they are values, and not settings.
  void read_attribute(const Body& body, const std::string& local, const Message& attribute,
                      bool with_numbers) {
    using namespace field::attribute;
    const auto name = [&] { return body.name(local); };
    if (attribute.find(kTensor)) tensors_.add(name(), attribute.child(kTensor));
    if (attribute.find(kSparseTensor)) tensors_.add_sparse(name(), attribute.child(kSparseTensor));
    wait(attribute.child(kGraph), body.scope);
    for (const Field& field : attribute) {
      if (field.number == kTensors) tensors_.add(name(), field.message());
      if (field.number == kSparseTensors) tensors_.add_sparse(name(), field.message());
      if (field.number == kGraphs) wait(field.message(), body.scope);
    }
    if (with_numbers && attribute.text(kReference).empty()) read_numbers(name(), attribute);
  }

  // A writer may leave out a zero, and old ones leave out the type.
  void read_numbers(const std::string& name, const Message& attribute) {
    using namespace field::attribute;
    const auto holds = [&](Kind kind, field::Number number) {
      const std::uint64_t type = attribute.integer(kType);
      return type == 0 ? attribute.find(number).has_value()
                       : type == static_cast<std::uint8_t>(kind);
    };
    const auto add = [&](DType dtype, field::Number number, bool is_list) {
      const std::size_t width = info(dtype).block_bytes;
      BytesPtr values =
          attribute.numbers(number, dtype == DType::F32 ? Wire::fixed32 : Wire::varint, width);
      if (!is_list && values->size() == 0) values = own_bytes(std::string(width, '\0'));
      collector_.add(name, dtype, is_list ? Shape{values->size() / width} : Shape{},
                     [&](std::uint64_t) { return values; });
    };
    if (holds(Kind::real, kFloat)) add(DType::F32, kFloat, false);
    if (holds(Kind::integer, kInteger)) add(DType::I64, kInteger, false);
    if (holds(Kind::reals, kFloats)) add(DType::F32, kFloats, true);
    if (holds(Kind::integers, kIntegers)) add(DType::I64, kIntegers, true);
    if (holds(Kind::text, kText) || holds(Kind::texts, kTexts)) collector_.add_extra(name);
  }

  Collector collector_;
  TensorReader tensors_;
  Graph graph_;
  std::set<std::string> functions_;
  std::deque<Body> waiting_;
};

// There is no magic number: a model is a small version, fields of the right types, and a graph.
bool looks_like_model(const ModelFile& file) {
  using namespace field::model;
  constexpr std::uint64_t kLatestImaginableVersion = 100;
  const std::vector<protobuf::Glimpse> fields = protobuf::glimpse(file.head);
  if (!protobuf::conforms(fields, "vdddvddd-----d-----d----dd") || fields[0].number != kIrVersion ||
      fields[0].value > kLatestImaginableVersion) {
    return false;
  }
  if (std::ranges::count(fields, kGraph, &protobuf::Glimpse::number) > 0) return true;
  try {
    return Message(file, {}).child(kGraph).size() > 0;  // It may lie behind a long description.
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return false;
  }
}

Checkpoint read_model(const ModelFile& file, const OpenOptions& options) {
  if (protobuf::glimpse(file.head).empty()) {
    throw misnamed(file, "an ONNX model");
  }
  return ModelReader(file, options).read(Message(file, options.limits));
}

}  // namespace

Format format() {
  return {
      .info = {kFormatName, "ONNX, with or without external data", {".onnx"}},
      .probe_file = looks_like_model,
      .read_file = read_model,
      .patch = patch_hooks(),
  };
}

}  // namespace anyweights::onnx
