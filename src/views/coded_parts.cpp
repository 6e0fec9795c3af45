#include "views/coded_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <semaphore>

#include "core/errors.h"
#include "kernels/cast.h"
#include "kernels/codes.h"
#include "views/block_view.h"
#include "views/blocks.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

// Weights as their file has them, and a few at a time as floats.
class Weights {
 public:
  Weights(const Tensor& tensor, std::uint64_t first, std::size_t count)
      : type_(info(tensor.dtype)), stored_(room_.take(count * type_.block_bytes)) {
    tensor.data->read(first * type_.block_bytes, stored_);
  }

  // Invalidates what it gave before.
  std::span<const float> floats(std::size_t first, std::size_t count) {
    std::byte* const out = floats_.take(count * sizeof(float)).data();
    kernels::cast(type_.dtype, &stored_[first * type_.block_bytes], DType::F32, out, count);
    return {reinterpret_cast<const float*>(out), count};
  }

 private:
  const DTypeInfo& type_;
  Scratch room_;
  std::span<std::byte> stored_;
  Scratch floats_;
};

constexpr std::size_t kFloatsInCache = 4096;

std::uint64_t weights_per_read(const Tensor& tensor) {
  return wants_bulk_reads(*tensor.data) ? 1 << 20 : 128 << 10;
}

class SharedDivisor final : public BlockView {
 public:
  explicit SharedDivisor(std::span<const Tensor> weights)
      : BlockView(weights.front().data, sizeof(float), sizeof(float)),
        weights_(weights.begin(), weights.end()) {
    for (const Tensor& further : weights.subspan(1)) add_source(further.data);
  }

 private:
  struct Stretch {
    const Tensor* weight;
    std::uint64_t first;
    std::size_t count;
    std::mutex mutex{};
    std::optional<float> largest{};

    float measure() {
      const std::scoped_lock lock(mutex);
      if (largest) return *largest;
      Weights weights(*weight, first, count);
      float most = 0;
      for (std::size_t at = 0; at < count; at += kFloatsInCache) {
        kernels::raise_to_largest(weights.floats(at, std::min(kFloatsInCache, count - at)), count,
                                  &most);
      }
      return largest.emplace(std::isfinite(most) ? most : 0);  // Rounding it will name the tensor.
    }
  };

  void fetch_blocks(std::uint64_t /*first*/, std::span<std::byte> out) const override {
    if (divisor_ == 0) divisor_ = work_out();
    kernels::store<float>(out.data(), 0, divisor_);
  }

  // The threads that wait for it share the work.
  float work_out() const {
    std::call_once(listed_, [this] {
      for (const Tensor& weight : weights_) {
        const std::uint64_t count = element_count(weight.shape).value_or(0);
        const std::uint64_t step = weights_per_read(weight);
        for (std::uint64_t at = 0; at < count; at += step) {
          stretches_.emplace_back(&weight, at, std::min(step, count - at));
        }
      }
    });
    for (std::size_t i = next_++; i < stretches_.size(); i = next_++) stretches_[i].measure();
    float largest = 0;
    for (Stretch& stretch : stretches_) largest = std::max(largest, stretch.measure());
    return largest > 0x1p-59F ? kernels::kLargestFp8 * kernels::kLargestFp4 / largest : 1;
  }

  std::vector<Tensor> weights_;
  mutable std::once_flag listed_;
  mutable std::deque<Stretch> stretches_;
  mutable std::atomic<std::size_t> next_ = 0;
  mutable std::atomic<float> divisor_ = 0;
};

enum Part : std::uint8_t { kCodes, kScales, kBiases };

using PartsOfChunk = std::array<std::vector<std::byte>, 3>;

// Works out the parts of one chunk of a weight, which is whole blocks, and lies in one piece.
class ChunkEncoder {
 public:
  ChunkEncoder(Tensor weight, const Encoding& encoding, std::vector<float> importance,
               BytesPtr divisor)
      : weight_(std::move(weight)),
        encoding_(encoding),
        importance_(std::move(importance)),
        divisor_(std::move(divisor)),
        count_(element_count(weight_.shape).value_or(0)),
        columns_(weight_.shape.back()),
        is_searched_(encoding.block.rows == 1 && encoding.block.columns != 0) {
    if (encoding_.block.columns == 0) encoding_.block.columns = columns_;
    const std::uint64_t band = is_searched_ ? 1 : encoding_.block.rows * columns_;
    chunk_ = std::max<std::uint64_t>(weights_per_read(weight_) / band, 1) * band;
  }

  const BytesPtr& source() const { return weight_.data; }

