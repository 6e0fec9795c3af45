// The outermost message: what a model says of itself, and which kind of model it is.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "formats/common/collector.h"
#include "formats/coreml/reading.h"
#include "formats/coreml/schema.h"
#include "views/joined.h"

namespace anyweights::coreml {
namespace {

enum class Content : std::uint8_t {
  pipeline,
  wrapped_pipeline,
  network,
  program,
  linear,
  scaler,
  custom,
  linked,
  no_weights,
  not_tensors,  // Trees, neighbours, dictionaries and the like.
  opaque,       // In a layout that Apple does not document.
};

struct ModelType {
  std::uint32_t number;
  std::string_view name;
  Content content;
};

constexpr auto kModelTypes = std::to_array<ModelType>({
    {200, "pipelineClassifier", Content::wrapped_pipeline},
    {201, "pipelineRegressor", Content::wrapped_pipeline},
    {202, "pipeline", Content::pipeline},
    {300, "glmRegressor", Content::linear},
    {301, "supportVectorRegressor", Content::not_tensors},
    {302, "treeEnsembleRegressor", Content::not_tensors},
    {303, "neuralNetworkRegressor", Content::network},
    {304, "bayesianProbitRegressor", Content::not_tensors},
    {400, "glmClassifier", Content::linear},
    {401, "supportVectorClassifier", Content::not_tensors},
    {402, "treeEnsembleClassifier", Content::not_tensors},
    {403, "neuralNetworkClassifier", Content::network},
    {404, "kNearestNeighborsClassifier", Content::not_tensors},
    {500, "neuralNetwork", Content::network},
    {501, "itemSimilarityRecommender", Content::not_tensors},
    {502, "mlProgram", Content::program},
    {555, "customModel", Content::custom},
    {556, "linkedModel", Content::linked},
    {560, "classConfidenceThresholding", Content::no_weights},
    {600, "oneHotEncoder", Content::no_weights},
    {601, "imputer", Content::not_tensors},
    {602, "featureVectorizer", Content::no_weights},
    {603, "dictVectorizer", Content::no_weights},
    {604, "scaler", Content::scaler},
    {606, "categoricalMapping", Content::no_weights},
    {607, "normalizer", Content::no_weights},
    {609, "arrayFeatureExtractor", Content::no_weights},
    {610, "nonMaximumSuppression", Content::no_weights},
    {900, "identity", Content::no_weights},
    {2000, "textClassifier", Content::opaque},
    {2001, "wordTagger", Content::opaque},
    {2002, "visionFeaturePrint", Content::no_weights},
    {2003, "soundAnalysisPreprocessing", Content::no_weights},
    {2004, "gazetteer", Content::opaque},
    {2005, "wordEmbedding", Content::opaque},
    {2006, "audioFeaturePrint", Content::no_weights},
    {3000, "serializedModel", Content::opaque},
});

constexpr auto kFeatureTypes = std::to_array<std::string_view>(
    {"", "I64", "F64", "string", "image", "array", "dictionary", "sequence", "state"});
constexpr auto kArrayTypes = std::to_array<std::pair<std::uint64_t, std::string_view>>(
    {{0x10010, "F16"}, {0x10020, "F32"}, {0x10040, "F64"}, {0x20008, "I8"}, {0x20020, "I32"}});
constexpr auto kMetadataKeys = std::to_array<std::pair<std::uint32_t, std::string_view>>({
    {field::metadata::kSummary, "description"},
    {field::metadata::kVersion, "version"},
    {field::metadata::kAuthor, "author"},
    {field::metadata::kLicense, "license"},
});

std::string type_text(const Message& type) {
  if (const auto array = type.find(field::feature_type::kArray)) {
    const std::uint64_t element = array->message().integer(field::array::kDataType);
    const auto* known = std::ranges::find(kArrayTypes, element, [](auto row) { return row.first; });
    return fmt::format("{} [{}]", known != kArrayTypes.end() ? known->second : "array",
                       fmt::join(array->message().integers(field::array::kShape), ", "));
  }
  if (const auto image = type.find(field::feature_type::kImage)) {
    return fmt::format("image {}x{}", image->message().integer(field::image::kWidth),
                       image->message().integer(field::image::kHeight));
  }
  for (const protobuf::Field& choice : type) {
    if (choice.number < kFeatureTypes.size()) return std::string(kFeatureTypes[choice.number]);
  }
  return {};
}

void add_ports(const Message& owner, std::uint32_t number, std::vector<Graph::Port>& ports) {
  for (const Message& feature : owner.children(number)) {
    ports.push_back(
        {feature.text(field::feature::kName), type_text(feature.child(field::feature::kType))});
  }
}

void read_description(const Message& description, Reading& reading) {
  Graph& graph = reading.graph;
  add_ports(description, field::description::kInputs, graph.inputs);
  add_ports(description, field::description::kOutputs, graph.outputs);
  for (const Message& function : description.children(field::description::kFunctions)) {
    add_ports(function, field::signature::kInputs, graph.inputs);
    add_ports(function, field::signature::kOutputs, graph.outputs);
  }
  Metadata& metadata = reading.result.metadata;
  const Message stored = description.child(field::description::kMetadata);
  for (const auto& [number, key] : kMetadataKeys) {
    if (const std::string text = stored.text(number); !text.empty())
      metadata.set(key, as_utf8(text));
  }
  for (const Message& entry : stored.children(field::metadata::kUserDefined)) {
    metadata.entries.push_back(
        {as_utf8(entry.text(field::entry::kKey)), as_utf8(entry.text(field::entry::kValue))});
  }
  drop_repeated_keys(metadata);
  if (const std::string* version = metadata.find("com.github.apple.coremltools.version")) {
    graph.producer = "coremltools " + *version;
  }
}

class ModelReader {
 public:
  ModelReader(const ModelFile& file, Reading& reading) : file_(file), reading_(reading) {}

