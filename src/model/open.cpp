// The ways to open a model, and what every model gets on its way out.

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "formats/common/shards.h"
#include "io/file_system.h"
#include "model/account.h"
#include "model/folder.h"
#include "model/search.h"
#include "model/variants.h"

namespace anyweights {
namespace {

// Readers mark a damaged tensor as absent, because they meet it before it has a name.
Checkpoint finished(Checkpoint checkpoint, const std::string& path, const OpenOptions& options) {
  checkpoint.path = path;
  checkpoint.origin.limits = options.limits;
  check_tensor_limit(path, checkpoint.tensors.size(), options.limits);
  if (!checkpoint.parts.empty() || checkpoint.origin.is_wrapped) {
    DistinctNames distinct;
    for (Tensor& tensor : checkpoint.tensors) tensor.name = distinct.claim(tensor.name);
  }
  complete(checkpoint, options.limits);
  note_passed_over(checkpoint);
  note_unread(checkpoint);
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
  const std::shared_ptr<const Folder> folder = files.folder(path);
  Checkpoint checkpoint = read_folder(*folder, options);
  checkpoint.origin.kind = Origin::Kind::folder;
  if (checkpoint.folder) return checkpoint;
  const Format* format = find_format(checkpoint.format);
  const std::string below(format != nullptr ? format->shards.config_folder : "");
  const bool lies_below = !below.empty() && !folder->contains(kConfigFile) &&
                          folder->contains(join_path(below, kConfigFile)) &&
                          !folder->leads_outside(below);
  checkpoint.folder = pin_folder(files, lies_below ? join_path(path, below) : path);
  return checkpoint;
}

Checkpoint open_one_file(const FileSystem& files, const std::string& path,
                         const OpenOptions& options) {
  if (!options.variant.empty()) throw no_such_variant(path, options.variant, {});
  const std::shared_ptr<const Folder> parent = files.folder(parent_of(path));
  ModelFile file = ModelFile::alone(files.open(resolve_prefix(files, *parent, path)));
  file.directory = parent.get();
  file.member = base_name(file.name);
  Checkpoint checkpoint = read_file_or_index(file, options);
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

bool has_whole_tensors(const std::string& path, const OpenOptions& options) {
  try {
    const Checkpoint rest =
        open(path, {.limits = options.limits, .tolerate_damage = true, .variant = options.variant});
    return std::ranges::any_of(
        rest.tensors, [](const Tensor& tensor) { return tensor.data->absence() == nullptr; });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Checkpoint open(const std::string& path, const OpenOptions& options) {
  const FileSystem files(options.session);
  const std::string name = files.resolve(path);
  const auto opening = files.is_folder(name) ? open_folder : open_one_file;
  Checkpoint checkpoint;
  try {
    checkpoint = finished(opening(files, name, options), name, options);
  } catch (const Error& error) {
    if (options.tolerate_damage || is_url(name) || !may_be_salvaged(error)) throw;
    if (has_whole_tensors(name, options)) throw with_salvage_hint(error);
    throw;
  }
  checkpoint.origin.session = files.session();
  files.take_warnings(checkpoint.notes);
  return checkpoint;
}

Checkpoint open(BytesPtr bytes, const std::string& name, const OpenOptions& options) {
  if (!options.variant.empty()) throw no_such_variant(name, options.variant, {});
  return finished(read_file(ModelFile::alone({name, std::move(bytes)}), options), name, options);
}

std::pair<Checkpoint, Checkpoint> open_both(const std::string& a, const std::string& b,
                                            const OpenOptions& options) {
  OpenOptions plain = options;
  plain.variant.clear();
  std::optional<Error> lack;
  const auto open_one = [&](const std::string& path) {
    try {
      return open(path, options);
    } catch (const Error& error) {
      if (error.code() != kNoSuchVariant) throw;
      if (lack) throw Error(*lack);
      lack = error;
      return open(path, plain);
    }
  };
  Checkpoint first = open_one(a);
  return {std::move(first), open_one(b)};
}

}  // namespace anyweights