  std::uint64_t size_of(Part part) const { return bytes_for(part, count_); }
  std::uint64_t chunk_size_of(Part part) const { return bytes_for(part, chunk_); }

  PartsOfChunk encode(std::uint64_t index) const {
    const std::uint64_t first = index * chunk_;
    const std::size_t count = std::min(chunk_, count_ - first);
    kernels::Rounding rounding{encoding_.codes, encoding_.bits, encoding_.scale_type};
    if (divisor_) divisor_->read(0, std::as_writable_bytes(std::span(&rounding.divisor, 1)));
    PartsOfChunk parts;
    for (const Part part : {kCodes, kScales, kBiases})
      parts.at(part).resize(bytes_for(part, count));
    std::vector<float> scales(blocks_for(count));
    std::vector<float> biases(scales.size());
    if (is_searched_) {
      search(rounding, first, count, {scales.data(), biases.data()}, parts[kCodes].data());
    } else {
      span_blocks(rounding, first, count, scales, parts[kCodes].data());
    }
    store(scales, parts[kScales]);
    if (!parts[kBiases].empty()) store(biases, parts[kBiases]);
    return parts;
  }

 private:
  std::uint64_t blocks_for(std::uint64_t count) const {
    const auto [rows, columns] = encoding_.block;
    if (is_searched_) return count / columns;
    return ((count / columns_) + rows - 1) / rows * (columns_ / columns);
  }

  std::uint64_t bytes_for(Part part, std::uint64_t count) const {
    if (part == kCodes) return encoding_.bits == 8 ? count : count / 8 * encoding_.bits;
    if (part == kBiases && encoding_.codes != kernels::Codes::affine) return 0;
    return blocks_for(count) * info(encoding_.scale_type).block_bytes;
  }

  void search(const kernels::Rounding& rounding, std::uint64_t first, std::size_t count,
              kernels::Grids grids, std::byte* out) const {
    const std::size_t group = encoding_.block.columns;
    Weights weights(weight_, first, count);
    std::array<float, kFloatsInCache> factors;
    std::array<std::uint8_t, kFloatsInCache> codes;
    for (std::size_t at = 0; at < count; at += kFloatsInCache) {
      const auto floats = weights.floats(at, std::min(kFloatsInCache, count - at));
      float largest = 0;
      kernels::raise_to_largest(floats, floats.size(), &largest);
      require_finite(largest);
      for (std::size_t i = 0; i < floats.size() && !importance_.empty(); i += group) {
        std::copy_n(&importance_[(first + at + i) % columns_], group, &factors.at(i));
      }
      const kernels::Grids own{grids.scales + (at / group), grids.biases + (at / group)};
      kernels::search_grids(rounding, floats, group, importance_.empty() ? nullptr : factors.data(),
                            own);
      kernels::round_to_codes(rounding, floats, group, own, codes.data());
      kernels::pack_codes(std::span(codes).first(floats.size()), rounding.bits,
                          rounding.codes == kernels::Codes::nf4, out + (at / 8 * rounding.bits));
    }
  }

  // For codes of 8 bits. A band of rows is megabytes, so only some threads hold one at a time.
  void span_blocks(const kernels::Rounding& rounding, std::uint64_t first, std::size_t count,
                   std::span<float> scales, std::byte* out) const {
    static std::counting_semaphore<> bands(8);
    bands.acquire();
    const std::unique_ptr<void, void (*)(void*)> release(&bands, [](void*) { bands.release(); });
    const auto [rows, columns] = encoding_.block;
    const auto scales_of = [&](std::size_t row) {
      return &scales[row / encoding_.block.rows * (columns_ / encoding_.block.columns)];
    };
    Weights weights(weight_, first, count);
    for (std::size_t row = 0; row < count / columns_; ++row) {
      kernels::raise_to_largest(weights.floats(row * columns_, columns_), columns, scales_of(row));
    }
    for (float& scale : scales) {
      require_finite(scale);
      scale = kernels::spanning_scale(rounding, scale);
    }
    for (std::size_t row = 0; row < count / columns_; ++row) {
      kernels::round_to_codes(rounding, weights.floats(row * columns_, columns_), columns,
                              {scales_of(row), nullptr},
                              reinterpret_cast<std::uint8_t*>(out + (row * columns_)));
    }
  }

