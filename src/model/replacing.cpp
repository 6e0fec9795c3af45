#include "model/replacing.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "io/file_system.h"
#include "model/account.h"
#include "model/detect.h"
#include "model/shards.h"

namespace anyweights {
namespace {

// Whether `other`, which lies beside the file `shard`, is a shard of its set or the index of that.
bool belongs_with(const std::string& other, const std::string& shard, const Limits& limits) {
  if (other.ends_with(kIndexSuffix)) {
    try {
      const FileSystem files(nullptr);
      return shards_listed_by(files.open(files.resolve(other)), limits).contains(base_name(shard));
    } catch (const Error&) {
      return false;  // It is no index of anything.
    }
  }
  const auto own = ShardName::parse(base_name(shard));
  auto sibling = ShardName::parse(base_name(other));
  if (!own || !sibling || sibling->number == own->number) return false;
  sibling->number = own->number;
  return sibling->text() == own->text();
}

// The files of the models that other writers would have put in the place of the target's.
std::vector<std::string> same_model_in_other_formats(const Target& target) {
  const Destination& own = target.destination;
  const bool has_usual_stem = own.stem == destination_in(own.folder, *target.format).stem;
  std::vector<std::string> paths;
  for (const Format& format : all_formats()) {
    if (format.write.lay_out == nullptr || &format == target.format) continue;
    Destination other = destination_in(own.folder, format);
    if (!has_usual_stem) other.stem = own.stem;
    if (std::ranges::count(kUsualNames, other.stem + other.extension) == 0) continue;
    for (std::string& path : files_under_stem(other)) paths.push_back(std::move(path));
  }
  return paths;
}

// The output's place in `kUsualNames`, of which loaders take the first that they find. It is the
// end of the list for any other name.
const std::string_view* rank_of(const Output& output) {
  return std::ranges::find(kUsualNames, base_name(output.files.back().path));
}

// The file or folder that the target's folder would open as, if that is not the output.
std::optional<std::string> preferred_to(const Output& output, const std::string& folder,
                                        const Limits& limits) {
  const std::shared_ptr<const Folder> there = output_folder(folder);
  if (!there) return std::nullopt;
  if (format_of_directory(*there) != nullptr) return folder;
  const std::vector<std::string> replaced =
      output.find_old ? output.find_old() : std::vector{output.files.back().path};
  const auto stays = [&](const std::string& path) {
    return std::ranges::count(replaced, path) == 0 && path != output.files.back().path;
  };
  for (const std::string_view name : std::span(kUsualNames.begin(), rank_of(output))) {
    if (std::string path = join_path(folder, name);
        there->contains(std::string(name)) && stays(path))
      return path;
  }
  if (rank_of(output) != kUsualNames.end()) return std::nullopt;
  try {
    const std::vector<std::string> files = open(folder, {limits}).files;
    if (!files.empty() && stays(files.front())) return files.front();
  } catch (const Error&) {
    return std::nullopt;  // Then it opens as nothing else.
  }
  return std::nullopt;
}

void note_old_model_wins(const std::string& old, Output& output) {
  output.notes.add_loss(
      "old_model_wins",
      fmt::format("the folder will not open as the new model, because {} is a model "
                  "too. Remove the old one, or give the path of the new file.",
                  printable(old)));
}

}  // namespace

void require_other_shards_survive(const Checkpoint& model, const Target& target,
                                  const Output& output) {
  if (model.files.size() != 1 || !output.find_old) return;
  std::vector<std::string> doomed = output.find_old();
  if (target.is_folder && rank_of(output) != kUsualNames.end()) {
    for (std::string& path : same_model_in_other_formats(target)) doomed.push_back(std::move(path));
  }
  // It may have been given by way of a link.
  std::string input = model.files.front();
  const auto itself =
      std::ranges::find_if(doomed, [&](const auto& old) { return is_same_file(old, input); });
  if (itself != doomed.end()) input = *itself;
  if (!is_same_file(parent_of(input), target.destination.folder)) return;
  for (const std::string& old : doomed) {
    if (!belongs_with(old, input, model.origin.limits)) continue;
    throw misuse(
        fmt::format("{} is one shard of a model, and here it would take the place of the whole",
                    printable(model.path)),
        {"would_remove_shards",
         "give the folder, to convert the whole model; or write to another place."});
  }
}

bool give_way_to_output(const Checkpoint& model, const Target& target, bool remove,
                        Output& output) {
  const std::optional<std::string> winner =
      preferred_to(output, target.destination.folder, model.origin.limits);
  if (!winner) return true;

  const std::vector<std::string> rivals = same_model_in_other_formats(target);
  const auto is_input = [&](const std::string& file) {
    return !model.files.empty() && is_same_file(file, model.files.front());
  };
  if (remove && rank_of(output) != kUsualNames.end() && std::ranges::count(rivals, *winner) > 0 &&
      std::ranges::none_of(rivals, is_input)) {
    output.find_old = [target, own = std::move(output.find_old)] {
      std::vector<std::string> paths = same_model_in_other_formats(target);
      for (std::string& old : own()) paths.push_back(std::move(old));
      return paths;
    };
    return true;
  }
  note_old_model_wins(*winner, output);
  return false;
}

void note_weights_named_by_config(const Checkpoint& model, const Target& target, Output& output) {
  const std::string& folder = target.destination.folder;
  const std::shared_ptr<const Folder> there = output_folder(folder);
  const auto named = there ? weights_named_by_config(*there, model.origin.limits) : std::nullopt;
  if (named && *named != base_name(output.files.back().path)) {
    note_old_model_wins(join_path(folder, *named), output);
  }
}

}  // namespace anyweights
