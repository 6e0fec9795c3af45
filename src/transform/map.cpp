#include <fmt/format.h>

#include <algorithm>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "views/combined.h"

namespace anyweights {

Checkpoint map_tensors(Checkpoint model, const std::function<Tensor(const Tensor&)>& change) {
  const std::vector<Tensor> before = std::move(model.tensors);
  const TensorPlaces places(before);
  model.tensors.clear();
  model.tensors.reserve(before.size());
  for (const Tensor& tensor : before) {
    const std::size_t first = places.at(tensor);
    Tensor changed = first == model.tensors.size() ? change(tensor) : model.tensors[first];
    if (!changed.data)
      throw misuse("the change left tensor " + quote(tensor.name) + " with no data");
    changed.name = tensor.name;
    model.tensors.push_back(std::move(changed));
  }
  return model;
}

Tensor combine_values(std::span<const Tensor> sources, CombineValues combine) {
  if (sources.empty()) throw misuse("there are no tensors to combine");
  Tensor result = real_floats(sources.front());
  std::vector<BytesPtr> floats;
  for (const Tensor& source : sources) {
    const Tensor real = real_floats(source);
    if (real.shape != result.shape) {
      throw misuse(fmt::format("cannot combine tensor {} {} with {} {}",
                               quote(sources.front().name), shape_text(result.shape),
                               quote(source.name), shape_text(real.shape)));
    }
    floats.push_back(real.data);
  }
  result.data = combined(std::move(floats), [combine = std::move(combine)](
                                                std::uint64_t, FloatRuns runs,
                                                std::span<float> out) { combine(runs, out); });
  return result;
}

Tensor map_values(const Tensor& source, std::function<void(std::span<float>)> change) {
  return combine_values({&source, 1}, [change = std::move(change)](auto sources, auto out) {
    std::ranges::copy(sources.front(), out.begin());
    change(out);
  });
}

}  // namespace anyweights