  void store(std::span<const float> values, std::vector<std::byte>& out) const {
    float largest = 0;
    kernels::raise_to_largest(values, values.size(), &largest);
    if (!std::isfinite(largest)) {
      throw Error(Error::Kind::limit,
                  fmt::format("it holds values too large for scales of {}.",
                              info(encoding_.scale_type).name),
                  {.hint = {kTooLargeForType,
                            "keep it as it is, with " + option("tensor-type", "NAME=f32") + "."}});
    }
    kernels::cast(DType::F32, std::as_bytes(values).data(), encoding_.scale_type, out.data(),
                  values.size());
  }

  Tensor weight_;
  Encoding encoding_;
  std::vector<float> importance_;
  BytesPtr divisor_;
  std::uint64_t count_;
  std::uint64_t columns_;
  bool is_searched_;
  std::uint64_t chunk_;
};

// The chunks of one weight that have parts which nobody has read yet.
class Chunks {
 public:
  explicit Chunks(ChunkEncoder encoder) : encoder_(std::move(encoder)) {}

  const ChunkEncoder& encoder() const { return encoder_; }

  void read(Part part, std::uint64_t index, std::size_t offset, std::span<std::byte> out) {
    // Codes are large and are read soon, so they get a smaller budget, which leaves room for
    // scales.
    constexpr std::array<std::size_t, 3> kBudgets = {32 << 20, 96 << 20, 96 << 20};
    const std::shared_ptr<Chunk> chunk = find(index);
    const std::scoped_lock lock(chunk->mutex);
    if (chunk->parts.at(part).empty()) chunk->keep(encoder_.encode(index));
    std::copy_n(&chunk->parts.at(part)[offset], out.size(), out.begin());
    chunk->unread.at(part) -= std::min(chunk->unread.at(part), out.size());
    for (const Part each : {kCodes, kScales, kBiases}) {
      if (chunk->unread.at(each) == 0 || Chunk::held() > kBudgets.at(each)) chunk->drop(each);
    }
    if (std::ranges::all_of(chunk->parts, &std::vector<std::byte>::empty)) {
      const std::scoped_lock listing(mutex_);
      chunks_.erase(index);
    }
  }

 private:
  struct Chunk {
    std::mutex mutex;
    PartsOfChunk parts;
    std::array<std::size_t, 3> unread{};

    ~Chunk() { keep({}); }

    // By all chunks of the process.
    static std::atomic<std::size_t>& held() {
      static std::atomic<std::size_t> bytes = 0;
      return bytes;
    }

    void keep(PartsOfChunk fresh) {
      for (std::size_t part = 0; part < parts.size(); ++part) {
        unread.at(part) = fresh.at(part).size();
        held() += fresh.at(part).size() - parts.at(part).size();
      }
      parts = std::move(fresh);
    }

    void drop(Part part) { held() -= std::exchange(parts.at(part), {}).size(); }
  };

  std::shared_ptr<Chunk> find(std::uint64_t index) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Chunk>& chunk = chunks_[index];
    if (!chunk) chunk = std::make_shared<Chunk>();
    return chunk;
  }

  ChunkEncoder encoder_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Chunk>> chunks_;
};

class CodedPart final : public View {
 public:
  CodedPart(const std::shared_ptr<Chunks>& chunks, Part part)
      : View(chunks->encoder().source(), chunks->encoder().size_of(part)),
        chunks_(chunks),
        part_(part) {}

  Traits traits() const override {
    Traits traits = source().traits();
    traits.scattered = false;
    return traits;
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::uint64_t chunk = chunks_->encoder().chunk_size_of(part_);
    while (!out.empty()) {
      const std::size_t size = std::min<std::uint64_t>(out.size(), chunk - (offset % chunk));
      chunks_->read(part_, offset / chunk, offset % chunk, out.first(size));
      offset += size;
      out = out.subspan(size);
    }
  }

  std::shared_ptr<Chunks> chunks_;
  Part part_;
};

}  // namespace

BytesPtr shared_divisor(std::span<const Tensor> weights) {
  return std::make_shared<SharedDivisor>(weights);
}

CodedParts coded_parts(const Tensor& weight, const Encoding& encoding,
                       std::vector<float> importance, BytesPtr divisor) {
  const auto chunks =
      std::make_shared<Chunks>(ChunkEncoder(weight, encoding, std::move(importance), divisor));
  // Tensors that shared these bytes would count as tied.
  if (divisor) divisor = changed(divisor, DType::F32, [](std::span<std::byte> /*same*/) {});
  const auto view = [&](Part part) { return std::make_shared<CodedPart>(chunks, part); };
  return {view(kCodes), encoding.scale_type, view(kScales),
          encoding.codes == kernels::Codes::affine ? view(kBiases) : nullptr, std::move(divisor)};
}

}  // namespace anyweights
