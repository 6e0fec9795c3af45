#include "formats/save.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "formats/routes.h"
#include "formats/shards.h"

namespace anyweights {
namespace {

// A path with one of these asks for that format, and is never taken for a folder's name.
constexpr auto kForeignExtensions =
    std::to_array<std::string_view>({".onnx", ".npz", ".npy", ".h5", ".keras", ".pb", ".tflite",
                                     ".pkl", ".engine", ".mlmodel", ".mlpackage"});

constexpr const char* kWritableHint = "end the name in .safetensors or .gguf.";

const Format& format_named(const std::string& name) {
  const auto formats = all_formats();
  const auto found = std::ranges::find(formats, lowercase(name),
                                       [](const Format& format) { return format.info.name; });
  if (found == formats.end() || found->write == nullptr) {
    throw misuse(quote(name) + " is not a format that this version writes",
                 "`anyweights formats` lists them.");
  }
  return *found;
}

const Format* format_of_path(const std::string& path) {
  const std::string extension = extension_of(path);
  bool known = std::ranges::count(kForeignExtensions, extension) > 0;
  for (const Format& format : all_formats()) {
    if (std::ranges::count(format.info.extensions, extension) == 0) continue;
    if (format.write != nullptr) return &format;
    known = true;
  }
  if (auto route = needs_a_graph(path, {}, "weights.safetensors")) throw Error(*route);
  if (known) throw unsupported(path, "names a format that cannot be written", kWritableHint);
  return nullptr;
}

}  // namespace

Target resolve_target(const std::string& path, const SaveOptions& options, bool prefer_folder) {
  if (path.empty()) throw misuse("the output path is empty");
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
                   "end it in .safetensors or .gguf, end it in / to write a folder, or use --to.");
    }
  }
  const Format* format = chosen != nullptr ? chosen : &format_named("safetensors");
  return {format, {path, "model", std::string(format->info.extensions.front()), true}, true};
}

std::optional<Error> obstacle_to_saving(const Tensor& tensor, const Format& format) {
  if (const Error* absence = tensor.data->absence()) return about_tensor(tensor.name, *absence);
  if (format.holds(tensor.dtype)) return std::nullopt;
  const DTypeInfo& type = info(tensor.dtype);
  return unsupported("tensor " + quote(tensor.name),
                     fmt::format("is {} ({}), which {} cannot hold", type.name, type.array_name,
                                 format.info.name));
}

void SaveCheck::admit(const Tensor& tensor) {
  if (const auto obstacle = obstacle_to_saving(tensor, *format_)) throw Error(*obstacle);
  if (!is_utf8(tensor.name)) throw misuse("the name " + quote(tensor.name) + " is not UTF-8");
  if (byte_count(tensor.dtype, tensor.shape) != tensor.data->size()) {
    throw breaking(
        "invalid shape, data type, or offset for tensor",
        misuse(fmt::format("tensor {} is {} {}, which does not fit its {}", quote(tensor.name),
                           info(tensor.dtype).name, shape_text(tensor.shape),
                           counted(tensor.data->size(), "byte"))));
  }
  if (!names_.insert(tensor.name).second)
    throw misuse("two tensors are named " + quote(tensor.name));
}

Output lay_out(const Checkpoint& checkpoint, const Target& target, const SaveOptions& options) {
  SaveCheck check(*target.format);
  for (const Tensor& tensor : checkpoint.tensors) check.admit(tensor);
  return target.format->write(checkpoint, target.destination, options);
}

}  // namespace anyweights
