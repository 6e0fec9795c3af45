#include "formats/tensorflow/scan.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>

#include "codecs/json.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/keras/config.h"
#include "formats/tensorflow/operators.h"
#include "formats/tensorflow/program.h"
#include "formats/tensorflow/schema.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;

// Operators that touch a file only if an attribute names one.
struct Switch {
  std::string_view operators;
  std::string_view attribute;
  const char* harmless;
};

constexpr auto kSwitches = std::to_array<Switch>({
    {"PrintV2", "output_stream", R"(|stdout|stderr|log\(\w+\))"},
    {"EncodeProto DecodeProtoV2", "descriptor_source", "(?s)|local://|bytes://.*"},
    {"FixedUnigramCandidateSampler", "vocab_file", ""},
});

// Returns the nodes that get the path of an asset. Old models list their assets in a collection.
std::set<std::string> scan_assets(const Message& meta_graph, const OpenOptions& options) {
  using namespace field::collection;
  std::vector<Message> assets = meta_graph.children(field::meta_graph::kAssets);
  for (const Message& collection : meta_graph.children(field::meta_graph::kCollections)) {
    if (collection.text(field::entry::kKey) != "saved_model_assets") continue;
    for (const Message& any :
         collection.child(field::entry::kValue).child(kMessages).children(kItems)) {
      assets.push_back(any.child(kPayload));
    }
  }
  std::set<std::string> nodes;
  for (const Message& asset : assets) {
    nodes.insert(node_of(asset.child(field::asset::kTensor).text(field::tensor_info::kName)));
    const std::string path = asset.text(field::asset::kFileName);
    if (leaves_its_folder(path) || path.find_first_of(":\\") != std::string::npos) {
      report_finding(options,
                     {Finding::Kind::code, as_utf8(path), "an asset outside the model's folder"});
    }
  }
  return nodes;
}

bool is_harmless_here(const Node& node, Program& program) {
  for (const Switch& entry : kSwitches) {
    if (!has_word(entry.operators, node.type)) continue;
    const auto value = node.setting(entry.attribute);
    return value && RE2::FullMatch(*value, RE2(entry.harmless, RE2::Latin1));
  }
  if (has_word("InitializeTableFromTextFile InitializeTableFromTextFileV2", node.type)) {
    return program.has_given_path(node, 1);
  }
  const bool reads = has_word("Restore RestoreSlice RestoreV2", node.type);
  const bool merges = node.type == "MergeV2Checkpoints";
  if (!reads && !merges && !has_word("Save SaveSlices SaveV2", node.type)) return false;
  return !program.runs_in_use(node) && (reads || !program.runs_in_restoring(node)) &&
         program.has_given_path(node, 0) && (!merges || program.has_given_path(node, 1));
}

void scan_keras_object(const std::string& file, std::string json, const OpenOptions& options) {
  if (json.empty()) return;
  // A custom class that names no module is not imported: the saved graph takes its place.
  OpenOptions sifting = options;
  sifting.on_finding = [&](Finding finding) {
    if (finding.what == keras::kNamedClass && finding.name.find('.') == std::string::npos) return;
    report_finding(options, std::move(finding));
  };
  try {
    Arena arena(file, options.limits);
    keras::scan_config(read_json({file, own_bytes(std::move(json))}, arena), sifting);
  } catch (const Error& error) {
    report_finding(options, {Finding::Kind::unread, {}, error.what()});
  }
}

}  // namespace

void scan_graph(const std::vector<Body>& bodies, const std::optional<Message>& meta_graph,
                const OpenOptions& options) {
  if (!options.on_finding) return;
  Program program(bodies, meta_graph,
                  meta_graph ? scan_assets(*meta_graph, options) : std::set<std::string>());
  std::map<std::string_view, std::vector<const Node*>> uses;
  for (const Body& body : bodies) {
    for (const Node& node : body.nodes) uses[node.type].push_back(&node);
  }
  for (const auto& [type, nodes] : uses) {
    const auto risk = risk_of(type);
    if (is_plain_operator(type) || (!risk && program.has_function(std::string(type)))) continue;
    if (std::ranges::all_of(nodes,
                            [&](const Node* node) { return is_harmless_here(*node, program); })) {
      continue;
    }
    report_finding(options, {Finding::Kind::code, as_utf8(type),
                             std::string(risk.value_or("an operator not known to be harmless"))});
  }
  if (!meta_graph) return;
  // Keras once kept its metadata here.
  const Message objects = meta_graph->child(field::meta_graph::kObjectGraph);
  for (const Message& object : objects.children(field::object_graph::kObjects)) {
    scan_keras_object(object.file(),
                      object.child(field::object::kUserObject).text(field::object::kMetadata),
                      options);
  }
}

void scan_keras_metadata(const Message& metadata, const OpenOptions& options) {
  for (const Message& object : metadata.children(field::keras_metadata::kObjects)) {
    scan_keras_object(metadata.file(), object.text(field::keras_metadata::kMetadata), options);
  }
}

}  // namespace anyweights::tensorflow
