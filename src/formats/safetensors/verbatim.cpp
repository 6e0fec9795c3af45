#include <algorithm>

#include "anyweights/safetensors.h"
#include "formats/common/writing.h"
#include "formats/safetensors/safetensors.h"
#include "io/file_system.h"
#include "views/joined.h"

namespace anyweights::safetensors {
namespace {

OutputFile lay_out_verbatim(const Checkpoint& model, const std::string& path) {
  require_writable(model.tensors, format());
  std::vector<const Tensor*> listed;
  listed.reserve(model.tensors.size());
  for (const Tensor& tensor : model.tensors) listed.push_back(&tensor);
  return lay_out_file(path, listed, model.metadata);
}

}  // namespace

Checkpoint open_verbatim(const std::string& path, const OpenOptions& options) {
  const FileSystem files(options.session);
  return read_as_stored(files.open(files.resolve(path)), options);
}

Checkpoint open_verbatim(BytesPtr bytes, const std::string& name, const OpenOptions& options) {
  return read_as_stored({name, std::move(bytes)}, options);
}

void save_verbatim(const Checkpoint& model, const std::string& path, const SaveOptions& options) {
  Output output{.files = {}, .named = path};
  output.files.push_back(lay_out_verbatim(model, path));
  write_output(output, options);
}

BytesPtr serialize_verbatim(const Checkpoint& model) {
  OutputFile file = lay_out_verbatim(model, "the data");
  std::erase_if(file.parts, [](const OutputFile::Part& part) { return part.data->size() == 0; });
  std::ranges::sort(file.parts, {}, &OutputFile::Part::offset);
  std::vector<BytesPtr> parts;
  parts.reserve(file.parts.size());
  for (OutputFile::Part& part : file.parts) parts.push_back(std::move(part.data));
  return joined(std::move(parts));
}

}  // namespace anyweights::safetensors
