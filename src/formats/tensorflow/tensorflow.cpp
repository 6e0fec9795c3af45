#include "formats/tensorflow/tensorflow.h"

#include <algorithm>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/common/patch.h"
#include "formats/tensorflow/checkpoint.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/graph.h"
#include "formats/tensorflow/scan.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/write.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::conforms;
using protobuf::glimpse;
using protobuf::Message;
using protobuf::Wire;

constexpr std::string_view kCheckpointName = "tf-checkpoint";
constexpr std::string_view kGraphName = "tf-graph";
constexpr std::string_view kSavedModelName = "saved-model";

// None of the graph files has a magic number, but each leads to a node, whose operator is a word.
bool starts_with_node(std::string_view graph) {
  const auto fields = glimpse(graph);
  if (!conforms(fields, "ddvdd") || fields[0].number != field::graph::kNodes) return false;
  const auto node = glimpse(fields[0].payload);
  if (!conforms(node, "ddddddd") || node.size() < 2 || node[1].number != field::node::kOperator) {
    return false;
  }
  const auto is_letter = [](char letter) { return letter >= '0' && letter <= 'z'; };
  return !node[1].payload.empty() && std::ranges::all_of(node[1].payload, is_letter);
}

bool has_graph(const Message& meta_graph) {
  const BytesPtr graph = meta_graph.child(field::meta_graph::kGraph).bytes();
  return starts_with_node(read_string(*graph, 0, kHeadBytes));
}

template <class Test>
bool passes(const ModelFile& file, std::string_view wires, const Test& test) {
  try {
    return conforms(glimpse(file.head), wires) && test(Message(file, {}));
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return false;
  }
}

bool is_meta_graph(const ModelFile& file) {
  return !starts_with_node(file.head) && passes(file, "ddddddd", has_graph);
}

bool is_saved_model(const ModelFile& file) {
  return passes(file, "vd", [](const Message& model) {
    const std::vector<Message> graphs = model.children(field::saved_model::kMetaGraphs);
    return !graphs.empty() && has_graph(graphs.front());
  });
}

class ModelReader {
 public:
  ModelReader(const ModelFile& file, const OpenOptions& options) : collector_(file.name, options) {}

  void read_table(const ModelFile& file) {
    if (const auto non_model = is_table(file) ? std::nullopt : identify_non_model(file)) {
      throw Error(*non_model);
    }
    SortedTable table = read_sorted_table(file, collector_.limits());
    const auto header = table.find("");
    if (header != table.end()) header->second->verify();
    const auto fields = glimpse(header == table.end() ? "" : read_string(*header->second, 0, 16));
    if (fields.empty()) throw damaged(file.name, "it is a table with no checkpoint in it");
    fields[0].wire == Wire::varint ? read_bundle(file, table, collector_)
                                   : read_legacy(file, std::move(table), collector_);
  }

  void read_meta_graph(const Message& meta_graph, bool with_constants) {
    using namespace field::meta_graph;
    const std::vector<Body> bodies = read_graph(meta_graph.child(kGraph), with_constants);
    if (const std::string release = meta_graph.child(kInfo).text(kRelease); !release.empty()) {
      summary().producer = "TensorFlow " + as_utf8(release);
    }
    if (summary().outputs.empty()) read_signatures(meta_graph, summary());
    if (!meta_graph.find(kSignatures)) guess_ports(bodies.front(), summary());
    scan_graph(bodies, meta_graph, options());
  }

  void read_bare_graph(const Message& graph) {
    const std::vector<Body> bodies = read_graph(graph, true);
    guess_ports(bodies.front(), summary());
    scan_graph(bodies, std::nullopt, options());
    // Nodes come first, so a file that is cut between two of them is still a valid message.
    if (graph.find(field::graph::kVersions) || graph.find(field::graph::kLibrary)) return;
    if (const auto input = dangling_input(bodies.front())) {
      fault(cut_short(graph.file(), "its graph uses the node " + quote(*input) + ", but lacks it"));
    }
  }

  void read_saved_model(const ModelFile& file) {
    const std::string index = "variables/variables.index";
    const bool has_index = file.has_neighbour(index);
    add_file(file.name);
    if (has_index) read_table(neighbour_of(file, index));
    checkpoint().layout = has_index ? "variables in " + checkpoint().layout : "no variables";
    read_companions(file);

    const std::string extension = extension_of(file.member);
    if (extension == ".pbtxt" || extension == ".cpb") {
      const Error unread = unsupported(
          file.name, "holds its graph as text or in chunks, which this version does not read");
      if (!has_index) throw Error(unread);
      collector_.note("graph_unread",
                      std::string(unread.what()) + " These are its variables alone.");
      report_finding(options(), {Finding::Kind::unread, {}, unread.what()});
      return;
    }
    const std::vector<Message> graphs = parse(file).children(field::saved_model::kMetaGraphs);
    if (graphs.empty()) throw cut_short(file.name, "it has no graph");
    for (const Message& graph : graphs) read_meta_graph(graph, true);
    if (!has_index && has_variables() && graphs.front().find(field::meta_graph::kSaver)) {
      fault(damaged(file.name, "its variables are in " + quote(index) + ", which is missing",
                    "a SavedModel is a folder, and must be downloaded or copied whole."));
    }
  }

  Message parse(const Source& file) const { return {file, collector_.limits()}; }
  void add_file(std::string name) { checkpoint().files.push_back(std::move(name)); }
  void note(std::string code, std::string text) {
    collector_.note(std::move(code), std::move(text));
  }

  bool has_variables() {
    const auto& operators = summary().operators;
    return operators.contains("VarHandleOp") || operators.contains("VariableV2") ||
           operators.contains("Variable");
  }

