#include "formats/torch/torch.h"

#include <algorithm>

#include "core/errors.h"
#include "formats/common/non_models.h"
#include "formats/torch/layouts.h"
#include "formats/torch/objects.h"
#include "formats/torch/one_rank.h"
#include "formats/torch/script_code.h"
#include "formats/torch/types.h"

namespace anyweights::torch {
namespace {

constexpr std::string_view kCheckpointName = "pytorch";
constexpr std::string_view kScriptName = "torchscript";
constexpr std::string_view kExportedName = "pt2";

Checkpoint read_with(std::string_view format, const std::string& file, const OpenOptions& options,
                     const ReadRoot& read) {
  Checkpoint checkpoint = read_objects(file, options, read);
  checkpoint.format = format;
  // Hugging Face loaders ask this of a safetensors file, to know whose layouts it holds.
  checkpoint.metadata.set("format", "pt");
  note_if_one_rank(checkpoint);
  return checkpoint;
}

Checkpoint open_stream(const ModelFile& source, const OpenOptions& options) {
  if (!looks_like_legacy_stream(source.head)) {
    throw misnamed(source, "a PyTorch checkpoint");
  }
  std::vector<Error> faults;
  Checkpoint checkpoint = read_with(kCheckpointName, source.name, options, [&](Rebuilder& with) {
    return read_legacy_stream(source, with, options.tolerate_damage ? &faults : nullptr);
  });
  checkpoint.faults = std::move(faults);
  checkpoint.layout = "legacy stream";
  return checkpoint;
}

bool is_checkpoint(const Directory& directory) {
  return is_legacy_tar(directory) || find_top_folder(directory, "data.pkl");
}

Checkpoint open_checkpoint(const Directory& directory, const OpenOptions& options) {
  Checkpoint checkpoint =
      read_with(kCheckpointName, directory.name(), options, [&](Rebuilder& with) {
        return is_legacy_tar(directory) ? read_legacy_tar(directory, with)
                                        : read_saved_zip(directory, with);
      });
  if (dynamic_cast<const Folder*>(&directory) != nullptr && directory.contains("data.pkl")) {
    checkpoint.files = {join_path(directory.name(), "data.pkl")};
  }
  return checkpoint;
}

// Torch writes its pickle first, so what is left of a checkpoint still says what it held.
bool complete_cut_zip(Archive::Members& members) {
  const auto pickle = std::ranges::find_if(
      members, [](const auto& member) { return base_name(member.first) == "data.pkl"; });
  if (pickle == members.end()) return false;
  members.emplace(parent_of(pickle->first) + "version", own_bytes("3\n"));
  return true;
}

bool is_script(const Directory& directory) {
  const auto top = find_top_folder(directory, "data.pkl");
  return top && directory.contains(*top + "constants.pkl");
}

Checkpoint open_script(const Directory& directory, const OpenOptions& options) {
  if (options.on_finding) report_script_code(directory, options);
  return read_with(kScriptName, directory.name(), options,
                   [&](Rebuilder& with) { return read_script_zip(directory, with); });
}

Checkpoint open_exported(const Directory& directory, const OpenOptions& options) {
  report_finding(options, {Finding::Kind::code, "exported program",
                           "a graph that torch turns into Python code, or native code"});
  Checkpoint checkpoint = read_with(kExportedName, directory.name(), options, [&](Rebuilder& with) {
    return read_exported(directory, with);
  });
  checkpoint.notes.add(
      "graph_unread",
      "it holds an exported program. Its weights and constants are read; its graph is not.");
  return checkpoint;
}

}  // namespace

Format checkpoint_format() {
  return {
      .info = {kCheckpointName,
               "torch.save: zip, legacy stream or legacy tar",
               {".pt", ".pth", ".bin", ".ckpt", ".nemo"},
               true},
      .probe_file = [](const ModelFile& file) { return looks_like_legacy_stream(file.head); },
      .read_file = open_stream,
      .probe_directory = is_checkpoint,
      .read_directory = open_checkpoint,
      .complete_cut_zip = complete_cut_zip,
      .shards = {.is_scanned_whole =
                     [](const std::string& file) { return base_name(file) == "data.pkl"; }},
      .write = {.lay_out = write,
                .holds = holds,
                .name_in_folder = "pytorch_model.bin",
                .read_only_extension = ".nemo",
                .keeps_state = true},
  };
}

Format script_format() {
  return {
      .info = {kScriptName, "torch.jit.save", {".pt", ".jit", ".ptl", ".torchscript"}},
      .probe_directory = is_script,
      .read_directory = open_script,
      .graph_members = "*.debug_pkl */bytecode.pkl */callstack_debug_map.pkl */mobile_debug*.pkl",
  };
}

Format exported_format() {
  return {
      .info = {kExportedName, "torch.export.save", {".pt2"}},
      .probe_directory = is_exported,
      .read_directory = open_exported,
      .graph_members = "*/sample_inputs/* serialized_example_inputs.pt */data/aotinductor/*",
  };
}

}  // namespace anyweights::torch
