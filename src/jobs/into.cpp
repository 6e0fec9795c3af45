// The new model is the old one with ranges replaced: first the weights, and then the lengths and
// checksums that cover them. Nothing else is parsed on the way out, so nothing else can be lost.

#include "jobs/into.h"

#include <fmt/core.h>

#include <algorithm>

#include "codecs/hdf5/rewriting.h"
#include "codecs/protobuf_editing.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/graph_hints.h"
#include "formats/keras/archive.h"
#include "formats/onnx/storage.h"
#include "formats/tensorflow/resealing.h"
#include "io/directory.h"
#include "io/remote.h"
#include "jobs/copies.h"
#include "jobs/fitting.h"
#include "llm/llm.h"
#include "transform/cast.h"

namespace anyweights {
namespace {

constexpr std::string_view kFormats =
    "onnx keras hdf5 tf-checkpoint saved-model tf-graph tflite coreml gguf";

bool moves_onnx_data(const IntoOptions& into) {
  return into.inline_data || !into.external_data.empty();
}

void check_options(const ConvertOptions& options, bool has_weights) {
  const auto refuse = [](bool given, std::string_view flag, std::string hint = {}) {
    if (given)
      throw misuse(fmt::format("{} cannot be used here: the output is a copy of a model, "
                               "with its layout and its types",
                               flag),
                   std::move(hint));
  };
  const auto& [model, match_dtypes, external_data, inline_data] = options.into;
  const GgufOptions& gguf = options.gguf;
  const Selection& selection = options.selection;
  refuse(!gguf.quantize.empty() || gguf.pure || !gguf.tensor_types.empty() ||
             !gguf.imatrix.empty() || !gguf.pre_tokenizer.empty(),
         "a GGUF option", option("match-dtypes") + " quantizes each tensor as the model has it.");
  refuse(options.save.max_shard_size != 0, option("max-shard-size"));
  refuse(options.save.checksum, option("checksum"));
  refuse(options.salvage, option("salvage"));
  refuse(options.skip_unsupported, option("skip-unsupported"),
         option("exclude") + " leaves a tensor out.");
  refuse(has_weights && !options.save.format.empty(), option("to"));
  refuse(!has_weights && (options.dtype || options.dequantize), "a cast");
  refuse(!has_weights && (!selection.root.empty() || !selection.select.empty() ||
                          !selection.exclude.empty() || !selection.rename.empty()),
         "a selection");
  if (options.dtype && match_dtypes)
    throw misuse(option("dtype") + " and " + option("match-dtypes") + " exclude each other");
  if (options.dtype) require_cast_target(*options.dtype);
  if (inline_data && !external_data.empty()) {
    throw misuse(option("inline-data") + " and " + option("external-data") + " exclude each other");
  }
}

bool has_file(const Checkpoint& model, const std::string& path) {
  return std::ranges::count(model.files, full_path(path), full_path) > 0;
}

class Rewrite {
 public:
  Rewrite(Checkpoint model, const std::string& output, ConvertOptions options)
      : options_(std::move(options)), model_(std::move(model)) {
    require_rewritable();
    copies_ = plan_copies(model_, output);
    uncompress_archive();
    model_ = spell_out_quantization(std::move(model_));
  }

  ConvertReport with_weights(const std::string& input) {
    weights_ = read_weights(input);
    const Fitting fitting(weights_, model_, options_);
    fitting.apply(revision_);
    report_.tensors = fitting.tensors();
    note_count(fitting.kept());
    write();
    report_.overflows = fitting.overflows();
    return std::move(report_);
  }

  ConvertReport as_it_is() {
    report_.tensors = model_.tensors;
    write();
    return std::move(report_);
  }

 private:
  const Limits& limits() const { return options_.open.limits; }
  bool is_keras_archive() const { return model_.format == "keras" && model_.layout == "zip"; }

