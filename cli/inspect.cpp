#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "adapter.h"
#include "anyweights/text.h"
#include "commands.h"
#include "listing.h"
#include "progress.h"
#include "schemes.h"
#include "statistics.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

// Tied tensors count once.
struct Totals {
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;
  std::uint64_t tied = 0;
  std::uint64_t optimizer_parameters = 0;
  std::uint64_t optimizer_bytes = 0;
  std::vector<std::pair<DType, std::uint64_t>> bytes_by_dtype;  // The largest first.

  Totals(std::span<const Tensor> tensors, const SchemeSummary& schemes) {
    const std::vector<std::size_t> ties = find_ties(tensors);
    std::map<DType, std::uint64_t> by_dtype;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (ties[i] != i) {
        ++tied;
        continue;
      }
      parameters += schemes.parameters_of(tensors[i]);
      bytes += tensors[i].data->size();
      by_dtype[tensors[i].dtype] += tensors[i].data->size();
      if (!is_optimizer_state(tensors[i].name)) continue;
      optimizer_parameters += element_count(tensors[i].shape).value_or(0);
      optimizer_bytes += tensors[i].data->size();
    }
    bytes_by_dtype.assign(by_dtype.begin(), by_dtype.end());
    std::ranges::stable_sort(bytes_by_dtype, std::greater{},
                             [](const auto& entry) { return entry.second; });
  }
};

void print_field(std::string_view label, std::string_view text) {
  print_line(paint(Colour::dim, fmt::format("{:<12}", label)) + std::string(text));
}

void print_metadata(const Metadata& metadata, bool all) {
  constexpr std::size_t kMostEntries = 32;
  constexpr std::size_t kLongestText = 72;
  const std::size_t shown =
      all ? metadata.entries.size() : std::min(metadata.entries.size(), kMostEntries);
  for (std::size_t i = 0; i < shown; ++i) {
    const auto& [key, text, typed] = metadata.entries[i];
    const std::string_view start = beginning_of(text, all ? text.size() : kLongestText);
    print_field(i == 0 ? "metadata" : "", printable(fmt::format("{} = {}", key, start)) +
                                              (start.size() < text.size() ? "..." : ""));
  }
  if (shown < metadata.entries.size()) {
    print_field("", fmt::format("and {} more (see --all)", metadata.entries.size() - shown));
  }
}

void print_ports(std::string_view label, std::span<const Graph::Port> ports, bool all) {
  constexpr std::size_t kMostPorts = 6;
  const std::size_t shown = all ? ports.size() : std::min(ports.size(), kMostPorts);
  for (const auto& [name, type] : ports.first(shown)) {
    print_field(std::exchange(label, ""),
                printable(type.empty() ? name : fmt::format("{}: {}", name, type)));
  }
  if (shown < ports.size()) {
    print_field("", fmt::format("and {} more (see --all)", ports.size() - shown));
  }
}

void print_graph(const Graph& graph, bool all) {
  constexpr std::size_t kMostOperators = 8;
  if (!graph.producer.empty()) print_field("producer", printable(graph.producer));
  print_ports("inputs", graph.inputs, all);
  print_ports("outputs", graph.outputs, all);
  std::vector<std::pair<std::string, std::uint64_t>> uses(graph.operators.begin(),
                                                          graph.operators.end());
  std::ranges::stable_sort(uses, std::greater{}, [](const auto& use) { return use.second; });
  std::uint64_t total = 0;
  std::string text;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    total += uses[i].second;
    if (!all && i == kMostOperators) text += ", ...";
    if (!all && i >= kMostOperators) continue;
    text += fmt::format("{} {} {}", i == 0 ? ":" : ",", grouped(uses[i].second),
                        printable(uses[i].first));
  }
  if (total > 0) print_field("operators", grouped(total) + text);
}

void write_graph(JsonWriter& json, const Graph& graph) {
  json.key("graph").begin_object().key("producer").text(graph.producer);
  for (const auto& [key, ports] :
       {std::pair("inputs", &graph.inputs), {"outputs", &graph.outputs}}) {
    json.key(key).begin_array();
    for (const auto& [name, type] : *ports) {
      json.begin_object().key("name").text(name).key("type").text(type).end_object();
    }
    json.end_array();
  }
  json.key("operators").begin_object();
  for (const auto& [name, count] : graph.operators) json.key(name).integer(count);
  json.end_object().end_object();
}

// Axes, shapes and the like, of which a graph may have thousands.
bool is_plumbing(const Tensor& tensor) {
  constexpr std::uint64_t kMostElements = 16;
  const DType dtype = tensor.dtype;
  return (dtype == DType::I32 || dtype == DType::I64 || dtype == DType::BOOL) &&
         element_count(tensor.shape) <= kMostElements;
}

