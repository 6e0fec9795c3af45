#include "model/account.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "anyweights/remote.h"
#include "codecs/json.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/python_objects/unread.h"
#include "model/folder.h"
#include "model/variants.h"

namespace anyweights {
namespace {

// The codes of notes.
constexpr std::string_view kNotRead =
    "files_not_read bytes_not_read files_passed_over adapter_not_applied one_shard one_rank "
    "parts_missing";
constexpr std::string_view kDoubts =
    "alpha_assumed chunks_filled checksums_disagree tensors_in_several_shards tensors_not_in_index";

constexpr std::size_t kMostFilesNamed = 16;

// It looks no deeper, since a folder of data may be vast.
bool folder_may_hold_weights(const Folder& folder) {
  try {
    return std::ranges::any_of(folder.list(), may_hold_weights) || !folder.subfolders().empty();
  } catch (const Error&) {
    return true;  // It may not be listed.
  }
}

}  // namespace

bool may_hold_weights(const std::string& member) {
  constexpr std::string_view kDocuments =
      ".csv .gif .html .ipynb .jpeg .jpg .jsonl .log .pdf .png .sh .svg .toml .tsv .webp";
  const std::string name = base_name(member);
  const std::string extension = extension_of(name);
  return !name.starts_with('.') && !is_sidecar(name) && !name.starts_with("events.out.tfevents") &&
         name != "checkpoint" && (extension.empty() || !has_word(kDocuments, extension));
}

std::optional<std::string> weights_named_by_config(const Directory& directory,
                                                   const Limits& limits) {
  if (!directory.contains(kConfigFile)) return std::nullopt;
  try {
    const Json named = Json(directory.open(kConfigFile), limits)[kWeightsKey];
    return named.text() ? std::optional<std::string>(named.text()) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return std::nullopt;  // transformers would load nothing by it.
  }
}

std::vector<std::string> possible_weights_in(const Directory& directory) {
  std::vector<std::string> names = directory.list();
  std::erase_if(names, [](const std::string& name) { return !may_hold_weights(name); });
  if (const auto* folder = dynamic_cast<const Folder*>(&directory)) {
    for (const std::string& name : folder->subfolders()) {
      if (name.starts_with('.') || name == "__MACOSX" || name == "__pycache__") continue;
      if (folder_may_hold_weights(*folder->subfolder(name))) names.push_back(name + "/");
    }
  }
  return names;
}

void account_for(const Directory& directory, Checkpoint& model) {
  // The subfolders that a part lies in count as read, as "data/" does for "data/0".
  std::set<std::string> read;
  for (const std::string& file : model.files) {
    for (std::string path = file;
         path.size() > directory.name().size() && read.insert(path).second;)
      path = parent_of(without_end(path, "/"));
  }
  const bool is_archive = dynamic_cast<const Archive*>(&directory) != nullptr;
  for (std::string& name : possible_weights_in(directory)) {
    if (read.contains(join_path(directory.name(), name))) continue;
    if (is_archive)
      model.unread.push_back({name, directory.open(name).bytes, UnreadBytes::Kind::beside});
    model.passed_over.push_back(std::move(name));
  }
}

void account_for_members(const Archive& archive, const Format& format, Checkpoint& model) {
  for (const auto& [name, bytes] : archive.unopened()) {
    if (bytes->size() >= python::kShortestUnread && may_hold_weights(name) &&
        !is_graph_member(format, name)) {
      model.unread.push_back({name, bytes});
    }
  }
}

void account_for_state(Checkpoint& model, const Limits& limits) {
  std::set<std::string> known;
  for (const UnreadBytes& run : model.unread) known.insert(run.name);
  for (UnreadBytes& run : python::unread_in_state(model, limits)) {
    if (!known.contains(run.name)) model.unread.push_back(std::move(run));
  }
}

bool is_adapter_file(const std::string& path) {
  return base_name(path).starts_with("adapter_model.");
}

void note_passed_over(Checkpoint& model) {
  const std::vector<std::string>& names = model.passed_over;
  if (names.empty()) return;
  model.notes.add_loss(kFilesNotRead, "did not read " + quote_some(names, kMostFilesNamed) +
                                          ", beside the model. Each may hold other weights.");
  if (const auto adapter = std::ranges::find_if(names, is_adapter_file); adapter != names.end()) {
    model.notes.add_loss(
        "adapter_not_applied",
        quote(*adapter) +
            " is an adapter, and it is not applied: these are the weights of its base. " +
            option("lora", printable(without_secrets(model.path))) + " merges it.");
  }
  const std::vector<std::string> variants = variants_among(names);
  if (!variants.empty() && model.origin.kind == Origin::Kind::folder) {
    model.notes.add("other_variants", fmt::format("it also has weights as {}, which {} opens.",
                                                  quote_some(variants, kMostFilesNamed),
                                                  option("variant", printable(variants.front()))));
  }
}

void note_unread(Checkpoint& model) {
  model.notes.drop(kBytesNotRead);
  std::vector<std::string> names;
  std::uint64_t size = 0;
  for (const auto& [name, data, kind] : model.unread) {
    if (kind != UnreadBytes::Kind::in_model || data->size() < python::kShortestUnread) continue;
    names.push_back(name.empty() ? "its top" : name);
    size += data->size();
  }
  if (names.empty()) return;
  model.notes.add(kBytesNotRead,
                  fmt::format("did not read {} that are no tensor, and may be weights: {}.",
                              human_bytes(size), quote_some(names, kMostFilesNamed)));
}

std::vector<Note> notes_on_what_was_not_read(const Checkpoint& model) {
  std::vector<Note> notes = model.notes.all();
  std::erase_if(notes, [](const Note& note) { return !has_word(kNotRead, note.code()); });
  return notes;
}

std::vector<Note> warnings_of(const Checkpoint& model) {
  std::vector<Note> notes = model.notes.all();
  std::erase_if(notes, [](const Note& note) {
    return !note.is_loss() && !has_word(kNotRead, note.code()) && !has_word(kDoubts, note.code());
  });
  return notes;
}

void drop_macos_metadata(Archive::Members& members) {
  std::erase_if(
      members, [](const auto& member) { return is_macos_metadata({member.first, member.second}); });
}

}  // namespace anyweights
