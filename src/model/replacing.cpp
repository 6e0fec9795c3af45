#include "model/replacing.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "formats/common/patch.h"
#include "io/file.h"
#include "model/detect.h"
#include "model/shards.h"

namespace anyweights {
namespace {

// Whether `other`, which lies beside the file `shard`, is a shard of its set or the index of that.
bool belongs_with(const std::string& other, const std::string& shard, const Limits& limits) {
  if (other.ends_with(kIndexSuffix)) {
    try {
      return shards_listed_by(open_file(other), limits).contains(base_name(shard));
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

}  // namespace

void require_other_shards_survive(const Checkpoint& model, const Output& output) {
  if (model.files.size() != 1 || !output.find_old) return;
  const std::string& input = model.files.front();
  if (!is_same_file(parent_of(input), parent_of(output.files.back().path))) return;
  for (const std::string& old : output.find_old()) {
    if (!belongs_with(old, input, model.origin.limits)) continue;
    throw misuse(fmt::format("{} is one shard of a model, and writing it here would remove {}",
                             printable(input), printable(old)),
                 {"would_remove_shards",
                  "give the folder, to convert the whole model; or write to another place."});
  }
}

bool give_way_to_output(const Checkpoint& model, const Target& target, bool remove,
                        Output& output) {
  const std::string& folder = target.destination.folder;
  const auto* own_rank = std::ranges::find(kUsualNames, base_name(output.files.back().path));
  const std::vector<std::string> outdated = output.outdated();
  const auto* winner = std::find_if(kUsualNames.begin(), own_rank, [&](std::string_view name) {
    const std::string path = join_path(folder, name);
    return !is_missing(path) && std::ranges::count(outdated, path) == 0;
  });
  if (winner == own_rank) return true;

  const std::string path = join_path(folder, *winner);
  const std::vector<std::string> rivals = same_model_in_other_formats(target);
  const auto is_input = [&](const std::string& file) { return has_file(model, file); };
  const bool may_go = own_rank != kUsualNames.end() && std::ranges::count(rivals, path) > 0 &&
                      std::ranges::none_of(rivals, is_input);
  if (may_go && remove) {
    output.find_old = [target, own = std::move(output.find_old)] {
      std::vector<std::string> paths = same_model_in_other_formats(target);
      for (std::string& old : own()) paths.push_back(std::move(old));
      return paths;
    };
    return true;
  }
  output.notes.add_loss("old_model_wins",
                        fmt::format("the folder still opens as {}, which loaders prefer. Remove "
                                    "that, or give the path of the new file.",
                                    quote(*winner)));
  return false;
}

}  // namespace anyweights
