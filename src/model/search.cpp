#include "model/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "codecs/json.h"
#include "codecs/tar.h"
#include "codecs/zip.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/format.h"
#include "io/compression.h"
#include "model/account.h"
#include "model/detect.h"
#include "model/parts.h"
#include "model/shards.h"
#include "model/variants.h"

namespace anyweights {
namespace {

using Names = std::vector<std::string>;

std::optional<ShardName> common_shard_name(const Names& members) {
  const auto first = ShardName::parse(members.front());
  const auto in_set = [&](const std::string& name) {
    auto shard = ShardName::parse(name);
    if (shard) shard->number = first->number;
    return shard && shard->text() == members.front();
  };
  return first && std::ranges::all_of(members, in_set) ? first : std::nullopt;
}

// For a model that becomes a part of another. The states of all parts together could exceed the
// limit on objects.
void shed_state(Checkpoint& model, const Limits& limits) {
  complete(model, limits);
  model.state = nullptr;
  model.state_names = nullptr;
}

bool has_weights(const Directory& directory) {
  return std::ranges::any_of(directory.list(), [](const std::string& name) {
    return !name.starts_with('.') && (has_model_extension(name) || name.ends_with(kIndexSuffix));
  });
}

class Opener {
 public:
  explicit Opener(const OpenOptions& options, int wrappers = 0, UnpackBudget budget = {})
      : options_(options), wrappers_(wrappers), budget_(std::move(budget)) {}

  // The same as `open_source`, and an index of shards too.
  Checkpoint open_member(const ModelFile& file) const {
    if (looks_like_json_object(file.head) && format_of_file(file) == nullptr) {
      if (auto foreign = identify_foreign_model(file.name, file.head)) throw Error(*foreign);
      return read_index(*file.directory, file.member, options_, shard_opener());
    }
    return open_source(file);
  }

  Checkpoint open_source(const ModelFile& file) const {
    Checkpoint checkpoint = read_source(file);
    std::erase(checkpoint.files, file.name);
    checkpoint.files.insert(checkpoint.files.begin(), file.name);
    return checkpoint;
  }

  Checkpoint open_folder(const Folder& folder) const {
    if (const Format* format = format_of_directory(folder)) {
      if (!options_.variant.empty()) throw no_such_variant(folder.name(), options_.variant, {});
      return format->read_directory(folder, options_);
    }
    std::optional<Checkpoint> whole = open_parts(folder);
    return whole ? std::move(*whole) : search(folder, options_.variant);
  }

 private:
  OpenShard shard_opener() const {
    return [this](const Source& shard) { return open_source(ModelFile::alone(shard)); };
  }

  Opener inside(const Source& wrapper) const {
    check_archive_depth(wrapper.name, wrappers_ + 1);
    return Opener(options_, wrappers_ + 1, budget_.entering(wrapper, options_.limits));
  }

  // Empty unless the folder lists parts that have weights in subfolders.
  std::optional<Checkpoint> open_parts(const Folder& folder) const {
    const std::vector<ListedPart> listed = parts_listed_in(folder, folder.list(), options_.limits);
    if (listed.empty()) return std::nullopt;
    const Names subfolders = folder.subfolders();
    std::vector<std::pair<std::string, std::shared_ptr<const Folder>>> found;
    Names missing;
    Names files;
    for (const auto& [path, needs_weights] : listed) {
      const std::string name = without_end(path, "/");
      const bool is_there = std::ranges::count(subfolders, name) > 0;
      const auto below = is_there ? folder.subfolder(name) : nullptr;
      const Folder* place = path.empty() ? &folder : below.get();
      if (place != nullptr && has_weights(*place)) {
        found.emplace_back(path, below);
        std::ranges::copy(place->list(), std::back_inserter(files));
      } else if (needs_weights) {
        missing.push_back(path.empty() ? "./" : path);
      }
    }
    if (found.empty() || (found.size() == 1 && found.front().first.empty())) return std::nullopt;
    const std::string& variant = options_.variant;
    if (!variant.empty() && members_of_variant(files, variant).empty()) {
      throw no_such_variant(folder.name(), variant, files);
    }
    Checkpoint whole;
    for (const auto& [path, below] : found) {
      // As in diffusers, a part that lacks the variant has its usual weights.
      const Folder& place = below ? *below : folder;
      const bool has_variant =
          !variant.empty() && !members_of_variant(place.list(), variant).empty();
      Checkpoint part = choose(place, has_variant ? variant : "");
      if (below) account_for(place, part);
      shed_state(part, options_.limits);
      add_part(whole, path, std::move(part));
    }
    account_for(folder, whole);
    whole.layout = counted(found.size(), "part");
    if (!missing.empty()) {
      whole.notes.add_loss("parts_missing", "it lists parts that have no weights here: " +
                                                quote_some(missing, 8) + ".");
    }
    return whole;
  }