  Checkpoint finish(std::string_view format) {
    checkpoint().format = format;
    return std::move(checkpoint());
  }

 private:
  void read_companions(const ModelFile& file) {
    for (const std::string name : kCompanions) {
      if (!file.has_neighbour(name)) continue;
      add_file(parent_of(file.name) + name);
      if (name == kKerasMetadata && options().on_finding) {
        scan_keras_metadata(parse(file.neighbour(name)), options());
      }
    }
  }

  std::vector<Body> read_graph(const Message& graph, bool with_constants) {
    std::vector<Body> bodies = read_bodies(graph);
    count_operators(bodies, summary());
    if (with_constants) collect_constants(bodies, collector_);
    const auto version = graph.child(field::graph::kVersions).integer(field::graph::kProducer);
    summary().producer = "TensorFlow";
    if (version != 0) summary().producer += ", graph version " + std::to_string(version);
    return bodies;
  }

  void fault(Error error) { report_fault(checkpoint(), options(), std::move(error)); }
  const OpenOptions& options() const { return collector_.options(); }
  Checkpoint& checkpoint() { return collector_.checkpoint(); }
  Graph& summary() {
    std::optional<Graph>& graph = checkpoint().graph;
    return graph ? *graph : graph.emplace();
  }

  Collector collector_;
};

// A script for Windows leaves names such as "C:\run.index" here. Asking for "C:\run.meta", if it
// is not there, would be taken for a path out of the folder.
bool has_meta_file(const ModelFile& table, const std::string& name) {
  if (table.directory == nullptr || !leaves_its_folder(name)) return table.has_neighbour(name);
  return std::ranges::count(table.directory->list(), parent_of(table.member) + name) > 0;
}

Checkpoint open_checkpoint(const ModelFile& file, const OpenOptions& options) {
  ModelReader reader(file, options);
  const auto beside = is_table(file) ? std::nullopt : table_beside(file);
  if (is_state_file(file)) {
    if (!beside) {
      throw damaged(file.name, "the checkpoint that it names is not beside it",
                    "give the checkpoint's own .index file.");
    }
    reader.note("not_the_latest",
                "the latest checkpoint in this folder is " + quote(*beside) + ".");
  } else if (!beside && is_data_file(file)) {
    throw damaged(file.name, "it holds values, but the .index file that names them is missing",
                  "a checkpoint is several files, and must be downloaded or copied whole.");
  } else if (!beside && !is_table(file) && !file.head.starts_with('\0')) {
    throw misnamed(file, "a TensorFlow checkpoint");
  }
  const ModelFile table = beside ? neighbour_of(file, *beside) : file;
  // The graph is not needed for the weights, so it is read only if it is asked for.
  const std::string meta = meta_file_name(base_name(table.member));
  const bool has_meta = has_meta_file(table, meta);
  if (base_name(file.member) == meta || (options.on_finding && has_meta)) {
    reader.read_meta_graph(reader.parse(table.neighbour(meta)), false);
  }
  reader.read_table(table);
  if (has_meta) reader.add_file(parent_of(table.name) + meta);
  if (is_state_file(file)) reader.add_file(file.name);
  return reader.finish(kCheckpointName);
}

Checkpoint open_graph(const ModelFile& file, const OpenOptions& options) {
  ModelReader reader(file, options);
  if (is_meta_graph(file)) {
    reader.read_meta_graph(reader.parse(file), true);
  } else if (conforms(glimpse(file.head), "ddvdd")) {
    reader.read_bare_graph(reader.parse(file));
  } else {
    throw misnamed(file, "a TensorFlow graph");
  }
  if (reader.has_variables()) {
    reader.note("graph_not_frozen",
                "this graph is not frozen: the values of its variables are in a checkpoint.");
  }
  return reader.finish(kGraphName);
}

Checkpoint open_saved_model(const ModelFile& file, const OpenOptions& options) {
  const auto beside = saved_model_beside(file);
  const bool elsewhere = beside && *beside != base_name(file.member) && !is_saved_model(file);
  const ModelFile model = elsewhere ? neighbour_of(file, *beside) : file;
  ModelReader reader(model, options);
  reader.read_saved_model(model);
  return reader.finish(kSavedModelName);
}

}  // namespace

Format checkpoint_format() {
  return {
      .info = {kCheckpointName, "TensorFlow checkpoint, V2 or V1", {".index"}, true},
      .probe_file =
          [](const ModelFile& file) {
            return is_table(file) || is_state_file(file) || is_data_file(file) ||
                   table_beside(file);
          },
      .read_file = open_checkpoint,
      .shards = {.without_parts = without_parts, .member_for_prefix = table_in},
      .write = {.lay_out = write_bundle, .holds = holds},
      .patch = checkpoint_patch_hooks(),
  };
}

Format graph_format() {
  return {
      .info = {kGraphName, "TensorFlow GraphDef or MetaGraph", {".pb"}},
      .probe_file =
          [](const ModelFile& file) { return starts_with_node(file.head) || is_meta_graph(file); },
      .read_file = open_graph,
      .patch = {.list_copies = copy_model, .finish = fit_protobuf_lengths},
  };
}

Format saved_model_format() {
  return {
      .info = {kSavedModelName, "TensorFlow SavedModel", {".pb"}},
      .probe_file =
          [](const ModelFile& file) {
            if (is_saved_model(file)) return true;
            // Its other files, and a damaged model, are known by their names.
            return saved_model_beside(file) &&
                   (extension_of(file.member) != ".pb" || !glimpse(file.head).empty());
          },
      .read_file = open_saved_model,
      .patch = saved_model_patch_hooks(),
  };
}

}  // namespace anyweights::tensorflow