void print_overview(const Checkpoint& checkpoint) {
  constexpr std::ptrdiff_t kFew = 4;
  if (!checkpoint.graph || std::ranges::count_if(checkpoint.tensors, is_plumbing) <= kFew) {
    print_folded(checkpoint.tensors);
    return;
  }
  std::vector<Tensor> weights = checkpoint.tensors;
  const std::size_t hidden = std::erase_if(weights, is_plumbing);
  print_folded(weights);
  print_line(fmt::format("and {} small integer constants (see --all)", grouped(hidden)));
}

Architecture architecture_in(const Checkpoint& model) {
  return model.folder ? architecture_of(*model.folder, model.origin.limits) : Architecture();
}

void print_share(std::string_view label, std::uint64_t parameters, std::uint64_t bytes) {
  print_field(label, fmt::format("{} values, {}", human_count(parameters), human_bytes(bytes)));
}

void print_parts(const Checkpoint& model, const SchemeSummary& schemes) {
  std::string_view label = "parts";
  for (const ModelPart& part : model.parts) {
    if (part.folder.empty()) continue;
    std::vector<Tensor> own = model.tensors;
    std::erase_if(own, [&](const Tensor& tensor) { return !tensor.name.starts_with(part.folder); });
    const Totals totals(own, schemes);
    print_field(std::exchange(label, ""),
                fmt::format("{}: {} values, {}", printable(part.folder),
                            human_count(totals.parameters), human_bytes(totals.bytes)));
  }
}

void write_account(JsonWriter& json, const Checkpoint& model) {
  json.key("parts").begin_array();
  for (const ModelPart& part : model.parts) json.text(part.folder);
  json.end_array().key("passed_over").texts(model.passed_over).key("unread").begin_array();
  for (const auto& [name, data, kind] : model.unread) {
    if (kind != UnreadBytes::Kind::in_model) continue;
    json.begin_object().key("name").text(name).key("bytes").integer(data->size()).end_object();
  }
  json.end_array();
}

void print_summary(const Checkpoint& checkpoint, const SchemeSummary& schemes, bool all) {
  const Totals totals(checkpoint.tensors, schemes);
  print_line(paint(Colour::bold, printable(checkpoint.path)));
  print_field("format",
              checkpoint.format +
                  (checkpoint.layout.empty() ? "" : " (" + printable(checkpoint.layout) + ")"));
  const auto [architecture, context_length] = architecture_in(checkpoint);
  if (!architecture.empty()) print_field("model", printable(architecture));
  if (context_length > 0) print_field("context", counted(context_length, "token"));
  print_field("parameters",
              fmt::format("{}{} in {}{}", human_count(totals.parameters),
                          totals.parameters < 1000 ? "" : " (" + grouped(totals.parameters) + ")",
                          counted(checkpoint.tensors.size(), "tensor"),
                          totals.tied > 0 ? ", " + grouped(totals.tied) + " of them tied" : ""));
  std::string by_dtype;
  for (const auto& [dtype, bytes] : totals.bytes_by_dtype) {
    by_dtype +=
        fmt::format("{} {} {}", by_dtype.empty() ? ":" : ",", info(dtype).name, human_bytes(bytes));
  }
  print_field("size", human_bytes(totals.bytes) + by_dtype);
  if (totals.optimizer_bytes > 0) {
    print_share("weights", totals.parameters - totals.optimizer_parameters,
                totals.bytes - totals.optimizer_bytes);
    print_share("optimizer", totals.optimizer_parameters, totals.optimizer_bytes);
  }
  std::string_view label = "quantized";
  for (const std::string& line : schemes.lines()) print_field(std::exchange(label, ""), line);
  if (const auto adapter = describe_adapter(checkpoint)) {
    for (const auto& [field, text] : lines_of(*adapter)) print_field(field, text);
  }
  print_parts(checkpoint, schemes);
  if (checkpoint.graph) print_graph(*checkpoint.graph, all);
  print_metadata(checkpoint.metadata, all);
  for (const Attachment& attachment : checkpoint.attachments) {
    print_field("contains",
                fmt::format("{} ({}, {})", printable(attachment.description),
                            attachment.extensions.front(), human_bytes(attachment.data->size())));
  }
  if (!checkpoint.extras.empty()) print_field("also holds", quote_some(checkpoint.extras, 5));
}