  Checkpoint read_source(const ModelFile& source) const {
    if (const Format* format = format_of_file(source)) return format->read_file(source, options_);
    const Wrapper wrapper = wrapper_of(source);
    if (wrapper == Wrapper::zip) return open_zip(source);
    if (wrapper == Wrapper::tar)
      return read_archive(source, read_tar(source), Origin::Archive::tar);
    if (const auto compression = compression_of(source.head)) {
      const Opener inner = inside(source);
      return wrapped(inner.read_source(unpacked(source, options_.limits, inner.budget_)),
                     "in " + std::string(*compression));
    }
    if (const auto non_model = identify_non_model(source)) throw Error(*non_model);

    // The name decides nothing but whose complaint will help most.
    for (const Format& format : all_formats()) {
      const std::vector<std::string_view>& usual = format.info.extensions;
      if (format.read_file != nullptr && !usual.empty() && extension_of(source.name) == usual[0]) {
        return format.read_file(source, options_);
      }
    }
    throw unsupported(source.name, "is not in any format that this version reads",
                      "`anyweights formats` lists them.");
  }

  static Checkpoint wrapped(Checkpoint checkpoint, const std::string& wrapper) {
    checkpoint.origin.is_wrapped = true;
    checkpoint.layout += (checkpoint.layout.empty() ? "" : ", ") + wrapper;
    return checkpoint;
  }

  Checkpoint open_zip(const Source& source) const {
    Archive::Members members;
    try {
      members = read_zip(source, options_.limits);
      drop_macos_metadata(members);
    } catch (const Error& error) {
      if (!options_.tolerate_damage || error.kind() != Error::Kind::corrupt) throw;
      members = salvage_zip(source, options_.limits);
      const auto completes = [&](const Format& format) {
        return format.complete_cut_zip != nullptr && format.complete_cut_zip(members);
      };
      if (!std::ranges::any_of(all_formats(), completes)) throw;
      Checkpoint checkpoint = read_archive(source, members, Origin::Archive::zip);
      checkpoint.faults.push_back(error);
      return checkpoint;
    }
    return read_archive(source, members, Origin::Archive::zip);
  }

  Checkpoint read_archive(const Source& source, const Archive::Members& members,
                          Origin::Archive kind) const {
    const std::string label = kind == Origin::Archive::zip ? "zip" : "tar";
    budget_.entering(source, options_.limits).spend(source, members);
    const Archive archive(source.name, members);
    const Format* format = format_of_directory(archive);
    if (format == nullptr) {
      if (auto foreign = identify_foreign_model(archive)) throw Error(*foreign);
      return wrapped(inside(source).search(archive, ""), "in " + label);
    }
    Checkpoint checkpoint = format->read_directory(archive, options_);
    checkpoint.layout = label;
    checkpoint.origin.archive = kind;
    for (const auto& member : members) checkpoint.members.push_back(member.second);
    account_for_members(archive, *format, checkpoint);
    return checkpoint;
  }

  // Members that may be models. Plain archives count only if there is nothing likelier.
  static Names nominate(const Directory& directory, const Names& members) {
    directory.expect(members);
    Names likely;
    Names archives;
    for (const std::string& member : members) {
      if (base_name(member).starts_with('.')) continue;
      if (has_model_extension(member)) {
        likely.push_back(member);
        continue;
      }
      const ModelFile file = ModelFile::in(directory, member);
      if (format_of_file(file) != nullptr) {
        likely.push_back(member);
      } else if (wrapper_of(file) != Wrapper::none) {
        archives.push_back(member);
      }
    }
    return likely.empty() ? archives : likely;
  }

  // Finds the model in a folder or an archive that is not itself a format.
  Checkpoint search(const Directory& directory, const std::string& variant) const {
    Checkpoint model = choose(directory, variant);
    account_for(directory, model);
    return model;
  }

  // A server is asked for the config only if there is a choice to make.
  std::optional<std::string> member_named_by_config(const Directory& directory,
                                                    const Names& members) const {
    const auto is_candidate = [](const std::string& name) {
      return name.ends_with(".safetensors")
                 ? !ShardName::parse(name)
                 : name.ends_with(kIndexSuffix) || name.ends_with(".bin");
    };
    if (directory.has_listing() && std::ranges::count_if(members, is_candidate) < 2)
      return std::nullopt;
    return weights_named_by_config(directory, options_.limits);
  }

