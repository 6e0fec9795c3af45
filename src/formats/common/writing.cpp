#include "formats/common/writing.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/graph_hints.h"
#include "formats/safetensors/aliases.h"
#include "formats/safetensors/checksums.h"
#include "formats/safetensors/state.h"
#include "io/remote.h"

namespace anyweights {
namespace {

// A path with one of these asks for that format, and is never taken for a folder's name.
constexpr auto kForeignExtensions =
    std::to_array<std::string_view>({".onnx", ".nemo", ".npy", ".h5", ".keras", ".pb", ".tflite",
                                     ".pkl", ".engine", ".mlmodel", ".mlpackage"});

constexpr const char* kWritableHint = "end the name in .safetensors, .gguf, .pt, .npz or .index.";

constexpr std::array kKeysOfOneFile = {safetensors::kAliasesKey, safetensors::kChecksumsKey,
                                       safetensors::kStateKey, safetensors::kTiesKey};

const Format& format_named(const std::string& name) {
  const auto formats = all_formats();
  const auto found = std::ranges::find(formats, lowercase(name),
                                       [](const Format& format) { return format.info.name; });
  if (found == formats.end() || found->write == nullptr) {
    Nearest nearest(name);
    for (const Format& format : formats) {
      if (format.write != nullptr) nearest.consider(format.info.name);
    }
    throw misuse(quote(name) + " is not a format that this version writes",
                 nearest.hint("`anyweights formats` lists them."));
  }
  return *found;
}

const Format* format_of_path(const std::string& path) {
  const std::string extension = extension_of(path);
  const bool foreign = std::ranges::count(kForeignExtensions, extension) > 0;
  bool read_only = foreign;
  for (const Format& format : all_formats()) {
    if (std::ranges::count(format.info.extensions, extension) == 0) continue;
    if (format.write != nullptr && !foreign) return &format;
    read_only = true;
  }
  if (auto route = needs_a_graph(path, {}, "weights.safetensors")) throw Error(*route);
  if (read_only) throw unsupported(path, "names a format that cannot be written", kWritableHint);
  return nullptr;
}

}  // namespace

Target resolve_target(const std::string& path, const SaveOptions& options, bool prefer_folder) {
  if (path.empty()) throw misuse("the output path is empty");
  require_local(path);
  const Format* chosen = options.format.empty() ? nullptr : &format_named(options.format);
  const bool sharded = options.max_shard_size != 0;
  if (!path.ends_with('/') && !is_folder(path)) {
    const bool names_index = sharded && path.ends_with(kIndexSuffix);
    const std::string file = path.substr(0, path.size() - (names_index ? kIndexSuffix.size() : 0));
    if (const Format* format = chosen != nullptr ? chosen : format_of_path(file)) {
      const std::string name = base_name(file);
      const std::size_t dot = name.size() - extension_of(name).size();
      const bool named_for_it = std::ranges::count(format->info.extensions, extension_of(name)) > 0;
      if (named_for_it || !sharded) {
        return {format, {parent_of(file), name.substr(0, dot), name.substr(dot), sharded}};
      }
    }
    if (!prefer_folder && !sharded) {
      throw misuse("cannot tell the format of " + printable(path) + " from its name",
                   "end it in .safetensors, .gguf, .pt, .npz or .index, end it in / to write a "
                   "folder, or use " +
                       option("to") + ".");
    }
  }
  const Format* format = chosen != nullptr ? chosen : &format_named("safetensors");
  // The name that Hugging Face libraries look for.
  if (format->info.name == "pytorch") return {format, {path, "pytorch_model", ".bin", true}, true};
  return {format, {path, "model", std::string(format->info.extensions.front()), true}, true};
}

std::optional<Error> obstacle_to_saving(const Tensor& tensor, const Format& format) {
  if (const Error* absence = tensor.data->absence()) return about_tensor(tensor.name, *absence);
  if (format.holds(tensor.dtype)) return std::nullopt;
  const DTypeInfo& type = info(tensor.dtype);
  return unsupported(
      "tensor " + quote(tensor.name),
      fmt::format("is {} ({}), which {} cannot hold", type.name, type.array_name, format.info.name),
      type.kind == DTypeInfo::Kind::floating ? option("dtype", "f32") + " widens it exactly." : "");
}

void SaveCheck::admit(const Tensor& tensor) {
  if (const auto obstacle = obstacle_to_saving(tensor, *format_)) throw Error(*obstacle);
  if (!is_utf8(tensor.name)) throw misuse("the name " + quote(tensor.name) + " is not UTF-8");
  if (byte_count(tensor.dtype, tensor.shape) != tensor.data->size()) {
    throw with_rule(
        "invalid shape, data type, or offset for tensor",
        misuse(fmt::format("tensor {} is {} {}, which does not fit its {}", quote(tensor.name),
                           info(tensor.dtype).name, shape_text(tensor.shape),
                           counted(tensor.data->size(), "byte"))));
  }
  if (!names_.insert(tensor.name).second)
    throw misuse("two tensors are named " + quote(tensor.name));
}

void note_lost_metadata(const Checkpoint& checkpoint, Output& output) {
  std::vector<std::string> keys;
  for (const Metadata::Entry& entry : checkpoint.metadata.entries) {
    if (entry.key != "format") keys.push_back(entry.key);  // It only names a framework.
  }
  if (keys.empty()) return;
  output.notes.add_loss(
      "metadata_left_out",
      "left out the metadata, which this format has no place for: " + quote_some(keys) + ".");
}

void refuse_tied_once(const SaveOptions& options, std::string_view format) {
  if (options.tied != Tied::once) return;
  throw misuse(fmt::format("{} cannot store a tensor once under several names", format),
               "leave out " + option("tied", "once") + ".");
}

Output lay_out(const Checkpoint& checkpoint, const Target& target, const SaveOptions& options) {
  SaveCheck check(*target.format);
  for (const Tensor& tensor : checkpoint.tensors) check.admit(tensor);
  const auto is_there = [&](std::string_view key) {
    return checkpoint.metadata.find(key) != nullptr;
  };
  if (std::ranges::none_of(kKeysOfOneFile, is_there)) {
    return target.format->write(checkpoint, target.destination, options);
  }
  Checkpoint bare = checkpoint;
  for (const std::string_view key : kKeysOfOneFile) bare.metadata.erase(key);
  bare.metadata.declared = false;
  return target.format->write(bare, target.destination, options);
}

}  // namespace anyweights
