#include "core/errors.h"
#include "core/text.h"
#include "formats/safetensors/safetensors.h"

namespace anyweights::safetensors {
namespace {

// It is padded so that the data moves by whole blocks, which a file system can then share.
EditHooks::Header edited_header(const Source& source, const Checkpoint& stored,
                                const Metadata& metadata) {
  constexpr std::uint64_t kWorthSharing = 1 << 20;
  std::vector<const Tensor*> tensors;
  std::uint64_t size = 0;
  for (const Tensor& tensor : stored.tensors) {
    if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
    tensors.push_back(&tensor);
    size += tensor.data->size();
  }
  const std::uint64_t start = source.bytes->size() - size;
  const bool keeps_phase = size >= kWorthSharing && start % kLengthBytes == 0;
  const std::uint64_t step = keeps_phase ? kDiskBlockBytes : kLengthBytes;
  return {header_for(source.name, tensors, metadata, step, keeps_phase ? start : 0), start};
}

Metadata::Entry text_entry_for(const Setting& setting, const Metadata::Entry* /*old*/) {
  if (!setting.type.empty() && setting.type != "str" && setting.type != "string") {
    throw misuse("safetensors holds only text, so " + quote(setting.key) + " cannot be " +
                     quote(setting.type),
                 "leave out the type.");
  }
  return {setting.key, setting.value};
}

}  // namespace

EditHooks edit_hooks() {
  return {.read = read_as_stored, .entry_for = text_entry_for, .header = edited_header};
}

}  // namespace anyweights::safetensors
