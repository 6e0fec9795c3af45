#include "formats/tflite/tflite.h"

#include <fmt/format.h>

#include <algorithm>

#include "codecs/zip.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/collector.h"
#include "formats/common/non_models.h"
#include "formats/common/patch.h"
#include "formats/tflite/constants.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/schema.h"

namespace anyweights::tflite {
namespace {

constexpr std::string_view kFormatName = "tflite";
constexpr std::string_view kIdentifier = "TFL3";
constexpr std::size_t kIdentifierAt = 4;

bool is_tflite(const ModelFile& file) {
  return file.head.size() > kIdentifierAt &&
         file.head.compare(kIdentifierAt, kIdentifier.size(), kIdentifier) == 0;
}

class ModelReader {
 public:
  ModelReader(const Source& source, const OpenOptions& options)
      : source_(source),
        options_(options),
        model_(Table::root(source, options.limits)),
        constants_(source, model_, options.limits) {}

  Checkpoint read() {
    result_.format = kFormatName;
    graph_.producer = model_.text(slot::model::kDescription);
    for (const Table& code : model_.tables(slot::model::kCodes)) {
      operators_.push_back(read_operator(code, options_));
    }
    uses_.resize(operators_.size());
    read_metadata();
    drop_repeated_keys(result_.metadata);
    const std::vector<Table> subgraphs = model_.tables(slot::model::kSubgraphs);
    if (subgraphs.empty()) throw damaged(source_.name, "it has no subgraph");
    for (std::size_t i = 0; i < subgraphs.size(); ++i) read_subgraph(subgraphs[i], i);
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      if (uses_[i] > 0) graph_.operators[operators_[i]] += uses_[i];
    }
    if (subgraphs.size() > 1) result_.layout = counted(subgraphs.size(), "subgraph");
    read_appended_files();
    add_notes();
    result_.graph = std::move(graph_);
    return std::move(result_);
  }

 private:
  void read_metadata() {
    constexpr std::uint64_t kLongestText = 4096;
    for (const Table& entry : model_.tables(slot::model::kMetadata)) {
      const std::string name = as_utf8(entry.text(slot::metadata::kName));
      const BytesPtr content =
          constants_.buffer(entry.number<std::uint32_t>(slot::metadata::kBuffer));
      if (const Error* absence = content->absence()) {
        report_fault(result_, options_, *absence);
        continue;
      }
      std::string text = read_string(*content, 0, kLongestText);
      text.erase(text.find_last_not_of('\0') + 1);
      if (content->size() <= kLongestText && printable(text) == text) {
        result_.metadata.entries.push_back({name, text});
      } else {
        result_.extras.push_back(name);
      }
      if (name == "COMPRESSION_METADATA") {
        constants_.expect_compression(
            unsupported(source_.name,
                        "uses the compression of TFLite Micro, which this version does not read"));
      }
    }
  }

  void read_subgraph(const Table& subgraph, std::size_t number) {
    const std::vector<Table> tensors = subgraph.tables(slot::subgraph::kTensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!constants_.has_values(tensors[i])) continue;
      std::string name = as_utf8(tensors[i].text(slot::tensor::kName));
      name = distinct_.claim(name.empty() ? fmt::format("subgraph{}/tensor{}", number, i) : name);
      if (Constants::is_numeric(tensors[i])) {
        result_.tensors.push_back(constants_.read(tensors[i], tensors));
        result_.tensors.back().name = std::move(name);
        check_tensor_limit(source_.name, result_.tensors.size(), options_.limits);
      } else {
        result_.extras.push_back(std::move(name));
      }
    }
    for (const Table& operation : subgraph.tables(slot::subgraph::kOperators)) {
      const auto code = operation.number<std::uint32_t>(slot::operation::kCode);
      if (code >= uses_.size()) throw damaged(source_.name, "an operator has no code");
      ++uses_[code];
    }
    if (number > 0) return;
    graph_.inputs = ports(subgraph.integers(slot::subgraph::kInputs), tensors);
    graph_.outputs = ports(subgraph.integers(slot::subgraph::kOutputs), tensors);
  }

  std::vector<Graph::Port> ports(std::span<const std::int32_t> indices,
                                 std::span<const Table> tensors) const {
    std::vector<Graph::Port> found;
    for (const std::int32_t index : indices) {
      if (index < 0) continue;  // An optional one.
      if (index >= std::ssize(tensors))
        throw damaged(source_.name, "an input or output is missing");
      found.push_back({tensors[index].text(slot::tensor::kName), type_text(tensors[index])});
    }
    return found;
  }

  // Labels and vocabularies are appended as a zip archive, which has no comment.
  void read_appended_files() {
    constexpr std::uint64_t kEndRecordBytes = 22;
    const std::uint64_t size = source_.bytes->size();
    if (size < kEndRecordBytes ||
        !looks_like_zip(read_string(*source_.bytes, size - kEndRecordBytes, 4))) {
      return;
    }
    try {
      for (const auto& [name, bytes] : read_zip(source_, options_.limits)) {
        result_.extras.push_back(as_utf8(name));
        result_.members.push_back(bytes);
      }
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      result_.notes.add("files_passed_over",
                        fmt::format("passed over its appended files: {}", error.what()));
    }
  }

  void add_notes() {
    if (constants_.has_widened()) {
      result_.notes.add("narrow_integers_widened",
                        "its 2-bit and 4-bit integers are read as one byte each.");
    }
    if (graph_.operators.contains("edgetpu-custom-op")) {
      result_.notes.add(
          "weights_unreadable",
          "the weights that were compiled for the Edge TPU cannot be read; open the model that it "
          "was compiled from.");
    }
  }

  const Source& source_;
  const OpenOptions& options_;
  Table model_;
  Constants constants_;
  std::vector<std::string> operators_;
  std::vector<std::uint64_t> uses_;  // Of each of `operators_`.
  DistinctNames distinct_;
  Graph graph_;
  Checkpoint result_;
};

Checkpoint open_model(const ModelFile& file, const OpenOptions& options) {
  if (!is_tflite(file)) {
    throw misnamed(file, "a TFLite model");
  }
  return ModelReader(file, options).read();
}

}  // namespace

Format format() {
  return {
      .info = {kFormatName, "TensorFlow Lite and LiteRT", {".tflite", ".lite"}},
      .probe_file = is_tflite,
      .read_file = open_model,
      .patch = {.list_copies = copy_model},
  };
}

}  // namespace anyweights::tflite
