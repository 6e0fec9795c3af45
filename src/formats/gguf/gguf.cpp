// The entry in the list of formats, and the joining of split files.

#include "formats/gguf/gguf.h"

#include <fmt/format.h>

#include <unordered_set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/common/patch.h"
#include "formats/common/shards.h"
#include "formats/gguf/metadata.h"
#include "formats/gguf/types.h"

namespace anyweights::gguf {
namespace {

Checkpoint read_part(const ModelFile& any, const ShardName& name, const OpenOptions& options) {
  const Source source = any.neighbour(name.text());
  Checkpoint part = read_one(source, options);
  part.files = {source.name};
  if (find_count(part.metadata, kSplitNumberKey) != name.number - 1 ||
      find_count(part.metadata, kSplitCountKey) != name.count) {
    throw damaged(source.name,
                  fmt::format("it is not part {} of {}, as its name says", name.number, name.count),
                  "the parts may have been renamed, or be of different models.");
  }
  return part;
}

Checkpoint read_parts(const ModelFile& any, ShardName name, const OpenOptions& options) {
  std::vector<std::string> parts;
  for (name.number = 1; name.number <= name.count; ++name.number) {
    parts.push_back(parent_of(any.member) + name.text());
  }
  if (any.directory != nullptr) any.directory->expect(parts);
  name.number = 1;
  Checkpoint whole = read_part(any, name, options);
  for (name.number = 2; name.number <= name.count; ++name.number) {
    try {
      const Checkpoint part = read_part(any, name, options);
      whole.files.push_back(part.files.front());
      whole.tensors.insert(whole.tensors.end(), part.tensors.begin(), part.tensors.end());
      check_tensor_limit(any.name, whole.tensors.size(), options.limits);
      whole.faults.insert(whole.faults.end(), part.faults.begin(), part.faults.end());
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::corrupt) throw;
      report_fault(whole, options, error);
    }
  }
  std::unordered_set<std::string_view> names;
  for (const Tensor& tensor : whole.tensors) {
    if (names.insert(tensor.name).second) continue;
    throw damaged(any.name, "two of its parts hold a tensor " + quote(tensor.name));
  }
  const std::uint64_t promised =
      find_count(whole.metadata, kSplitTensorsKey).value_or(names.size());
  if (whole.faults.empty() && promised != names.size()) {
    throw damaged(
        any.name,
        fmt::format("its parts hold {} and not {}", counted(names.size(), "tensor"), promised),
        "the parts may be of different models.");
  }
  whole.layout += ", " + counted(name.count, "shard");
  return whole;
}

// ComfyUI stores a tensor in rows of whole blocks, and its shape under a key.
std::map<std::string, Shape> true_shapes(const Checkpoint& model) {
  constexpr std::string_view kPrefix = "comfy.gguf.orig_shape.";
  std::map<std::string, Shape> shapes;
  for (const auto& [key, text, typed] : model.metadata.entries) {
    if (!key.starts_with(kPrefix) || !typed || !typed->is_list) continue;
    const auto take = [&]<class Size>(const std::vector<Size>& sizes) {
      if constexpr (std::is_integral_v<Size>) {
        shapes[key.substr(kPrefix.size())].assign(sizes.begin(), sizes.end());
      }
    };
    std::visit(take, typed->items);
  }
  return shapes;
}

void note_true_shapes(Checkpoint& model, const std::string& file, const Limits& limits) {
  const std::map<std::string, Shape> shapes = true_shapes(model);
  std::vector<std::string> names;
  for (const Tensor& tensor : model.tensors) {
    const auto found = shapes.find(tensor.name);
    if (found == shapes.end() || found->second == tensor.shape) continue;
    check_rank_limit(file, found->second.size(), limits);
    if (element_count(found->second) != element_count(tensor.shape)) {
      model.notes.add("true_shape_ignored", "ComfyUI's shape for " + quote(tensor.name) +
                                                " has another number of elements, and is ignored.");
    } else {
      names.push_back(tensor.name);
    }
  }
  if (names.empty()) return;
  model.notes.add("stored_reshaped",
                  "as ComfyUI's convention has it, some tensors are stored in other shapes than "
                  "their own, which they have everywhere but in GGUF: " +
                      quote_some(names) + ".");
}

Checkpoint read(const ModelFile& file, const OpenOptions& options) {
  Checkpoint checkpoint = read_one(file, options);
  if (const std::uint64_t count = find_count(checkpoint.metadata, kSplitCountKey).value_or(0);
      count > 1) {
    const auto name = ShardName::parse(base_name(file.member));
    if (!name || name->count != count) {
      throw unsupported(
          file.name,
          fmt::format("is one of {} parts, and its name does not lead to the others", count),
          fmt::format("keep them in one folder, named as in model-00001-of-{:05}.gguf.", count));
    }
    checkpoint = read_parts(file, *name, options);
  }
  for (const auto key : {kSplitNumberKey, kSplitCountKey, kSplitTensorsKey}) {
    checkpoint.metadata.erase(key);
  }
  note_true_shapes(checkpoint, file.name, options.limits);
  return checkpoint;
}

}  // namespace

Format format() {
  return {
      .info = {"gguf", "llama.cpp models, quantized or not, whole or split", {".gguf"}, true},
      .probe_file = [](const ModelFile& file) { return file.head.starts_with(kMagic); },
      .read_file = read,
      .true_shapes = true_shapes,
      .shards = {.read_file_gathers = true},
      .write = {.lay_out = write, .holds = [](DType dtype) { return id_of(dtype).has_value(); }},
      .patch = {.list_copies = copy_model},
      .edit = edit_hooks(),
  };
}

}  // namespace anyweights::gguf
