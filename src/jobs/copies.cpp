#include "jobs/copies.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/tensorflow/files.h"
#include "io/file.h"
#include "io/remote.h"

namespace anyweights {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view kIndex = ".index";

bool asks_for_folder(const std::string& output) {
  return output.ends_with('/') || is_folder(output);
}

std::string without_end(const std::string& text, std::string_view end) {
  return text.substr(0, text.size() - (text.ends_with(end) ? end.size() : 0));
}

// With no `format`: whether any format has the extension.
bool is_extension_of(std::string_view format, const std::string& extension) {
  return std::ranges::any_of(all_formats(), [&](const Format& known) {
    return (format.empty() || known.info.name == format) &&
           std::ranges::count(known.info.extensions, extension) > 0;
  });
}

void require_same_format(const Checkpoint& model, const std::string& output) {
  const std::string asked = extension_of(output);
  const std::string own = extension_of(without_end(model.path, "/"));
  if (asks_for_folder(output) || !is_extension_of({}, asked)) return;
  if (model.format == "tf-checkpoint" && asked == ".ckpt") return;  // A prefix, here.
  if (model.format != "saved-model" &&
      (asked == own || (is_extension_of(model.format, asked) && !is_extension_of({}, own)))) {
    return;
  }
  throw misuse(
      fmt::format("{} would be a copy of {}, which is not a {} file", printable(output),
                  printable(model.path), asked),
      model.format == "saved-model"
          ? "a SavedModel is a folder; end the output in /."
          : option("into") + " keeps the model's format, so give the output the same extension.");
}

void list_tree(const Folder& root, const std::string& within, const std::string& main, Names& out) {
  const Folder folder(join_path(root.name(), within));
  const auto refuse_link = [&](const std::string& member) {
    return unsupported(root.name(), "has " + quote(member) + ", a link that is not followed",
                       "if you trust it, put a copy in the place of the link.");
  };
  for (const std::string& name : folder.list()) {
    if (root.links_away(within + name, main)) throw refuse_link(within + name);
    out.push_back(within + name);
  }
  for (const std::string& name : folder.subfolders()) {
    if (name.starts_with('.')) continue;  // .git and .cache describe the old files.
    std::error_code error;
    if (fs::is_symlink(join_path(folder.name(), name), error)) throw refuse_link(within + name);
    list_tree(root, within + name + "/", main, out);
  }
}

Copies of_tree(const Checkpoint& model, const std::string& folder, const std::string& output) {
  const std::string main =
      model.files.empty() ? "" : model.files.front().substr(join_path(folder, "").size());
  remote::require_listing(folder);
  Names members;
  list_tree(Folder(folder), {}, main, members);
  std::ranges::stable_partition(members, [&](const std::string& name) { return name != main; });
  Copies copies;
  for (const std::string& member : members) {
    const std::string path = join_path(folder, member);
    const bool is_data =
        model.format == "onnx" && member != main && std::ranges::count(model.files, path) > 0;
    if (!is_data) copies.files.push_back({path, join_path(output, member)});
  }
  return copies;
}

// The old one may hold an absolute path, which would lead back to the old weights.
OutputFile state_file(const std::string& folder, const std::string& prefix) {
  std::string name;
  for (const char letter : prefix) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    name += is_plain ? std::string(1, letter)
                     : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  const std::string text =
      fmt::format("model_checkpoint_path: \"{0}\"\nall_model_checkpoint_paths: \"{0}\"\n", name);
  return {join_path(folder, "checkpoint"), {{0, own_bytes(text)}}};
}

Copies of_checkpoint(const Checkpoint& model, const std::string& output) {
  const std::string table = tables_of(model).front();
  const auto numbered = tensorflow::NumberedName::parse(table);
  const std::string prefix = numbered ? numbered->stem : without_end(table, kIndex);
  const bool to_folder =
      asks_for_folder(output) || (is_folder(model.path) && !output.ends_with(kIndex));
  const std::string renamed =
      to_folder ? join_path(output, base_name(prefix)) : without_end(output, kIndex);

  Names files = model.files;
  std::erase_if(files, [&](const std::string& file) {
    return file == table || tensorflow::is_state_file(ModelFile::alone(open_file(file)));
  });
  files.push_back(table);
  Copies copies;
  for (const std::string& file : files) {
    copies.files.push_back({file, renamed + base_name(file).substr(base_name(prefix).size())});
  }
  if (to_folder) copies.pointers.push_back(state_file(output, base_name(prefix)));
  return copies;
}

Copies of_files(const Checkpoint& model, const std::string& output) {
  const std::string& main = model.files.front();
  const Names files = model.format == "onnx" ? Names{main} : model.files;
  const auto renamed = [&](const std::string& file) {
    if (asks_for_folder(output)) return join_path(output, file.substr(parent_of(main).size()));
    if (files.size() == 1) return output;
    auto shard = model.format == "gguf" ? ShardName::parse(base_name(file)) : std::nullopt;
    if (!shard) {
      throw misuse(printable(model.path) + " is several files that know each other by name",
                   "end the output in / to write them to a folder.");
    }
    const auto asked = ShardName::parse(base_name(output));
    shard->stem = asked ? asked->stem : without_end(base_name(output), shard->extension);
    return parent_of(output) + shard->text();
  };
  Copies copies;
  for (const std::string& file : files) copies.files.push_back({file, renamed(file)});
  std::ranges::rotate(copies.files, copies.files.begin() + 1);
  return copies;
}

}  // namespace

std::vector<std::string> tables_of(const Checkpoint& model) {
  Names tables = model.files;
  std::erase_if(tables, [](const std::string& path) {
    const ModelFile file = ModelFile::alone(open_file(path));
    const auto numbered = tensorflow::NumberedName::parse(path);
    return (numbered && numbered->stem.ends_with(".data")) || !tensorflow::is_table(file);
  });
  return tables;
}

Copies plan_copies(const Checkpoint& model, const std::string& output) {
  if (output.empty()) throw misuse("the output path is empty");
  require_same_format(model, output);
  if (model.format == "tf-checkpoint") return of_checkpoint(model, output);
  if (model.format == "saved-model") return of_tree(model, parent_of(model.files.front()), output);
  const bool names_its_file = !model.files.empty() && !asks_for_folder(output) &&
                              extension_of(output) == extension_of(model.files.front()) &&
                              !extension_of(output).empty();
  return is_folder(model.path) && !names_its_file ? of_tree(model, model.path, output)
                                                  : of_files(model, output);
}

}  // namespace anyweights
