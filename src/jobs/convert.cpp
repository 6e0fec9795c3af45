// The ways to write a model. All of them are `write`.

#include "anyweights/convert.h"

#include <ctime>

#include "anyweights/merge.h"
#include "core/errors.h"
#include "formats/format.h"
#include "io/file_system.h"
#include "io/output_path.h"
#include "jobs/outputs.h"
#include "transform/adapters/adapter.h"
#include "transform/cast.h"
#include "transform/scheme_plan.h"

namespace anyweights {
namespace {

ConvertReport write_by_kind(Checkpoint model, const std::string& path, ConvertOptions options,
                            TeamSync* team) {
  require_writable_place(path);
  model = apply_adapters_under(std::move(model), options.selection, options.lora, options.open,
                               working_dtype(options));
  const IntoOptions& into = options.into;
  if (team != nullptr && (!into.model.empty() || into.match_dtypes || moves_data(into))) {
    throw misuse("a team cannot write into an existing model", "do that in one process.");
  }
  if (team == nullptr) {
    if (!into.model.empty()) return write_into(std::move(model), path, options);
    if (into.match_dtypes) throw misuse(option("match-dtypes") + " needs " + option("into"));
    if (asks_for_attachment(model, path, options)) return write_attachments(model, path, options);
    if (asks_for_other_storage(model, path, options)) {
      return write_with_other_storage(model, path, options);
    }
  }
  const std::string input = model.path.empty() ? "weights.safetensors" : model.path;
  if (auto refusal = needs_a_graph(path, options.save.format, input)) throw Error(*refusal);
  if (moves_data(into)) {
    throw misuse(option("external-data") + " and " + option("inline-data") +
                 " are for ONNX output");
  }
  return write_weights(std::move(model), path, options, team);
}

void add_files_of(const Checkpoint& model, std::vector<std::string>& paths) {
  paths.insert(paths.end(), model.files.begin(), model.files.end());
  if (const Folder* folder = model.folder ? model.folder->source() : nullptr) {
    for (const std::string& name : folder->list()) {
      if (name.ends_with("config.json")) paths.push_back(join_path(folder->name(), name));
    }
  }
}

}  // namespace

std::optional<DType> working_dtype(const ConvertOptions& options) {
  const bool is_mix = options.gguf.quantizes() && !asks_for_scheme(options);
  return is_mix ? DType::F32 : options.dtype;
}

std::string resume_key_for(std::span<const Checkpoint> models, std::vector<Lora> adapters,
                           const ConvertOptions& options, std::timespec opened) {
  const FileSystem files(models.front().origin.session);
  std::vector<std::string> paths;
  for (const Checkpoint& model : models) {
    if (model.files.empty()) return {};
    add_files_of(model, paths);
  }
  adapters.insert(adapters.end(), options.lora.begin(), options.lora.end());
  for (const Lora& lora : adapters) {
    const Checkpoint adapter = adapters::open_adapter(
        lora.path, {.limits = options.open.limits, .session = files.session()});
    // Its config may lie beside it.
    if (!adapter.folder) return {};
    add_files_of(adapter, paths);
  }
  if (!options.base.empty()) return {};
  if (!options.gguf.imatrix.empty()) paths.push_back(files.resolve(options.gguf.imatrix));
  std::vector<std::string> versions;
  for (const std::string& path : paths) {
    std::optional<std::string> version = files.version_of(path, opened);
    if (!version) return {};
    versions.push_back(std::move(*version));
  }
  return pack(versions);
}

ConvertReport write(Checkpoint model, const std::string& path, const ConvertOptions& options) {
  // Further inputs must be of the same commit as the model.
  const FileSystem files(options.open.session ? options.open.session : model.origin.session);
  ConvertOptions own = options;
  own.open.session = files.session();
  own.open.variant.clear();

  ConvertReport report;
  if (options.save.team) {
    TeamSync team(*options.save.team);
    team.step([&] {
      report = write_by_kind(std::move(model), path, own, &team);
      return std::string();
    });
  } else {
    report = write_by_kind(std::move(model), path, own, nullptr);
  }
  note_underflows(report);
  files.take_warnings(report.notes);
  if (options.save.on_note) {
    for (const Note& note : report.notes.all()) options.save.on_note(note);
  }
  return report;
}

ConvertReport convert(const std::string& input, const std::string& output,
                      const ConvertOptions& options) {
  ConvertOptions own = options;
  Checkpoint model;
  share_any_failure(options.save.team, [&] {
    require_writable_place(output);
    std::timespec now{};
    std::timespec_get(&now, TIME_UTC);
    OpenOptions opening = options.open;
    opening.tolerate_damage |= options.salvage;
    model = open(input, opening);
    if (own.save.team) own.save.team->resume_key = resume_key_for({&model, 1}, {}, options, now);
  });
  return write(std::move(model), output, own);
}

std::vector<SavedFile> save(const Checkpoint& checkpoint, const std::string& path,
                            const SaveOptions& options) {
  return write(checkpoint, path, {.save = options, .weights_alone = true}).files;
}

}  // namespace anyweights
