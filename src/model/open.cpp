// From a path to a format: through compression, archives, folders and indexes of shards.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "codecs/json.h"
#include "codecs/tar.h"
#include "codecs/zip.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/format.h"
#include "io/compression.h"
#include "io/file_system.h"
#include "model/account.h"
#include "model/detect.h"
#include "model/folder.h"
#include "model/shards.h"

namespace anyweights {
namespace {

using Names = std::vector<std::string>;

template <class Predicate>
Names filtered(const Names& names, const Predicate& wanted) {
  Names found;
  std::ranges::copy_if(names, std::back_inserter(found), wanted);
  return found;
}

// The one member that the conventions point to, if any.
std::optional<std::string> usual_member(const Names& members) {
  for (const std::string_view usual : kUsualNames) {
    const Names found =
        filtered(members, [&](const auto& name) { return base_name(name) == usual; });
    if (found.size() > 1) return std::nullopt;
    if (found.size() == 1) return found.front();
  }
  const Names indexes =
      filtered(members, [](const auto& name) { return name.ends_with(kIndexSuffix); });
  return indexes.size() == 1 ? std::optional(indexes.front()) : std::nullopt;
}

std::optional<ShardName> common_shard_name(const Names& members) {
  const auto first = ShardName::parse(members.front());
  const auto in_set = [&](const std::string& name) {
    auto shard = ShardName::parse(name);
    if (shard) shard->number = first->number;
    return shard && shard->text() == members.front();
  };
  return first && std::ranges::all_of(members, in_set) ? first : std::nullopt;
}

class Opener {
 public:
  explicit Opener(const OpenOptions& options, int wrappers = 0, UnpackBudget budget = {})
      : options_(options), wrappers_(wrappers), budget_(std::move(budget)) {}