  Checkpoint choose(const Directory& directory, const std::string& variant) const {
    const bool is_archive = dynamic_cast<const Archive*>(&directory) != nullptr;
    Names members = directory.list();
    std::erase_if(members, [](const auto& name) { return base_name(name).starts_with("._"); });
    if (!variant.empty()) {
      const Names all = std::exchange(members, members_of_variant(members, variant));
      if (members.empty()) throw no_such_variant(directory.name(), variant, all);
    } else if (const auto named = member_named_by_config(directory, members)) {
      return open_member(ModelFile::in(directory, *named));
    }
    std::optional<std::string> usual = usual_member(members, variant);
    if (const Names variants = usual ? Names() : variants_among(members);
        variants.size() == 1 && !is_archive) {
      usual = usual_member(members, variants.front());
    }
    if (usual) return open_member(ModelFile::in(directory, *usual));
    Names wholes = members;
    for (const Format& format : all_formats()) {
      const ShardHooks& hooks = format.shards;
      if (hooks.read_among != nullptr) {
        if (auto model = hooks.read_among(directory, members, options_)) return std::move(*model);
      }
      if (hooks.without_parts != nullptr)
        wholes = hooks.without_parts(directory, std::move(wholes));
    }
    const Names nominees = nominate(directory, wholes);
    if (nominees.empty()) {
      throw unsupported(directory.name(), "holds no model that this version reads",
                        is_archive
                            ? "`anyweights formats` lists the formats."
                            : "give the model's file, or the folder that it lies directly in.");
    }
    if (const auto shard = common_shard_name(nominees)) {
      const ModelFile first = ModelFile::in(directory, nominees.front());
      const Format* format = format_of_file(first);
      if (format != nullptr && format->shards.read_file_gathers) return open_source(first);
      return read_numbered_shards(directory, *shard, options_, shard_opener());
    }
    if (nominees.size() == 1) return open_source(ModelFile::in(directory, nominees.front()));

    return open_all(directory, nominees, is_archive);
  }

  Checkpoint open_all(const Directory& directory, const Names& nominees, bool is_archive) const {
    Names names;
    std::vector<std::pair<std::string, Error>> failures;
    std::vector<Checkpoint> models;
    for (const std::string& nominee : nominees) {
      try {
        Checkpoint model = open_source(ModelFile::in(directory, nominee));
        if (model.tensors.empty()) continue;
        if (models.size() == 1) shed_state(models.front(), options_.limits);
        if (!models.empty()) shed_state(model, options_.limits);
        models.push_back(std::move(model));
        names.push_back(nominee);
      } catch (const Error& error) {
        failures.emplace_back(join_path(directory.name(), nominee), error);
      }
    }
    // A file such as an ONNX model's weights.bin is nothing by itself.
    std::set<std::string_view> parts;
    for (const Checkpoint& model : models) parts.insert(model.files.begin(), model.files.end());
    Names skipped;
    for (const auto& [file, error] : failures) {
      if (parts.contains(file)) continue;
      if (error.kind() != Error::Kind::unsupported) throw Error(error);
      skipped.emplace_back(error.what());
    }
    if (models.empty()) return open_source(ModelFile::in(directory, nominees.front()));
    if (models.size() > 1 && !is_archive) {
      throw misuse(printable(directory.name()) + " holds several models: " + quote_some(names, 5),
                   "give the path of the one that you mean, or a word of its name as " +
                       option("variant") + ".");
    }
    Checkpoint found = models.size() == 1 ? std::move(models.front()) : merge(names, models);
    for (const std::string& reason : skipped)
      found.notes.add("files_passed_over", "passed over a file: " + reason);
    return found;
  }

  // No path can point into an archive, so all of its models open as one, each under its own name.
  static Checkpoint merge(const Names& names, std::vector<Checkpoint>& models) {
    Checkpoint whole;
    whole.layout = counted(models.size(), "model");
    whole.notes.add("several_models",
                    "it holds several models, whose tensors are named after them: " +
                        quote_some(names) + ". Choose one with " + option("root") + ".");
    for (std::size_t i = 0; i < models.size(); ++i) {
      absorb(whole, as_utf8(names[i]) + ".", std::move(models[i]));
    }
    return whole;
  }

  const OpenOptions& options_;
  int wrappers_;
  UnpackBudget budget_;
};

}  // namespace

Checkpoint read_file(const ModelFile& file, const OpenOptions& options) {
  return Opener(options).open_source(file);
}

Checkpoint read_file_or_index(const ModelFile& file, const OpenOptions& options) {
  return Opener(options).open_member(file);
}

Checkpoint read_folder(const Folder& folder, const OpenOptions& options) {
  return Opener(options).open_folder(folder);
}

void complete(Checkpoint& model, const Limits& limits) {
  const Format* format = find_format(model.format);
  if (format != nullptr && format->shards.after_joining != nullptr) {
    format->shards.after_joining(model, limits);
  }
  account_for_state(model, limits);
}

}  // namespace anyweights
