#include "formats/common/writing.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

std::optional<Error> obstacle_to_saving(const Tensor& tensor, const Format& format) {
  if (const Error* absence = tensor.data->absence()) return about_tensor(tensor.name, *absence);
  if (format.write.holds(tensor.dtype)) return std::nullopt;
  const DTypeInfo& type = info(tensor.dtype);
  return unsupported(
      "tensor " + quote(tensor.name),
      fmt::format("is {} ({}), which {} cannot hold", type.name, type.array_name, format.info.name),
      type.kind == DTypeInfo::Kind::floating ? option("dtype", "f32") + " widens it exactly." : "");
}

std::optional<std::string_view> repeated_name(std::span<const Tensor> tensors) {
  // Most writers sort them.
  if (std::ranges::adjacent_find(tensors, std::greater_equal{}, &Tensor::name) == tensors.end())
    return std::nullopt;
  // Sorting hashes is several times faster, and smaller, than a set of names.
  std::vector<std::pair<std::size_t, std::string_view>> names;
  names.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    names.emplace_back(std::hash<std::string>{}(tensor.name), tensor.name);
  }
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  return twice != names.end() ? std::optional(twice->second) : std::nullopt;
}

Error name_is_taken(std::string_view name) {
  return misuse("two tensors are named " + quote(name));
}

void require_writable(std::span<const Tensor> tensors, const Format& format) {
  for (const Tensor& tensor : tensors) {
    if (const auto obstacle = obstacle_to_saving(tensor, format)) throw Error(*obstacle);
    if (!is_utf8(tensor.name)) throw misuse("the name " + quote(tensor.name) + " is not UTF-8");
    if (byte_count(tensor.dtype, tensor.shape) == tensor.data->size()) continue;
    throw with_rule(
        "invalid shape, data type, or offset for tensor",
        misuse(fmt::format("tensor {} is {} {}, which does not fit its {}", quote(tensor.name),
                           info(tensor.dtype).name, shape_text(tensor.shape),
                           counted(tensor.data->size(), "byte"))));
  }
  if (const auto twice = repeated_name(tensors)) throw name_is_taken(*twice);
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

}  // namespace anyweights