  // The same as `open_source`, and an index of shards too.
  Checkpoint open_member(const ModelFile& file) const {
    if (looks_like_json_object(file.head) && format_of_file(file) == nullptr) {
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
    std::optional<Checkpoint> checkpoint = read_as_format(folder);
    return checkpoint ? std::move(*checkpoint) : search(folder, false);
  }

 private:
  OpenShard shard_opener() const {
    return [this](const Source& shard) { return open_source(ModelFile::alone(shard)); };
  }

  Opener inside(const Source& wrapper) const {
    check_archive_depth(wrapper.name, wrappers_ + 1);
    return Opener(options_, wrappers_ + 1, budget_.entering(wrapper, options_.limits));
  }

  Checkpoint read_source(const ModelFile& source) const {
    const std::string& head = source.head;
    if (const Format* format = format_of_file(source)) return format->read_file(source, options_);
    if (looks_like_zip(head)) return open_zip(source);
    if (looks_like_tar(head)) return read_archive(source, read_tar(source), Origin::Archive::tar);
    if (const auto compression = compression_of(head)) {
      const Opener inner = inside(source);
      return wrapped(inner.read_source(unpacked(source, options_.limits, inner.budget_)),
                     "in " + std::string(*compression));
    }
    if (const auto non_model = identify_non_model(source)) throw Error(*non_model);

    // The name decides nothing but whose complaint will help most.
    for (const Format& format : all_formats()) {
      if (format.read_file != nullptr && extension_of(source.name) == format.info.extensions[0]) {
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
    std::optional<Checkpoint> checkpoint = read_as_format(archive);
    if (!checkpoint) return wrapped(inside(source).search(archive, true), "in " + label);
    checkpoint->layout = label;
    checkpoint->origin.archive = kind;
    for (const auto& member : members) checkpoint->members.push_back(member.second);
    return std::move(*checkpoint);
  }

  std::optional<Checkpoint> read_as_format(const Directory& directory) const {
    const Format* format = format_of_directory(directory);
    if (format == nullptr) return std::nullopt;
    return format->read_directory(directory, options_);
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
      if (format_of_file(file) != nullptr) likely.push_back(member);
      if (looks_like_zip(file.head) || looks_like_tar(file.head) || compression_of(file.head)) {
        archives.push_back(member);
      }
    }
    return likely.empty() ? archives : likely;
  }

  // Finds the model in a folder or an archive that is not itself a format.
  Checkpoint search(const Directory& directory, bool is_archive) const {
    Checkpoint model = choose(directory, is_archive);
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

  Checkpoint choose(const Directory& directory, bool is_archive) const {
    const Names members = filtered(directory.list(), [](const std::string& name) {
      return !base_name(name).starts_with("._");
    });
    if (const auto named = member_named_by_config(directory, members)) {
      return open_member(ModelFile::in(directory, *named));
    }
    if (const auto usual = usual_member(members)) {
      return open_member(ModelFile::in(directory, *usual));
    }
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

    Names names;
    std::vector<std::pair<std::string, Error>> failures;
    std::vector<Checkpoint> models;
    for (const std::string& nominee : nominees) {
      try {
        Checkpoint model = open_source(ModelFile::in(directory, nominee));
        if (model.tensors.empty()) continue;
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
                   "give the path of the one that you mean.");
    }
    Checkpoint found = models.size() == 1 ? std::move(models.front()) : merge(names, models);
    for (const std::string& reason : skipped)
      found.notes.add("files_passed_over", "passed over a file: " + reason);
    return found;
  }

  // No path can point into an archive, so all of its models open as one, each under its own name.
  static Checkpoint merge(const Names& names, std::vector<Checkpoint>& models) {
    Checkpoint whole;
    whole.format = models.front().format;
    whole.layout = counted(models.size(), "model");
    whole.notes.add("several_models",
                    "it holds several models, whose tensors are named after them: " +
                        quote_some(names) + ". Choose one with " + option("root") + ".");
    DistinctNames distinct;
    for (std::size_t i = 0; i < models.size(); ++i) {
      const std::string prefix = as_utf8(names[i]);
      for (Tensor& tensor : models[i].tensors) {
        tensor.name = distinct.claim(join_name(prefix, tensor.name));
        whole.tensors.push_back(std::move(tensor));
      }
      for (const auto& extra : models[i].extras) whole.extras.push_back(join_name(prefix, extra));
      std::ranges::move(models[i].files, std::back_inserter(whole.files));
      std::ranges::move(models[i].members, std::back_inserter(whole.members));
      whole.notes.append(models[i].notes);
      std::ranges::move(models[i].faults, std::back_inserter(whole.faults));
    }
    return whole;
  }

  const OpenOptions& options_;
  int wrappers_;
  UnpackBudget budget_;
};

// Readers mark a damaged tensor as absent, because they meet it before it has a name.
Checkpoint finished(Checkpoint checkpoint, const std::string& path, const OpenOptions& options) {
  checkpoint.path = path;
  checkpoint.origin.limits = options.limits;
  check_tensor_limit(path, checkpoint.tensors.size(), options.limits);
  const Format* format = find_format(checkpoint.format);
  if (format != nullptr && format->shards.after_joining != nullptr) {
    format->shards.after_joining(checkpoint, options.limits);
  }
  if (options.tolerate_damage) return checkpoint;
  for (const Tensor& tensor : checkpoint.tensors) {
    const Error* absence = tensor.data->absence();
    if (absence != nullptr && absence->kind() == Error::Kind::corrupt) {
      throw about_tensor(tensor.name, *absence);
    }
  }
  return checkpoint;
}

// `path` itself, unless there is no such file and it is the prefix of a model's files.
std::string resolve_prefix(const FileSystem& files, const Folder& parent, const std::string& path) {
  if (!files.is_missing(path) || !files.is_folder(parent.name() + ".")) return path;
  for (const Format& format : all_formats()) {
    if (format.shards.member_for_prefix == nullptr) continue;
    if (auto member = format.shards.member_for_prefix(parent, base_name(path))) {
      return parent.name() + *member;
    }
  }
  return path;
}

Checkpoint open_folder(const FileSystem& files, const std::string& path,
                       const OpenOptions& options) {
  Checkpoint checkpoint = Opener(options).open_folder(*files.folder(path));
  checkpoint.origin.kind = Origin::Kind::folder;
  checkpoint.folder = pin_folder(files, path);
  return checkpoint;
}

Checkpoint open_one_file(const FileSystem& files, const std::string& path,
                         const OpenOptions& options) {
  const std::shared_ptr<const Folder> parent = files.folder(parent_of(path));
  ModelFile file = ModelFile::alone(files.open(resolve_prefix(files, *parent, path)));
  file.directory = parent.get();
  file.member = base_name(file.name);
  Checkpoint checkpoint = Opener(options).open_member(file);
  checkpoint.origin.kind = Origin::Kind::file;
  if (path.ends_with(kIndexSuffix)) {
    checkpoint.origin.kind = Origin::Kind::index;
    checkpoint.folder = pin_folder(files, parent->name());
  }
  const auto shard = ShardName::parse(base_name(path));
  if (shard && shard->count > 1 && checkpoint.files.size() == 1) {
    checkpoint.notes.add("one_shard",
                         fmt::format("this is shard {} of {}; its folder opens as the whole model.",
                                     shard->number, shard->count));
  }
  return checkpoint;
}

}  // namespace

Checkpoint open(const std::string& path, const OpenOptions& options) {
  const FileSystem files(options.session);
  const std::string name = files.resolve(path);
  const auto opening = files.is_folder(name) ? open_folder : open_one_file;
  Checkpoint checkpoint = finished(opening(files, name, options), name, options);
  checkpoint.origin.session = files.session();
  files.take_warnings(checkpoint.notes);
  return checkpoint;
}

Checkpoint open(BytesPtr bytes, const std::string& name, const OpenOptions& options) {
  return finished(Opener(options).open_source(ModelFile::alone({name, std::move(bytes)})), name,
                  options);
}

}  // namespace anyweights
