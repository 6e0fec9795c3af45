#include "views/elementwise.h"

#include <functional>

#include "core/reversible.h"
#include "kernels/cast.h"
#include "kernels/elementwise.h"
#include "views/block_view.h"
#include "views/packed.h"

namespace anyweights {
namespace {

class InPlace final : public BlockView {
 public:
  using Change = std::function<void(std::span<std::byte>)>;

  InPlace(const BytesPtr& source, DType dtype, Change change)
      : BlockView(source, source->size() - (source->size() % info(dtype).block_bytes),
                  info(dtype).block_bytes),
        change_(std::move(change)) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    source().read(first * block_bytes(), out);
    change_(out);
  }

  Change change_;
};

class Resized final : public BlockView {
 public:
  using Convert = std::function<void(const std::byte* in, std::span<std::byte> out)>;

  Resized(const BytesPtr& source, std::size_t in_bytes, std::size_t out_bytes, Convert convert)
      : BlockView(source, source->size() / in_bytes * out_bytes, out_bytes),
        in_bytes_(in_bytes),
        convert_(std::move(convert)) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    constexpr std::size_t kStep = 128 << 10;
    const std::size_t step = std::max(kStep, wants_bulk_reads(source()) ? out.size() : 0);
    Scratch scratch;
    while (!out.empty()) {
      const std::size_t blocks = std::min(step / in_bytes_, out.size() / block_bytes());
      const std::span<std::byte> in = scratch.take(blocks * in_bytes_);
      source().read(first * in_bytes_, in);
      convert_(in.data(), out.first(blocks * block_bytes()));
      first += blocks;
      out = out.subspan(blocks * block_bytes());
    }
  }

  std::size_t in_bytes_;
  Convert convert_;
};

// Eight fields fill a whole number of bytes, whatever their width.
class Unpacked final : public BlockView {
 public:
  Unpacked(const BytesPtr& source, std::uint64_t count, kernels::BitFields fields)
      : BlockView(source, (count + 7) / 8 * 8, 8), fields_(fields) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    constexpr std::size_t kStep = 128 << 10;
    for (std::size_t at = 0; at < out.size(); at += kStep) {
      const std::span<std::byte> part = out.subspan(at, std::min(kStep, out.size() - at));
      const std::size_t size = part.size() / 8 * fields_.bits;
      std::string in = read_string(source(), (first + (at / 8)) * fields_.bits, size);
      in.resize(size + 1);
      kernels::unpack_fields(reinterpret_cast<const std::byte*>(in.data()), part, fields_);
    }
  }

  kernels::BitFields fields_;
};

}  // namespace

BytesPtr cast_view(BytesPtr source, DType from, DType to, std::shared_ptr<CastCounts> counts) {
  if (from == to) return source;
  const std::size_t out_bytes = info(to).block_bytes;
  auto convert = [=, counter = std::move(counts)](const std::byte* in, std::span<std::byte> out) {
    const auto [overflows, underflows] =
        kernels::cast(from, in, to, out.data(), out.size() / out_bytes);
    if (counter && overflows > 0) counter->overflows += overflows;
    if (counter && underflows > 0) counter->underflows += underflows;
  };
  return std::make_shared<Resized>(source, info(from).block_bytes, out_bytes, std::move(convert));
}

BytesPtr changed(const BytesPtr& source, DType dtype,
                 std::function<void(std::span<std::byte>)> change) {
  return std::make_shared<InPlace>(source, dtype, std::move(change));
}

BytesPtr changed_both_ways(const BytesPtr& source, DType dtype,
                           const std::function<void(std::span<std::byte>)>& change) {
  const auto apply = [dtype, change](const BytesPtr& bytes) {
    return changed(bytes, dtype, change);
  };
  return reversible(apply(source), {source, apply});
}

BytesPtr byte_swapped(BytesPtr source, DType dtype) {
  if (info(dtype).block_bytes == 1) return source;
  return changed_both_ways(
      source, dtype, [dtype](std::span<std::byte> values) { kernels::swap_bytes(dtype, values); });
}

BytesPtr negated(BytesPtr source, DType dtype, bool real, bool imaginary) {
  if (!real && !imaginary) return source;
  return std::make_shared<InPlace>(source, dtype, [=](std::span<std::byte> values) {
    kernels::negate(dtype, values, real, imaginary);
  });
}

BytesPtr unpacked(const BytesPtr& source, unsigned bits) {
  return std::make_shared<Resized>(source, 1, 8 / bits,
                                   [bits](const std::byte* in, std::span<std::byte> out) {
                                     kernels::unpack_bits(in, out, bits);
                                   });
}

BytesPtr unpacked(const BytesPtr& source, std::uint64_t count, kernels::BitFields fields) {
  if (fields.bits == 8) return subrange(source, 0, count);
  return reversible(subrange(std::make_shared<Unpacked>(source, count, fields), 0, count),
                    {subrange(source, 0, packed_bytes(count, fields.bits)),
                     [fields](const BytesPtr& others) { return packed(others, fields); }});
}

BytesPtr packed_nibbles(const BytesPtr& source) {
  return std::make_shared<Resized>(source, 2, 1, kernels::pack_nibbles);
}

}  // namespace anyweights
