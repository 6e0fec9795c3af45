#include "jobs/folder_output.h"

#include <algorithm>
#include <iterator>

#include "core/errors.h"
#include "io/file_system.h"
#include "model/folder.h"
#include "model/parts.h"
#include "model/replacing.h"

namespace anyweights {
namespace {

struct LaidOut {
  Output output;
  bool wins = true;  // The folder will open as these weights, so that a config there is theirs.
};

LaidOut lay_out_among_others(Checkpoint& model, const Target& target, const ConvertOptions& options,
                             bool owns_folder) {
  LaidOut laid{lay_out(model, target, options.save)};
  require_other_shards_survive(model, target, laid.output);
  if (target.is_folder) {
    laid.wins = give_way_to_output(model, target, owns_folder && options.save.force, laid.output);
  }
  return laid;
}

// Updates config.json to name the weights' dtype and file. The config is either among `sidecars` or
// already in the folder.
void update_config(const std::string& folder, LaidOut& laid, const ConvertOptions& options,
                   std::vector<OutputFile>& sidecars) {
  Notes& notes = laid.output.notes;
  const std::string path = join_path(folder, kConfigFile);
  const auto config = std::ranges::find(sidecars, path, &OutputFile::path);
  const bool is_copied = config != sidecars.end();
  const std::string weights = base_name(laid.output.files.back().path);
  std::optional<EditedConfig> edited;
  if (is_copied) {
    edited = config_for(*config->parts.front().data, options.dtype, weights, notes);
  } else if (const auto there = laid.wins ? output_folder(folder) : nullptr;
             there && there->contains(kConfigFile) && !there->leads_outside(kConfigFile)) {
    edited = config_for(*there->open(kConfigFile).bytes, options.dtype, weights, notes);
  }
  if (edited && (is_copied || options.save.force)) {
    (is_copied ? *config : sidecars.emplace_back()) = OutputFile{path, {{0, edited->content}}};
    notes.add("config_updated", "config.json now names the new " + edited->subject + ".");
  } else if (edited) {
    notes.add_loss("config_not_updated", "the folder's config.json still names the old " +
                                             edited->subject + "; " + option("force") +
                                             " lets it be changed.");
  }
}

void append_output(Output& whole, Output part) {
  std::ranges::move(part.files, std::back_inserter(whole.files));
  const std::vector<std::string> before = whole.notes;
  for (Note& note : part.notes.all()) {
    if (std::ranges::count(before, note) == 0) whole.notes.add(std::move(note));
  }
  whole.is_reversed = part.is_reversed;
  if (!part.find_old) return;
  whole.find_old = [earlier = std::move(whole.find_old), own = std::move(part.find_old)] {
    std::vector<std::string> paths = own();
    if (earlier) std::ranges::move(earlier(), std::back_inserter(paths));
    return paths;
  };
}

Output removal_of(const std::set<std::string>& names, const std::string& folder, bool is_reversed) {
  const auto find = [names, folder] {
    std::vector<std::string> paths;
    const auto there = names.empty() ? nullptr : output_folder(folder);
    for (const std::string& name : names) {
      if (there && there->contains(name)) paths.push_back(join_path(folder, name));
    }
    return paths;
  };
  return {.files = {}, .find_old = find, .is_reversed = is_reversed};
}

}  // namespace

void keep_special_stem(const std::string& file, Destination& destination) {
  for (const char* stem : {"diffusion_pytorch_model", "adapter_model"}) {
    if (base_name(file).starts_with(stem)) destination.stem = stem;
  }
}

Output lay_out_weights(Checkpoint& model, const Target& target, const ConvertOptions& options,
                       bool owns_folder) {
  LaidOut laid = lay_out_among_others(model, target, options, owns_folder);
  if (target.is_folder && laid.wins) note_weights_named_by_config(model, target, laid.output);
  return std::move(laid.output);
}

Output lay_out_folder(Checkpoint& model, const Target& target, const std::string& path,
                      const ConvertOptions& options) {
  Output whole;
  std::vector<SplitPart> pieces =
      model.parts.empty() ? std::vector<SplitPart>() : split_into_parts(model);
  // A part that has lost all its tensors stays behind, with its config.
  std::erase_if(model.parts, [&](const ModelPart& part) {
    return std::ranges::none_of(
        pieces, [&](const auto& piece) { return piece.part.folder == part.folder; });
  });
  std::vector<OutputFile> sidecars = sidecars_of(model, path, whole.notes);
  const auto add = [&](Checkpoint& weights, const Target& own, const std::string& folder) {
    LaidOut laid = lay_out_among_others(weights, own, options, true);
    update_config(folder, laid, options, sidecars);
    append_output(whole, std::move(laid.output));
  };
  if (pieces.empty()) add(model, target, path);
  for (auto& [part, weights] : pieces) {
    const std::string folder = join_path(path, part.folder);
    Target own{target.format, destination_in(folder, *target.format), true};
    keep_special_stem(part.file, own.destination);
    add(weights, own, folder);
  }
  if (model.folder)
    append_output(whole, removal_of(model.folder->erased(), path, whole.is_reversed));
  whole.files.insert(whole.files.begin(), sidecars.begin(), sidecars.end());
  return whole;
}

}  // namespace anyweights
