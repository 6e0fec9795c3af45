#include "transform/reshape.h"

#include "formats/format.h"

namespace anyweights {

Checkpoint with_true_shapes(Checkpoint model) {
  const Format* format = find_format(model.format);
  if (format == nullptr || format->true_shapes == nullptr) return model;
  const std::map<std::string, Shape> shapes = format->true_shapes(model);
  for (Tensor& tensor : model.tensors) {
    const auto found = shapes.find(tensor.name);
    if (found != shapes.end() && element_count(found->second) == element_count(tensor.shape)) {
      tensor.shape = found->second;
    }
  }
  return model;
}

}  // namespace anyweights
