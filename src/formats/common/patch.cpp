#include "formats/common/patch.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "codecs/protobuf_editing.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/file_system.h"

namespace anyweights {
namespace {

bool is_extension_of(const Format& format, const std::string& extension) {
  return std::ranges::count(format.info.extensions, extension) > 0;
}

void list_tree(const Folder& root, const std::string& within, const std::string& main,
               std::vector<std::string>& out) {
  const std::shared_ptr<const Folder> folder = root.subfolder(within);
  const auto refuse_link = [&](const std::string& member) {
    return unsupported(root.name(), "has " + quote(member) + ", a link that is not followed",
                       "if you trust it, put a copy in the place of the link.");
  };
  for (const std::string& name : folder->list()) {
    if (root.links_away(within + name, main)) throw refuse_link(within + name);
    out.push_back(within + name);
  }
  for (const std::string& name : folder->subfolders()) {
    if (name.starts_with('.')) continue;  // .git and .cache describe the old files.
    if (std::error_code error;
        std::filesystem::is_symlink(join_path(folder->name(), name), error)) {
      throw refuse_link(within + name);
    }
    list_tree(root, within + name + "/", main, out);
  }
}

void copy_files(Patch& patch, std::span<const std::string> files) {
  const std::string& output = patch.output;
  const auto renamed = [&](const std::string& file) {
    if (patch.asks_for_folder()) return join_path(output, file.substr(parent_of(files[0]).size()));
    if (files.size() == 1) return output;
    auto shard =
        patch.format.shards.read_file_gathers ? ShardName::parse(base_name(file)) : std::nullopt;
    if (!shard) {
      throw misuse(printable(patch.model.path) + " is several files that know each other by name",
                   "end the output in / to write them to a folder.");
    }
    const auto asked = ShardName::parse(base_name(output));
    shard->stem = asked ? asked->stem : without_end(base_name(output), shard->extension);
    return parent_of(output) + shard->text();
  };
  for (const std::string& file : files) patch.copies.push_back({file, renamed(file)});
  std::ranges::rotate(patch.copies, patch.copies.begin() + 1);
}

}  // namespace

bool Patch::asks_for_folder() const { return output.ends_with('/') || output_folder(output); }

bool has_file(const Checkpoint& model, const std::string& path) {
  return std::ranges::count(model.files, full_path(path), full_path) > 0;
}

void require_same_format(const Patch& patch) {
  if (patch.asks_for_folder() || !has_model_extension(patch.output)) return;
  const std::string asked = extension_of(patch.output);
  const std::string own = without_end(patch.model.path, "/");
  if (asked == extension_of(own) ||
      (is_extension_of(patch.format, asked) && !has_model_extension(own))) {
    return;
  }
  throw misuse(
      fmt::format("{} would be a copy of {}, which is not a {} file", printable(patch.output),
                  printable(patch.model.path), asked),
      option("into") + " keeps the model's format, so give the output the same extension.");
}

void copy_tree(Patch& patch, const std::string& folder, std::span<const std::string> skipped) {
  const std::vector<std::string>& files = patch.model.files;
  const std::string main = files.empty() ? "" : files.front().substr(join_path(folder, "").size());
  const std::shared_ptr<const Folder> root = patch.files.folder(folder);
  root->require_listing();
  std::vector<std::string> members;
  list_tree(*root, {}, main, members);
  std::ranges::stable_partition(members, [&](const std::string& name) { return name != main; });
  for (const std::string& member : members) {
    const std::string path = join_path(folder, member);
    if (std::ranges::count(skipped, path) > 0) continue;
    patch.copies.push_back({path, join_path(patch.output, member)});
  }
}

void copy_model_without(Patch& patch, std::span<const std::string> skipped) {
  require_same_format(patch);
  std::vector<std::string> files = patch.model.files;
  const std::string extension = extension_of(patch.output);
  const bool names_its_file = !files.empty() && !patch.asks_for_folder() && !extension.empty() &&
                              extension == extension_of(files.front());
  if (patch.model.origin.kind == Origin::Kind::folder && !names_its_file) {
    return copy_tree(patch, patch.model.path, skipped);
  }
  std::erase_if(files,
                [&](const std::string& file) { return std::ranges::count(skipped, file) > 0; });
  copy_files(patch, files);
}

void copy_model(Patch& patch) { copy_model_without(patch, {}); }

void fit_protobuf_lengths_of(Patch& patch, const Patch::Copy& copy) {
  Splices& file = patch.revision.file(copy.from);
  if (!file.touches(file.whole()) || !file.resizes(file.whole())) return;
  protobuf::fit_lengths(file, protobuf::Message({copy.from, file.source()}, patch.limits()));
  if (file.bytes(file.whole())->size() <= protobuf::kLargestMessage) return;
  throw unsupported(copy.to, "would pass 2 GiB, which no protobuf library reads");
}

void fit_protobuf_lengths(Patch& patch) {
  for (const Patch::Copy& copy : patch.copies) fit_protobuf_lengths_of(patch, copy);
}

}  // namespace anyweights
