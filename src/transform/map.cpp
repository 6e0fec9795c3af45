#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "views/block_view.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

class Combined final : public BlockView {
 public:
  Combined(std::vector<BytesPtr> floats, CombineValues combine)
      : BlockView(floats.front(), floats.front()->size(), sizeof(float)),
        floats_(std::move(floats)),
        combine_(std::move(combine)) {
    for (const BytesPtr& further : std::span(floats_).subspan(1)) add_source(further);
  }

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    // Small steps stay in cache, but some sources are slow unless they are read in bulk.
    constexpr std::size_t kStepBytes = 128 << 10;
    const std::size_t step = traits().scattered || traits().remote ? out.size() : kStepBytes;
    Scratch scratch;
    std::vector<std::span<const float>> sources(floats_.size());
    for (std::size_t done = 0; done < out.size(); done += step) {
      const std::size_t size = std::min(step, out.size() - done);
      const std::span<std::byte> room = scratch.take((floats_.size() + 1) * size);
      const auto floats_at = [&](std::size_t i) {
        return std::span(reinterpret_cast<float*>(&room[i * size]), size / sizeof(float));
      };
      for (std::size_t i = 0; i < floats_.size(); ++i) {
        floats_[i]->read((first * sizeof(float)) + done, room.subspan(i * size, size));
        sources[i] = floats_at(i);
      }
      combine_(sources, floats_at(floats_.size()));
      std::memcpy(&out[done], &room[floats_.size() * size], size);
    }
  }

  std::vector<BytesPtr> floats_;
  CombineValues combine_;
};

// The numbers that it stands for, as F32.
Tensor real_values(const Tensor& tensor) {
  const Tensor& real = tensor.quantization ? tensor.quantization->real : tensor;
  if (is_real(real.dtype) && real.dtype != DType::F64) return as_floats(real);
  throw misuse(fmt::format("cannot compute in F32 with tensor {}, which is {}", quote(tensor.name),
                           info(real.dtype).name),
               real.dtype == DType::F64 ? "cast it to F32 first, if it may be rounded." : "");
}

}  // namespace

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
  Tensor result = real_values(sources.front());
  std::vector<BytesPtr> floats;
  for (const Tensor& source : sources) {
    const Tensor real = real_values(source);
    if (real.shape != result.shape) {
      throw misuse(fmt::format("cannot combine tensor {} {} with {} {}",
                               quote(sources.front().name), shape_text(result.shape),
                               quote(source.name), shape_text(real.shape)));
    }
    floats.push_back(real.data);
  }
  result.name = sources.front().name;
  result.data = std::make_shared<Combined>(std::move(floats), std::move(combine));
  return result;
}

Tensor map_values(const Tensor& source, std::function<void(std::span<float>)> change) {
  return combine_values({&source, 1}, [change = std::move(change)](auto sources, auto out) {
    std::ranges::copy(sources.front(), out.begin());
    change(out);
  });
}

}  // namespace anyweights