  void require_rewritable() const {
    model_.require_weights();
    if (!has_word(kFormats, model_.format)) {
      throw unsupported(model_.path,
                        "is " + model_.format + ", which " + option("into") + " does not write",
                        option("into") +
                            " takes ONNX, Keras, TensorFlow, TFLite, Core ML and GGUF. For weights "
                            "alone, convert without it.");
    }
    const bool is_wrapped = has_word(model_.layout, "zip") || has_word(model_.layout, "tar") ||
                            model_.layout.starts_with("in ") ||
                            model_.layout.find(", in ") != std::string::npos;
    if (is_wrapped && !is_keras_archive()) {
      throw unsupported(model_.path, "is compressed or in an archive, so it cannot be rewritten",
                        "unpack it first.");
    }
    if (model_.format != "onnx" && moves_onnx_data(options_.into)) {
      throw misuse(option("external-data") + " and " + option("inline-data") +
                   " are for ONNX, which " + printable(model_.path) + " is not");
    }
  }

  void uncompress_archive() {
    const auto is_stored = [](const BytesPtr& member) { return member->location().has_value(); };
    if (!is_keras_archive() || std::ranges::all_of(model_.members, is_stored)) return;
    const std::string path = model_.files.front();
    const BytesPtr archive = keras::uncompressed_archive(path, limits());
    revision_.site_of(*archive);  // From here on, the path stands for this copy.
    model_ = open(archive, path, options_.open);
    report_.notes.add("archive_uncompressed",
                      "its members are no longer compressed, as in a file from Keras.");
  }

  Checkpoint read_weights(const std::string& given) {
    Checkpoint weights = open(given, options_.open);
    const std::string input = weights.path;
    weights.require_weights();
    weights = select(std::move(weights), options_.selection);
    if (options_.dequantize) weights = dequantize(std::move(weights));
    if (llm::is_llama_cpp_model(model_) && weights.format != "gguf" && is_folder(input) &&
        Folder(input).contains("config.json")) {
      const std::string* splitter = model_.metadata.find("tokenizer.ggml.pre");
      weights = llm::to_gguf(std::move(weights), input, splitter ? *splitter : "", limits());
      report_.notes.add("names_translated",
                        "the tensors were given the names and layouts of GGUF.");
    }
    if (weights.tensors.empty()) {
      throw misuse(printable(input) + " has no tensors to put into " + printable(model_.path));
    }
    return spell_out_quantization(std::move(weights));
  }

  void note_count(const std::vector<std::string>& kept) {
    keeps_weights_ = !kept.empty();
    const std::string all = counted(model_.tensors.size(), "tensor");
    report_.notes.add("tensors_replaced",
                      kept.empty()
                          ? fmt::format("replaced all of the model's {}.", all)
                          : fmt::format("replaced {} of {}, and kept {}.",
                                        grouped(report_.tensors.size()), all, quote_some(kept)));
  }

  // The name of the file of external data, which lies beside the output.
  void resolve_external_data(const std::string& output) {
    std::string& name = options_.into.external_data;
    if (name.empty()) return;
    const std::string beside = full_path(parent_of(output) + base_name(name));
    if ((name != base_name(name) && full_path(name) != beside) || is_folder(beside) ||
        beside == full_path(output)) {
      throw misuse(option("external-data") + " takes the name of another file beside " +
                   printable(output) + ", and not " + quote(name));
    }
    name = base_name(name);
  }

  void arrange_onnx(Output& output) {
    const auto& [from, to] = copies_.files.back();
    resolve_external_data(to);
    const std::string& name = options_.into.external_data;
    const bool points_only = !name.empty() && weights_.format == "safetensors" &&
                             has_file(weights_, parent_of(to) + name);
    onnx::Storage storage = onnx::arrange_storage({from, to, points_only}, options_, revision_);
    if (storage.data) output.files.push_back(std::move(*storage.data));
    report_.notes.append(storage.notes);
  }

  void reseal_tensorflow() {
    tables_ = tables_of(model_);
    for (const std::string& table : tables_) tensorflow::reseal(table, limits(), revision_);
    const auto is_fingerprint = [](auto& file) { return base_name(file) == "fingerprint.pb"; };
    if (std::ranges::any_of(model_.files, is_fingerprint)) {
      report_.notes.add(
          "stale_fingerprint",
          "fingerprint.pb still describes the old model. Remove it if a server tells models apart "
          "by it.");
    }
  }

