#include "views/blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/errors.h"
#include "kernels/cast.h"
#include "kernels/quantize.h"
#include "views/block_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

// Floats at a time: few enough to stay in cache, unless the source is slow to read in small parts.
constexpr std::size_t kFloatsPerStep = 32 << 10;
constexpr std::size_t kBulkStep = 512 << 10;

std::span<float> take_floats(Scratch& scratch, std::size_t count) {
  return {reinterpret_cast<float*>(scratch.take(count * sizeof(float)).data()), count};
}

class Decoded final : public BlockView {
 public:
  explicit Decoded(const Tensor& tensor)
      : BlockView(tensor.data, byte_count(DType::F32, tensor.shape).value_or(0),
                  info(tensor.dtype).block_elements * sizeof(float)),
        type_(info(tensor.dtype)) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    Scratch blocks;
    Scratch floats;
    while (!out.empty()) {
      const std::size_t count =
          std::min(kFloatsPerStep * sizeof(float), out.size()) / block_bytes();
      const std::span<std::byte> in = blocks.take(count * type_.block_bytes);
      source().read(first * type_.block_bytes, in);
      const std::span<float> values = take_floats(floats, count * type_.block_elements);
      kernels::dequantize(type_.dtype, in.data(), values);
      std::ranges::copy(std::as_bytes(values), out.begin());
      first += count;
      out = out.subspan(values.size_bytes());
    }
  }

  const DTypeInfo& type_;
};

class Encoded final : public BlockView {
 public:
  Encoded(const Tensor& floats, DType dtype, std::vector<float> importance)
      : BlockView(floats.data, byte_count(dtype, floats.shape).value_or(0),
                  info(dtype).block_bytes),
        type_(info(dtype)),
        importance_(std::move(importance)),
        columns_(floats.shape.empty() ? 1 : floats.shape.back()) {}

  Traits traits() const override {
    Traits traits = source().traits();
    traits.scattered = false;
    return traits;
  }

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t step = wants_bulk_reads(source()) ? kBulkStep : kFloatsPerStep;
    Scratch floats;
    Scratch factors;
    const float* importance = nullptr;
    // If each step is whole rows of one matrix, all have the importance of the first.
    const bool repeats = columns_ > 0 && importance_.size() == columns_ && step % columns_ == 0;
    for (std::uint64_t at = first * type_.block_elements; !out.empty();) {
      const std::size_t blocks = std::min(step / type_.block_elements, out.size() / block_bytes());
      const std::span<float> values = take_floats(floats, blocks * type_.block_elements);
      source().read(at * sizeof(float), std::as_writable_bytes(values));
      if (is_block_type(type_.dtype)) {
        if (importance == nullptr || !repeats) importance = spread(at, values.size(), factors);
        check(kernels::quantize(type_.dtype, values, importance, out.data()));
      } else {
        check(kernels::largest_magnitude(values));
        kernels::cast(DType::F32, std::as_bytes(values).data(), type_.dtype, out.data(),
                      values.size());
      }
      at += values.size();
      out = out.subspan(blocks * block_bytes());
    }
  }

  // The importance of `count` weights from `at`.
  const float* spread(std::uint64_t at, std::size_t count, Scratch& scratch) const {
    if (importance_.empty()) return nullptr;
    const std::uint64_t matrix = source().size() / sizeof(float) / (importance_.size() / columns_);
    const std::span<float> factors = take_floats(scratch, count);
    for (std::size_t done = 0; done < count;) {
      const std::uint64_t column = (at + done) % columns_;
      const std::size_t run = std::min<std::uint64_t>(columns_ - column, count - done);
      std::copy_n(&importance_[((at + done) / matrix * columns_) + column], run, &factors[done]);
      done += run;
    }
    return factors.data();
  }

  void check(float largest) const { require_in_range(largest, type_.dtype); }

  const DTypeInfo& type_;
  std::vector<float> importance_;
  std::uint64_t columns_;
};

}  // namespace

void require_finite(float largest) {
  if (std::isfinite(largest)) return;
  throw Error(
      Error::Kind::unsupported,
      fmt::format("it holds {}, which no model can run with.",
                  std::isnan(largest) ? "a NaN" : "an infinity"),
      {.hint = {"not_finite",
                "the model is probably broken. With no change of type, it converts as it is."}});
}

void require_in_range(float largest, DType dtype) {
  if (largest <= range_of(dtype)) return;
  require_finite(largest);
  throw Error(Error::Kind::limit,
              fmt::format("it holds a value of {:g}, which is more than {} can.", largest,
                          info(dtype).name),
              {.hint = {kTooLargeForType, "keep this tensor as F32."}});
}

bool is_block_type(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::quantized; }

bool is_real(DType dtype) { return kernels::is_castable(dtype) || is_block_type(dtype); }

Tensor decoded(Tensor tensor) {
  if (!is_block_type(tensor.dtype)) return tensor;
  if (kernels::is_dequantizable(tensor.dtype)) {
    tensor.data = std::make_shared<Decoded>(tensor);
  } else {
    tensor.data = absent_bytes(byte_count(DType::F32, tensor.shape).value_or(0),
                               unsupported(info(tensor.dtype).name, "cannot be turned into floats",
                                           "it can only be copied to another GGUF file."));
  }
  tensor.dtype = DType::F32;
  return tensor;
}

Tensor as_floats(const Tensor& tensor, DType dtype) {
  const Tensor plain = decoded(tensor);
  return {plain.name, dtype, plain.shape, cast_view(plain.data, plain.dtype, dtype)};
}

float range_of(DType dtype) {
  constexpr float kLargestF16 = 65504;
  constexpr float kLargestBf16 = 0x1.FEp127F;
  if (is_block_type(dtype)) return kernels::quantizable_range(dtype);
  if (dtype == DType::F16) return kLargestF16;
  return dtype == DType::BF16 ? kLargestBf16 : std::numeric_limits<float>::max();
}

Tensor encoded(const Tensor& tensor, DType dtype, std::vector<float> importance) {
  return {tensor.name, dtype, tensor.shape,
          std::make_shared<Encoded>(as_floats(tensor), dtype, std::move(importance))};
}

}  // namespace anyweights
