#include "model/target.h"

#include <algorithm>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/common/writing.h"
#include "io/file_system.h"
#include "io/output_path.h"

namespace anyweights {
namespace {

constexpr const char* kWritableNames = ".safetensors, .gguf, .pt, .npz or .index";

const Format& writable_format_named(const std::string& name) {
  const Format* found = find_format(lowercase(name));
  if (found != nullptr && found->write.lay_out != nullptr) return *found;
  Nearest nearest(name);
  for (const Format& format : all_formats()) {
    if (format.write.lay_out != nullptr) nearest.consider(format.info.name);
  }
  throw misuse(quote(name) + " is not a format that this version writes",
               nearest.hint("`anyweights formats` lists them."));
}

// Null if its extension is of no format.
const Format* writable_format_for(const std::string& path) {
  const std::string extension = extension_of(path);
  bool is_read_only = false;
  for (const Format& format : all_formats()) {
    if (std::ranges::count(format.info.extensions, extension) == 0) continue;
    if (format.write.lay_out != nullptr && extension != format.write.read_only_extension) {
      return &format;
    }
    is_read_only = true;
  }
  if (!is_read_only) return nullptr;
  throw unsupported(path, "names a format that cannot be written",
                    std::string("end the name in ") + kWritableNames + ".");
}

Destination destination_of(const std::string& file, bool owns_stem) {
  const std::string name = base_name(file);
  const std::size_t dot = name.size() - extension_of(name).size();
  return {parent_of(file), name.substr(0, dot), name.substr(dot), owns_stem};
}

}  // namespace

Destination destination_in(const std::string& folder, const Format& format) {
  std::string name(format.write.name_in_folder);
  if (name.empty()) name = "model" + std::string(format.info.extensions.front());
  return destination_of(join_path(folder, name), true);
}

Target resolve_target(const std::string& path, const SaveOptions& options, bool prefer_folder) {
  require_writable_place(path);
  if (auto refusal = needs_a_graph(path, options.format, "weights.safetensors"))
    throw Error(*refusal);
  const Format* chosen = options.format.empty() ? nullptr : &writable_format_named(options.format);
  const Format* fallback = chosen != nullptr ? chosen : &default_format();
  if (inherited_descriptor(path)) return {fallback, destination_of(path, false)};

  const bool sharded = options.max_shard_size != 0;
  if (!path.ends_with('/') && !output_folder(path)) {
    const std::string file = sharded ? without_end(path, kIndexSuffix) : path;
    if (const Format* format = chosen != nullptr ? chosen : writable_format_for(file)) {
      const bool named_for_it = std::ranges::count(format->info.extensions, extension_of(file)) > 0;
      if (named_for_it || !sharded) return {format, destination_of(file, sharded)};
    }
    if (!prefer_folder && !sharded) {
      throw misuse("cannot tell the format of " + printable(path) + " from its name",
                   std::string("end it in ") + kWritableNames +
                       ", end it in / to write a folder, or use " + option("to") + ".");
    }
  }
  return {fallback, destination_in(path, *fallback), true};
}

Output lay_out(Checkpoint& model, const Target& target, const SaveOptions& options) {
  require_writable(model.tensors, *target.format);
  for (const Format& format : all_formats()) {
    for (const std::string_view key : format.write.own_keys) {
      if (model.metadata.find(key) == nullptr) continue;
      model.metadata.erase(key);
      model.metadata.declared = false;
    }
  }
  return target.format->write.lay_out(model, target.destination, options);
}

}  // namespace anyweights