  // What remains to be done for a file once its weights are in place.
  void finish(Splices& file, const Copy& copy) {
    if (!file.touches(file.whole())) return;
    if (is_keras_archive()) {
      keras::reseal_archive(file, copy.from, keeps_weights_, limits());
    } else if (has_word("keras hdf5", model_.format)) {
      if (hdf5::move_new_chunks(file, copy.from, limits()) == 0) return;
      report_.notes.add("chunks_uncompressed",
                        printable(copy.to) +
                            " has grown: the new chunks of its compressed datasets are stored "
                            "with no filter. h5repack compresses them again.");
    } else if (has_word("tf-graph saved-model coreml", model_.format) &&
               file.resizes(file.whole()) && std::ranges::count(tables_, copy.from) == 0) {
      protobuf::fit_lengths(file, protobuf::Message({copy.from, file.source()}, limits()));
      if (file.bytes(file.whole())->size() <= protobuf::kLargestMessage) return;
      throw unsupported(copy.to, "would pass 2 GiB, which no protobuf library reads");
    }
  }

  // Not even --force may spoil a model that is not the one being replaced.
  void require_model_survives(const Output& output) const {
    const auto& [from, to] = copies_.files.back();
    if (full_path(from) == full_path(to)) return;
    for (const OutputFile& file : output.files) {
      if (!has_file(model_, file.path)) continue;
      throw misuse(printable(file.path) + " is a part of " + printable(model_.path) +
                       ", and would be overwritten",
                   "choose another name.");
    }
  }

  // ONNX has gathered its external data by now.
  void require_all_changes_copied() const {
    std::vector<std::string> copied;
    copied.reserve(copies_.files.size());
    for (const Copy& copy : copies_.files) copied.push_back(copy.from);
    const std::vector<std::string> missed = revision_.changed_besides(copied);
    if (missed.empty() || model_.format == "onnx") return;
    throw unsupported(model_.path,
                      "keeps weights in " + quote_some(missed) + ", which would not be copied");
  }

  void write() {
    Output output;
    if (model_.format == "onnx") arrange_onnx(output);
    if (has_word("tf-checkpoint saved-model", model_.format)) reseal_tensorflow();
    for (const Copy& copy : copies_.files) {
      Splices& file = revision_.file(copy.from);
      finish(file, copy);
      output.files.push_back({copy.to, file.parts()});
    }
    output.files.insert(output.files.end(), copies_.pointers.begin(), copies_.pointers.end());
    require_all_changes_copied();
    require_model_survives(output);
    report_.files = write_output(output, options_.save);
  }

  ConvertOptions options_;
  Checkpoint model_;
  Checkpoint weights_;
  Copies copies_;
  std::vector<std::string> tables_;  // Of a TensorFlow model.
  Revision revision_;
  ConvertReport report_;
  bool keeps_weights_ = true;
};

}  // namespace

std::optional<ConvertReport> convert_into(const std::string& input, const std::string& output,
                                          const ConvertOptions& options) {
  const IntoOptions& into = options.into;
  if (!into.model.empty()) {
    check_options(options, true);
    return Rewrite(open(into.model, options.open), output, options).with_weights(input);
  }
  if (into.match_dtypes) throw misuse(option("match-dtypes") + " needs " + option("into"));

  const std::string& format = options.save.format;
  if (moves_onnx_data(into) || (format.empty() ? extension_of(output) : "." + format) == ".onnx") {
    if (Checkpoint model = open(input, options.open); model.format == "onnx") {
      check_options(options, false);
      return Rewrite(std::move(model), output, options).as_it_is();
    }
  }
  if (auto route = needs_a_graph(output, format, without_secrets(input))) throw Error(*route);
  if (moves_onnx_data(into))
    throw misuse(option("external-data") + " and " + option("inline-data") +
                 " are for ONNX output");
  return std::nullopt;
}

}  // namespace anyweights
