#include "formats/coreml/reading.h"

#include "core/errors.h"
#include "core/limits.h"

namespace anyweights::coreml {

std::string Reading::claim(const std::string& name) {
  name_bytes += name.size();
  if (name_bytes > options.limits.header_bytes) {
    throw over_limit(path, "its names take over " + human_bytes(name_bytes), options.limits,
                     &Limits::header_bytes);
  }
  return distinct.claim(as_utf8(name));
}

void Reading::add(const std::string& name, Tensor tensor) {
  tensor.name = claim(name);
  result.tensors.push_back(std::move(tensor));
  check_tensor_limit(path, result.tensors.size(), options.limits);
}

std::optional<protobuf::Field> chosen(const Message& message, std::uint32_t first) {
  std::optional<protobuf::Field> last;
  for (const protobuf::Field& candidate : message) {
    if (candidate.number < first) continue;
    // Core ML would pass over one that it does not know, so which counts cannot be told.
    if (last && last->number != candidate.number) {
      throw damaged(message.file(), "a model or a layer is of two kinds at once");
    }
    last = candidate;
  }
  return last;
}

Tensor vector_of(const Message& message, std::uint32_t number, DType dtype) {
  const std::size_t width = info(dtype).block_bytes;
  BytesPtr data = message.numbers(
      number, dtype == DType::F64 ? protobuf::Wire::fixed64 : protobuf::Wire::fixed32, width);
  return {{}, dtype, {data->size() / width}, data};
}

}  // namespace anyweights::coreml
