#include "model/folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "codecs/json.h"
#include "codecs/json_editing.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "model/account.h"

namespace anyweights {
namespace {

// Anything else may be the same weights in another format, which would be outdated in the copy.
constexpr auto kSidecarExtensions = std::to_array<std::string_view>(
    {".json", ".txt", ".model", ".jinja", ".tiktoken", ".vocab", ".bpe", ".spm", ".codes",
     ".tokenizer", ".yaml", ".yml", ".md", ".py"});
constexpr auto kStems =
    std::to_array<std::string_view>({"license", "licence", "notice", "tokenizer.model"});

std::vector<std::string> visible(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

class PinnedFolder final : public LocalFolder {
 public:
  explicit PinnedFolder(const std::string& path) : LocalFolder(path), names_(LocalFolder::list()) {
    // A folder of data may have thousands, and each takes a descriptor. The rest open when read.
    constexpr std::size_t kMostPinned = 64;
    for (const std::string& name : names_) {
      if (pinned_.size() == kMostPinned) break;
      if (name.starts_with('.') || !is_sidecar(name)) continue;
      try {
        pinned_.emplace(name, LocalFolder::get(name));
      } catch (const Error&) {
        continue;  // If it is ever needed, opening it again says what is wrong.
      }
    }
  }

  std::vector<std::string> list() const override { return names_; }

  // A pinned file that has since been removed leads nowhere, which is not outside.
  bool leads_outside(const std::string& member) const override {
    if (pinned_.contains(member) && is_missing(join_path(name(), member))) return false;
    return LocalFolder::leads_outside(member);
  }

 private:
  bool has(const std::string& member) const override {
    const bool is_below = member.find('/') != std::string::npos;
    return is_below ? LocalFolder::has(member) : std::ranges::binary_search(names_, member);
  }

  Source get(const std::string& member) const override {
    const auto found = pinned_.find(member);
    return found != pinned_.end() ? found->second : LocalFolder::get(member);
  }

  std::vector<std::string> names_;
  std::map<std::string, Source> pinned_;
};

// Its files, and those of its parts and of subfolders that hold nothing but sidecars. Other
// subfolders are other models, and go to `left`.
std::vector<std::string> members_of(const Folder& folder, std::span<const ModelPart> parts,
                                    const std::string& output, std::vector<std::string>& left) {
  std::vector<std::string> members = visible(folder.list());
  for (const std::string& name : visible(folder.subfolders())) {
    const std::shared_ptr<const Folder> subfolder = folder.subfolder(name);
    if (is_same_file(subfolder->name(), output)) continue;
    const std::vector<std::string> inside = visible(subfolder->list());
    const std::vector<std::string> below = visible(subfolder->subfolders());
    if (std::ranges::count(parts, name + "/", &ModelPart::folder) > 0 ||
        (std::ranges::all_of(inside, is_sidecar) && below.empty())) {
      for (const std::string& file : inside) members.push_back(join_path(name, file));
      for (const std::string& other : below) left.push_back(join_path(name, other) + "/");
    } else {
      left.push_back(name + "/");
    }
  }
  return members;
}

std::vector<OutputFile> unchanged_sidecars(const Checkpoint& model, const ModelFolder& own,
                                           const std::string& to, Notes& notes) {
  const Folder& folder = *own.source();
  const std::set<std::string> weights(model.files.begin(), model.files.end());
  std::vector<OutputFile> files;
  std::vector<std::string> left;
  std::vector<std::string> escaping;
  for (const std::string& member : members_of(folder, model.parts, to, left)) {
    if (weights.contains(join_path(folder.name(), member)) || own.changes().contains(member) ||
        own.erased().contains(member))
      continue;
    if (!is_sidecar(base_name(member)) || leaves_its_folder(member)) {
      left.push_back(member);
    } else if (folder.leads_outside(member)) {
      escaping.push_back(member);
    } else {
      files.push_back({join_path(to, member), {{0, folder.open(member).bytes}}});
    }
  }
  if (!folder.has_listing()) {
    notes.add_loss(
        "folder_not_listed",
        "a web server's folder cannot be listed, so only files with the usual names came along.");
  }
  if (!left.empty())
    notes.add_loss("files_not_copied", "did not copy " + quote_some(left, 6) + ".");
  if (!escaping.empty()) {
    notes.add_loss("links_not_copied",
                   "did not copy links that lead out of the folder: " + quote_some(escaping, 6) +
                       ". Copy them yourself if you trust them.");
  }
  return files;
}

}  // namespace

bool is_sidecar(const std::string& name) {
  const auto starts_name = [&](std::string_view stem) { return lowercase(name).starts_with(stem); };
  return name.find(".index.") == std::string::npos &&
         (std::ranges::count(kSidecarExtensions, extension_of(name)) > 0 ||
          std::ranges::any_of(kStems, starts_name));
}

BytesPtr ModelFolder::find(const std::string& name) const {
  if (const auto changed = changes_.find(name); changed != changes_.end()) return changed->second;
  return source_ && !erased_.contains(name) && source_->contains(name) ? source_->open(name).bytes
                                                                       : nullptr;
}

void ModelFolder::set(const std::string& name, BytesPtr content) {
  if (base_name(name).empty() || leaves_its_folder(name) || !content) {
    throw misuse(quote(name) + " must be a file inside the folder, with content");
  }
  changes_[name] = std::move(content);
  erased_.erase(name);
}

void ModelFolder::erase(const std::string& name) {
  if (base_name(name).empty() || leaves_its_folder(name)) {
    throw misuse(quote(name) + " must be a file inside the folder");
  }
  changes_.erase(name);
  erased_.insert(name);
}

Json json_in(const ModelFolder& folder, const std::string& name, const Limits& limits,
             std::optional<Error>* damage) {
  try {
    const BytesPtr bytes = folder.find(name);
    return bytes ? Json({name, bytes}, limits) : Json();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    if (damage != nullptr) *damage = error;
    return {};
  }
}

Json config_field(const Json& config, std::string_view key) {
  const Json own = config["text_config"][key];
  return own ? own : config[key];
}

void set_config_field(ModelFolder& folder, std::string_view key, std::string_view value) {
  const BytesPtr config = folder.find(kConfigFile);
  const std::string text = to_plain_utf8(read_string(*config, 0, config->size()));
  folder.set(kConfigFile, own_bytes(with_json_value(text, key, value)));
}

bool take_tokenizer(const ModelFolder& from, ModelFolder& into) {
  // The first `kVocabularies` hold a vocabulary. A file that `from` lacks is removed from `into`,
  // where it would override the new tokenizer.
  constexpr auto kFiles = std::to_array<const char*>(
      {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt",
       "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
       "chat_template.jinja"});
  constexpr std::size_t kVocabularies = 5;
  const auto has = [&](const char* name) { return from.find(name) != nullptr; };
  if (std::ranges::none_of(std::span(kFiles).first(kVocabularies), has)) return false;
  for (const std::string name : kFiles) {
    const Folder* source = from.source();
    if (const BytesPtr content = from.find(name); !content) {
      if (into.find(name)) into.erase(name);
    } else if (source != nullptr && !from.changes().contains(name) && source->leads_outside(name)) {
      throw unsupported(join_path(source->name(), name), "is a link out of its folder",
                        "if you trust it, put a copy of the file in the place of the link.");
    } else {
      into.set(name, content);
    }
  }
  return true;
}

ModelFolder pin_folder(const FileSystem& files, const std::string& path) {
  if (is_url(path)) return ModelFolder(files.folder(path));
  try {
    return ModelFolder(std::make_shared<PinnedFolder>(path));
  } catch (const Error&) {
    return ModelFolder(files.folder(path));  // An index opens even where listing is not allowed.
  }
}

std::vector<OutputFile> sidecars_of(const Checkpoint& model, const std::string& to, Notes& notes) {
  std::vector<OutputFile> files;
  if (!model.folder) return files;
  const Folder* source = model.folder->source();
  if (source != nullptr && !is_same_file(source->name(), to)) {
    files = unchanged_sidecars(model, *model.folder, to, notes);
  }
  for (const auto& [name, content] : model.folder->changes()) {
    files.push_back({join_path(to, name), {{0, content}}});
  }
  return files;
}

std::optional<EditedConfig> config_for(const Bytes& config, std::optional<DType> dtype,
                                       const std::string& weights, Notes& notes) {
  constexpr std::uint64_t kLargestConfig = 16 << 20;
  if (dtype && info(*dtype).block_bytes == 1) dtype.reset();  // transformers computes in none.
  bool changes_dtype = false;
  bool changes_weights = false;
  const auto change = [&](std::string_view key,
                          std::string_view value) -> std::optional<std::string> {
    if (key == kWeightsKey && value != weights) {
      changes_weights = true;
      return "null";  // The output has a name that transformers looks for.
    }
    const bool names_dtype = (key == "dtype" || key == "torch_dtype") &&
                             has_word("bfloat16 float16 float32 float64", value);
    if (!dtype || !names_dtype || value == info(*dtype).array_name) return std::nullopt;
    changes_dtype = true;
    return '"' + std::string(info(*dtype).array_name) + '"';
  };
  const std::optional<std::string> edited =
      replace_json_texts(to_plain_utf8(read_string(config, 0, kLargestConfig)), change);
  if (!edited || config.size() > kLargestConfig) {
    if (dtype) {
      notes.add_loss(
          "config_not_updated",
          "config.json is not JSON that can be read, so it does not name the new dtype.");
    }
    return std::nullopt;
  }
  if (!changes_dtype && !changes_weights) return std::nullopt;
  return EditedConfig{own_bytes(*edited), !changes_weights ? "dtype"
                                          : changes_dtype  ? "dtype and weights"
                                                           : "weights"};
}

}  // namespace anyweights