void print_as_json(const Checkpoint& checkpoint, const SchemeSummary& schemes,
                   std::span<const std::string> hashes, const std::optional<std::string>& digest,
                   AllStatistics values) {
  const Totals totals(checkpoint.tensors, schemes);
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object();
  json.key("path").text(checkpoint.path);
  json.key("format").text(checkpoint.format);
  json.key("layout").text(checkpoint.layout);
  json.key("files").texts(checkpoint.files);
  json.key("parameters").integer(totals.parameters);
  json.key("bytes").integer(totals.bytes);
  json.key("optimizer_parameters").integer(totals.optimizer_parameters);
  json.key("optimizer_bytes").integer(totals.optimizer_bytes);
  const auto [architecture, context_length] = architecture_in(checkpoint);
  if (!architecture.empty()) json.key("architecture").text(architecture);
  if (context_length > 0) json.key("context_length").integer(context_length);
  schemes.write(json);
  if (const auto adapter = describe_adapter(checkpoint)) write_adapter(json, *adapter);
  if (digest) digest->empty() ? json.key("digest").null() : json.key("digest").text(*digest);
  json.key("metadata").begin_object();
  for (const auto& [key, text, typed] : checkpoint.metadata.entries) {
    typed ? json.key(key).typed(*typed) : json.key(key).text(text);
  }
  json.end_object();
  if (checkpoint.graph) write_graph(json, *checkpoint.graph);
  json.key("attachments").begin_array();
  for (const auto& [description, extensions, data] : checkpoint.attachments) {
    json.begin_object().key("description").text(description).key("extensions").texts(extensions);
    json.key("bytes").integer(data->size()).end_object();
  }
  json.end_array();
  if (checkpoint.sealed) json.key("sealed").text(checkpoint.sealed->what());
  write_tensors(json, checkpoint.tensors, hashes, values);
  json.key("extras").texts(checkpoint.extras);
  write_account(json, checkpoint);
  json.key("weights_root");
  checkpoint.weights_root ? json.text(*checkpoint.weights_root) : json.null();
  write_notes(json, checkpoint.notes);
  print_json(json.end_object());
}

void warn_of_unreadable(std::span<const Tensor> tensors) {
  constexpr int kMostWarnings = 5;
  int warnings = 0;
  for (const Tensor& tensor : tensors) {
    const Error* absence = tensor.data->absence();
    if (absence == nullptr || ++warnings > kMostWarnings) continue;
    say(Voice::warning, fmt::format("tensor {}: {}", quote(tensor.name), absence->what()));
  }
}

}  // namespace

int run(const Inspect& command, const Common& common) {
  const std::optional<ReportFile> page = command.page.claim();
  Checkpoint whole = open(command.path, common.opening());
  const SchemeSummary schemes = command.dequantize ? SchemeSummary() : SchemeSummary(whole);
  const Checkpoint checkpoint =
      plain_tensors(std::move(whole), common.options.selection, command.dequantize);
  std::vector<std::optional<Statistics>> values;
  if (command.stats || (page && !command.no_stats)) {
    values = with_progress("reading", common.threads(), [&](const Execution& execution) {
      return statistics(checkpoint.tensors, execution);
    });
  }
  if (page) {
    with_progress("scanning", common.threads(), [&](const Execution& execution) {
      page->write(command.path, checkpoint, values, common.limits(), execution);
    });
  }
  if (is_stdout(command.page.path.value_or(""))) return kFine;

  std::vector<std::string> hashes;
  std::optional<std::string> digest;
  if (command.hash) {
    hashes = with_progress("hashing", common.threads(), [&](const Execution& execution) {
      return sha256(checkpoint.tensors, execution);
    });
    digest = checkpoint.sealed ? "" : model_digest(checkpoint.tensors, hashes);
  }
  if (common.json) {
    print_as_json(checkpoint, schemes, hashes, digest, command.stats ? values : AllStatistics());
    return kFine;
  }
  print_summary(checkpoint, schemes, command.all);
  if (digest)
    print_field("digest", digest->empty() ? "none: not every value can be read" : *digest);
  if (!checkpoint.tensors.empty() && (command.hash || !command.stats)) {
    print_line();
    command.all || command.hash ? print_each(checkpoint.tensors, hashes)
                                : print_overview(checkpoint);
  }
  if (!checkpoint.tensors.empty() && command.stats) {
    print_line();
    print_statistics(checkpoint.tensors, values);
  }
  warn_of_unreadable(checkpoint.tensors);
  say_notes(checkpoint.notes);
  if (checkpoint.sealed) say(Voice::note, checkpoint.sealed->what());
  hint_at_root(checkpoint.weights_root);
  return kFine;
}

}  // namespace anyweights::cli
