#include "views/combined.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "views/block_view.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

class Combined final : public BlockView {
 public:
  Combined(std::vector<BytesPtr> floats, Combine combine, const BytesPtr& further)
      : BlockView(floats.front(), floats.front()->size(), sizeof(float)),
        floats_(std::move(floats)),
        combine_(std::move(combine)) {
    for (const BytesPtr& other : std::span(floats_).subspan(1)) add_source(other);
    if (further) add_source(further);
  }

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(out.data()) % alignof(float) == 0;
    Scratch scratch;
    for_each_run(floats_, first, out.size() / sizeof(float), [&](std::uint64_t at, FloatRuns runs) {
      const std::span<std::byte> part =
          out.subspan((at - first) * sizeof(float), runs.front().size_bytes());
      std::byte* const room = is_aligned ? part.data() : scratch.take(part.size()).data();
      combine_(at, runs, {reinterpret_cast<float*>(room), runs.front().size()});
      if (!is_aligned) std::memcpy(part.data(), room, part.size());
    });
  }

  std::vector<BytesPtr> floats_;
  Combine combine_;
};

class Rounded final : public BlockView {
 public:
  Rounded(const BytesPtr& floats, DType dtype)
      : BlockView(floats, floats->size() / sizeof(float) * info(dtype).block_bytes,
                  info(dtype).block_bytes),
        dtype_(dtype) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    // A product is faster for having many rows at once.
    const std::size_t step = wants_bulk_reads(source()) ? 1 << 20 : 64 << 10;
    Scratch scratch;
    while (!out.empty()) {
      const std::size_t count = std::min(step, out.size() / block_bytes());
      const std::span<std::byte> in = scratch.take(count * sizeof(float));
      source().read(first * sizeof(float), in);
      if (dtype_ == DType::BF16) {
        kernels::narrow({reinterpret_cast<const float*>(in.data()), count}, dtype_, out.data());
      } else if (kernels::cast(DType::F32, in.data(), dtype_, out.data(), count).overflows > 0) {
        throw unsupported("the result", fmt::format("is too large for {}", info(dtype_).name),
                          {"result_too_large", option("dtype", "f32") + " holds it."});
      }
      first += count;
      out = out.subspan(count * block_bytes());
    }
  }

  DType dtype_;
};

}  // namespace

BytesPtr combined(std::vector<BytesPtr> floats, Combine combine, const BytesPtr& further) {
  return std::make_shared<Combined>(std::move(floats), std::move(combine), further);
}

void for_each_run(std::span<const BytesPtr> floats, std::uint64_t first, std::uint64_t count,
                  const std::function<void(std::uint64_t, FloatRuns)>& take) {
  constexpr std::uint64_t kRun = 32 << 10;
  constexpr std::uint64_t kBulkOfAll = 2 << 20;
  const auto wants_bulk = [](const BytesPtr& source) { return wants_bulk_reads(*source); };
  const std::uint64_t step = std::ranges::any_of(floats, wants_bulk)
                                 ? std::max(kRun, std::bit_floor(kBulkOfAll / floats.size()))
                                 : kRun;
  Scratch scratch;
  std::vector<std::span<const float>> runs(floats.size());
  for (const std::uint64_t end = first + count; first < end; first += step) {
    const std::size_t size = std::min(step, end - first) * sizeof(float);
    const std::span<std::byte> room = scratch.take(floats.size() * size);
    for (std::size_t i = 0; i < floats.size(); ++i) {
      floats[i]->read(first * sizeof(float), room.subspan(i * size, size));
      runs[i] = {reinterpret_cast<const float*>(&room[i * size]), size / sizeof(float)};
    }
    take(first, runs);
  }
}

std::vector<float> all_floats(const Bytes& floats) {
  std::vector<float> values(floats.size() / sizeof(float));
  floats.read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

Tensor real_floats(const Tensor& tensor) {
  Tensor real = tensor.quantization ? tensor.quantization->real : tensor;
  real.name = tensor.name;
  if (is_real(real.dtype) && real.dtype != DType::F64) return as_floats(real);
  throw misuse(fmt::format("cannot compute in F32 with tensor {}, which is {}", quote(tensor.name),
                           info(real.dtype).name),
               real.dtype == DType::F64 ? "cast it to F32 first, if it may be rounded." : "");
}

Tensor rounded(Tensor floats, DType dtype) {
  if (dtype != DType::F32) floats.data = std::make_shared<Rounded>(floats.data, dtype);
  floats.dtype = dtype;
  return floats;
}

}  // namespace anyweights