  void read(const Message& model, const std::string& scope) {
    const auto choice = chosen(model, field::model::kFirstType);
    if (!choice) throw cut_short(file_.name, "it describes a Core ML model, but holds none");
    const auto* type = std::ranges::find(kModelTypes, choice->number, &ModelType::number);
    if (type == kModelTypes.end()) {
      return pass_over(scope, fmt::format("type {}", choice->number), true);
    }
    const Message body = model.child(choice->number);
    const std::string name(type->name);
    switch (type->content) {
      case Content::pipeline: return read_pipeline(body, scope);
      case Content::wrapped_pipeline:
        return read_pipeline(body.child(field::pipeline::kWrapped), scope);
      case Content::network: return read_network(body, scope, reading_);
      case Content::program: return read_program(body, file_, scope, reading_);
      case Content::linear: read_linear(body, scope); break;
      case Content::scaler: read_scaler(body, scope); break;
      case Content::custom:
        report(body.text(field::custom::kClassName), "a custom model, whose code the app supplies");
        break;
      case Content::linked: report_link(body); break;
      case Content::no_weights: break;
      case Content::not_tensors: pass_over(scope, name, false); break;
      case Content::opaque: pass_over(scope, name, true);
    }
    ++reading_.graph.operators[name];
  }

 private:
  void read_pipeline(const Message& pipeline, const std::string& scope) {
    const std::vector<std::string> names = pipeline.texts(field::pipeline::kNames);
    const std::vector<Message> models = pipeline.children(field::pipeline::kModels);
    for (std::size_t i = 0; i < models.size(); ++i) {
      const bool named = i < names.size() && !names[i].empty();
      read(models[i], scope + (named ? names[i] : fmt::format("model{}", i)) + "/");
    }
  }

  // A model with one output has a vector of weights, and any other a row for each output.
  void read_linear(const Message& model, const std::string& scope) {
    std::vector<BytesPtr> rows;
    Shape shape = {0};
    for (const Message& stored : model.children(field::linear::kRows)) {
      const Tensor row = vector_of(stored, field::linear::kRowValues, DType::F64);
      if (!rows.empty() && row.shape != shape) {
        throw damaged(file_.name, "the rows of a linear model differ in length");
      }
      shape = row.shape;
      rows.push_back(row.data);
    }
    if (rows.size() > 1) shape.insert(shape.begin(), rows.size());
    reading_.add(scope + "weights", {{}, DType::F64, shape, joined(std::move(rows))});
    reading_.add(scope + "offset", vector_of(model, field::linear::kOffset, DType::F64));
  }

  void read_scaler(const Message& model, const std::string& scope) {
    reading_.add(scope + "shiftValue", vector_of(model, field::scaler::kShift, DType::F64));
    reading_.add(scope + "scaleValue", vector_of(model, field::scaler::kScale, DType::F64));
  }

  void report(std::string name, std::string what) const {
    report_finding(reading_.options, {Finding::Kind::code, std::move(name), std::move(what)});
  }

  void report_link(const Message& model) const {
    const std::string name = model.child(field::linked::kFile)
                                 .child(field::linked::kFileName)
                                 .text(field::linked::kDefault);
    report(name, "a linked model, which Core ML searches for and loads");
    reading_.result.notes.add("linked_model_unread",
                              "it links to the model " + quote(name) + ", which is not opened.");
  }

  void pass_over(const std::string& scope, const std::string& type, bool is_opaque) {
    const Error reason = unsupported(
        file_.name, "holds a " + type + " model, whose parameters are not read as tensors");
    reading_.add_extra(scope + type);
    reading_.result.sealed = reason;
    if (is_opaque) {
      report_finding(reading_.options,
                     {Finding::Kind::unread, type, "a Core ML model in an undocumented layout"});
    }
  }

  const ModelFile& file_;
  Reading& reading_;
};

}  // namespace

void read_model(const ModelFile& file, Reading& reading) {
  const Message model(file, reading.options.limits);
  read_description(model.child(field::model::kDescription), reading);
  ModelReader(file, reading).read(model, {});
}

}  // namespace anyweights::coreml
