// A copy of an existing model: with other weights, or with its own stored otherwise.

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "core/errors.h"
#include "core/text.h"
#include "formats/common/patch.h"
#include "io/file.h"
#include "io/pump.h"
#include "jobs/fitting.h"
#include "jobs/outputs.h"
#include "llm/llm.h"
#include "model/account.h"
#include "model/folder.h"
#include "schemes/search.h"
#include "transform/cast.h"
#include "transform/reshape.h"

namespace anyweights {
namespace {

void check_into_options(const ConvertOptions& options, OutputKind kind) {
  require_options_apply(options, kind);
  if (options.dtype && options.into.match_dtypes) {
    throw misuse(option("dtype") + " and " + option("match-dtypes") + " exclude each other");
  }
  if (options.dtype) require_cast_target(*options.dtype);
  if (options.into.inline_data && !options.into.external_data.empty()) {
    throw misuse(option("inline-data") + " and " + option("external-data") + " exclude each other");
  }
}

const Format& patchable_format_of(const Checkpoint& model, const IntoOptions& into) {
  model.require_weights();
  const Format* format = find_format(model.format);
  if (format == nullptr || format->patch.list_copies == nullptr) {
    throw unsupported(model.path,
                      "is " + model.format + ", which " + option("into") + " does not write",
                      option("into") +
                          " takes ONNX, Keras, TensorFlow, TFLite, Core ML and GGUF. For "
                          "weights alone, convert without it.");
  }
  const Origin::Archive archive = model.origin.archive;
  const bool takes_archive =
      archive == Origin::Archive::none ||
      (archive == Origin::Archive::zip && format->patch.uncompress != nullptr);
  if (model.origin.is_wrapped || !takes_archive) {
    throw unsupported(model.path, "is compressed or in an archive, so it cannot be rewritten",
                      "unpack it first.");
  }
  if (moves_data(into) && !format->patch.moves_data) {
    throw misuse(option("external-data") + " and " + option("inline-data") +
                 " are for ONNX, which " + printable(model.path) + " is not");
  }
  return *format;
}

void uncompress(Patch& patch) {
  const auto is_stored = [](const BytesPtr& member) { return member->location().has_value(); };
  if (patch.model.origin.archive != Origin::Archive::zip ||
      std::ranges::all_of(patch.model.members, is_stored)) {
    return;
  }
  const std::string path = patch.model.files.front();
  const BytesPtr archive = patch.format.patch.uncompress(patch.files.open(path), patch.limits());
  patch.revision.site_of(*archive);  // From here on, the path stands for this copy.
  patch.model = open(archive, path, patch.options.open);
  patch.notes.add("archive_uncompressed",
                  "its members are no longer compressed, as in a file from Keras.");
}

Patch start_patch(const std::string& model_path, const std::string& output,
                  const ConvertOptions& options) {
  Checkpoint model = open(model_path, options.open);
  const Format& format = patchable_format_of(model, options.into);
  Patch patch{format, std::move(model), output, options, FileSystem(options.open.session)};
  format.patch.list_copies(patch);
  uncompress(patch);
  patch.model = spell_out_quantization(std::move(patch.model));
  return patch;
}

// Whether to decode the quantization scheme of `weights` first. Its codes must never be cast to the
// model's floats. With no cast, they are refused anyway, since their dtypes differ.
bool needs_reals(const Checkpoint& weights, const Patch& patch) {
  const bool casts = patch.options.dtype || patch.options.into.match_dtypes;
  if (!casts && !llm::is_hub_model(weights)) return false;
  const auto of_model = schemes::record_of(patch.model);
  if (of_model->refusal || !of_model->stored.empty()) return false;
  return !patch.model.graph || !schemes::record_of(weights)->refusal ||
         std::ranges::any_of(weights.tensors, schemes::is_fp8, &Tensor::dtype);
}

// The new values, under the names and in the layouts that the model has.
Checkpoint prepare_weights(Checkpoint weights, Patch& patch) {
  weights.require_weights();
  if (patch.format.true_shapes == nullptr) weights = with_true_shapes(std::move(weights));
  if (patch.options.dequantize) {
    weights = dequantize(std::move(weights));
  } else if (needs_reals(weights, patch)) {
    weights = schemes::decode(std::move(weights));
  }
  weights = select(std::move(weights), patch.options.selection);
  if (llm::is_llama_cpp_model(patch.model) && llm::is_hub_model(weights) &&
      weights.folder.value_or(ModelFolder()).find(kConfigFile)) {
    const std::string* pre_tokenizer = patch.model.metadata.find(llm::kPreTokenizerKey);
    weights = llm::to_gguf(std::move(weights), pre_tokenizer != nullptr ? *pre_tokenizer : "").text;
    patch.notes.add("names_translated", "the tensors were given the names and layouts of GGUF.");
  }
  if (weights.tensors.empty()) {
    throw misuse(printable(weights.path) + " has no tensors to put into " +
                 printable(patch.model.path));
  }
  return spell_out_quantization(std::move(weights));
}

void require_all_changes_copied(const Patch& patch) {
  if (patch.format.patch.moves_data) return;  // It has gathered them.
  std::vector<std::string> copied;
  copied.reserve(patch.copies.size());
  for (const Patch::Copy& copy : patch.copies) copied.push_back(copy.from);
  const std::vector<std::string> missed = patch.revision.changed_besides(copied);
  if (missed.empty()) return;
  throw unsupported(patch.model.path,
                    "keeps weights in " + quote_some(missed) + ", which would not be copied");
}

// Not even `force` may spoil a model that is not the one being replaced.
void require_model_survives(const Patch& patch, const Output& output) {
  const auto& [from, to] = patch.copies.back();
  if (full_path(from) == full_path(to)) return;
  for (const OutputFile& file : output.files) {
    if (!has_file(patch.model, file.path)) continue;
    throw misuse(printable(file.path) + " is a part of " + printable(patch.model.path) +
                     ", and would be overwritten",
                 "choose another name.");
  }
}

ConvertReport write_patch(Patch& patch) {
  if (patch.format.patch.finish != nullptr) patch.format.patch.finish(patch);
  Output output{.files = std::move(patch.data_files), .named = patch.output};
  for (const auto& [from, to] : patch.copies)
    output.files.push_back({to, patch.revision.file(from).parts()});
  output.files.insert(output.files.end(), patch.pointer_files.begin(), patch.pointer_files.end());
  require_all_changes_copied(patch);
  require_model_survives(patch, output);
  ConvertReport report;
  report.files = write_output(output, patch.options.save).files;
  report.notes = std::move(patch.notes);
  return report;
}

// Whether a tensor is still what its file holds. Most lie in it as they are, and need not be read.
bool is_as_stored(const Tensor& tensor, const Tensor& stored) {
  if (tensor.name != stored.name || tensor.dtype != stored.dtype || tensor.shape != stored.shape)
    return false;
  if (stored.data->absence() != nullptr || tensor.data->absence() != nullptr) {
    return stored.data->absence() != nullptr && tensor.data->absence() != nullptr;
  }
  const auto here = tensor.data->location();
  const auto there = stored.data->location();
  return (here && there && here->file->path() == there->file->path() &&
          here->offset == there->offset) ||
         same_bytes(*tensor.data, *stored.data);
}

}  // namespace

ConvertReport write_into(Checkpoint weights, const std::string& path,
                         const ConvertOptions& options) {
  check_into_options(options, OutputKind::into);
  Patch patch = start_patch(options.into.model, path, options);
  patch.weights = prepare_weights(std::move(weights), patch);
  for (const Note& note : warnings_of(patch.weights)) patch.notes.add(note);
  const Fitting fitting(patch.weights, patch.model, options);
  fitting.apply(patch.revision);

  const std::vector<std::string> kept = fitting.kept();
  const std::size_t all = patch.model.tensors.size();
  patch.keeps_some_weights = !kept.empty();
  patch.notes.add("tensors_replaced",
                  kept.empty()
                      ? fmt::format("replaced all of the model's {}.", counted(all, "tensor"))
                      : fmt::format("replaced {} of {}, and kept {}.", grouped(all - kept.size()),
                                    counted(all, "tensor"), quote_some(kept)));
  ConvertReport report = write_patch(patch);
  report.tensors = fitting.tensors();
  fitting.count_into(report);
  return report;
}

bool asks_for_other_storage(const Checkpoint& model, const std::string& path,
                            const ConvertOptions& options) {
  const Format* format = find_format(model.format);
  if (format == nullptr || !format->patch.moves_data || model.origin.kind == Origin::Kind::memory) {
    return false;
  }
  if (moves_data(options.into)) return true;
  if (!options.save.format.empty()) return options.save.format == format->info.name;
  return std::ranges::count(format->info.extensions, extension_of(path)) > 0;
}

ConvertReport write_with_other_storage(const Checkpoint& model, const std::string& path,
                                       const ConvertOptions& options) {
  check_into_options(options, OutputKind::other_storage);
  Patch patch = start_patch(model.path, path, options);
  if (!std::ranges::equal(spell_out_quantization(model).tensors, patch.model.tensors,
                          is_as_stored)) {
    throw misuse("the tensors are no longer those of " + printable(model.path),
                 "to put them into its graph, name it with " + option("into") + ".");
  }
  ConvertReport report = write_patch(patch);
  const auto as_text = [](const Metadata::Entry& entry) { return std::tie(entry.key, entry.text); };
  if (!std::ranges::equal(model.metadata.entries, patch.model.metadata.entries, {}, as_text,
                          as_text)) {
    report.notes.add_loss("metadata_left_out",
                          "the copy has the file's own metadata, and not the changed one.");
  }
  report.tensors = patch.model.tensors;
  return report;
}

}  // namespace anyweights
