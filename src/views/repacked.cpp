#include "views/repacked.h"

#include <algorithm>
#include <array>

#include "io/pump.h"
#include "kernels/cast.h"
#include "kernels/codes.h"
#include "kernels/floats.h"
#include "views/block_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

using kernels::Codes;

// `holds` gets each element and its index.
template <class T, class Predicate>
bool holds_for_all(const Bytes& bytes, const Predicate& holds) {
  bool all = true;
  for_each_piece(bytes, [&](std::uint64_t offset, std::span<const std::byte> piece) {
    for (std::size_t i = 0; i < piece.size() / sizeof(T); ++i) {
      all = all && holds(kernels::load<T>(piece.data(), i), (offset / sizeof(T)) + i);
    }
  });
  return all;
}

template <class Predicate>
bool holds_for_scales(const Tensor& scales, const Predicate& holds) {
  return holds_for_all<float>(*cast_view(scales.data, scales.dtype, DType::F32),
                              [&](float scale, std::uint64_t) { return holds(scale); });
}

// Whether the codes are of this kind, lie in order, and need nothing but their scales.
bool has_codes(const ScaledCodes& weight, Codes codes, unsigned bits) {
  const bool is_centred = codes == Codes::centred;
  const DType type = is_centred             ? DType::U8
                     : codes == Codes::int8 ? DType::I8
                     : codes == Codes::fp8  ? DType::F8_E4M3
                     : codes == Codes::fp4  ? DType::F4
                                            : DType::UNKNOWN;
  const float zero = is_centred ? static_cast<float>(1U << (bits - 1)) : 0;
  if (weight.type != type || weight.bits != bits || !weight.scales || !weight.is_dense() ||
      weight.levels || weight.high_first || weight.biases || weight.bias != 0) {
    return false;
  }
  const auto is_zero = [&](float value, std::uint64_t) { return value == zero; };
  const auto is_in_order = [&](std::uint32_t group, std::uint64_t column) {
    return group == column / weight.block.columns;
  };
  return (weight.zeros ? holds_for_all<float>(*weight.zeros, is_zero) : weight.zero == zero) &&
         (!weight.groups || holds_for_all<std::uint32_t>(*weight.groups, is_in_order));
}

bool has_runs_of(const ScaledCodes& weight, std::uint64_t columns) {
  return weight.columns() % columns == 0 &&
         std::min(weight.block.columns, weight.columns()) % columns == 0;
}

// Each block is its scales, and then its codes.
class GgmlBlocks final : public BlockView {
 public:
  GgmlBlocks(const ScaledCodes& weight, DType dtype, BytesPtr scales)
      : BlockView(weight.codes, byte_count(dtype, weight.shape).value_or(0),
                  info(dtype).block_bytes),
        scales_(std::move(scales)),
        dtype_(dtype),
        code_bytes_(info(dtype).block_elements / 8 * std::size_t{weight.bits}),
        is_unsigned_(weight.type == DType::U8) {
    add_source(scales_);
  }

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t count = out.size() / block_bytes();
    const std::size_t scale_bytes = block_bytes() - code_bytes_;
    Scratch scratch;
    const std::span<std::byte> both = scratch.take(out.size());
    const std::span<std::byte> codes = both.first(count * code_bytes_);
    const std::span<std::byte> scales = both.last(count * scale_bytes);
    source().read(first * code_bytes_, codes);
    scales_->read(first * scale_bytes, scales);
    if (dtype_ != DType::Q8_0) {
      kernels::split_nibbles(codes, dtype_ == DType::NVFP4 ? 16 : 32);
    } else if (is_unsigned_) {
      for (std::byte& code : codes) code ^= std::byte{0x80};
    }
    for (std::size_t i = 0; i < count; ++i) {
      const auto next = std::copy_n(&scales[i * scale_bytes], scale_bytes, &out[i * block_bytes()]);
      std::copy_n(&codes[i * code_bytes_], code_bytes_, next);
    }
  }

  BytesPtr scales_;
  DType dtype_;
  std::size_t code_bytes_;
  bool is_unsigned_;
};

}  // namespace

std::optional<CodedParts> repacked(const ScaledCodes& weight, const Encoding& encoding) {
  if (!weight.scales) return std::nullopt;
  const bool is_fp4 = encoding.codes == Codes::fp4;
  const std::uint64_t run = encoding.block.columns == 0 ? weight.columns() : encoding.block.columns;
  const bool fits =
      encoding.block.rows == 1 ? has_runs_of(weight, run) : weight.block == encoding.block;
  const DType given = weight.scales->dtype;
  const bool has_factor = weight.factor && element_count(weight.factor->shape) == 1;
  if (!fits || (is_fp4 && given != encoding.scale_type) ||
      (encoding.scale_type == DType::F8_E4M3 ? !has_factor : weight.factor.has_value()) ||
      !has_codes(weight, encoding.codes, encoding.bits)) {
    return std::nullopt;
  }
  const DType type = is_fp4 || info(given).block_bytes == 2 ? given : DType::F32;
  return CodedParts{.codes = weight.codes,
                    .scale_type = type,
                    .scales = encoding.block.rows == 1
                                  ? scales_by_run(weight, run, type)
                                  : cast_view(weight.scales->data, given, type),
                    .divisor = has_factor ? factor_of(weight, true) : nullptr};
}

std::optional<Tensor> as_ggml_blocks(const ScaledCodes& weight) {
  const auto as = [&](DType dtype, std::uint64_t run, DType scale_type) {
    const auto blocks =
        std::make_shared<GgmlBlocks>(weight, dtype, scales_by_run(weight, run, scale_type));
    return Tensor{{}, dtype, weight.shape, blocks};
  };
  if (!weight.scales) return std::nullopt;
  const Tensor& scales = *weight.scales;
  const DType given = scales.dtype;
  if (has_codes(weight, Codes::fp4, 4)) {
    const auto is_positive = [](float scale) { return scale >= 0; };
    if (given == DType::F8_E4M3 && has_runs_of(weight, 16) && weight.columns() % 64 == 0 &&
        holds_for_scales(scales, is_positive)) {
      return as(DType::NVFP4, 16, given);
    }
    const bool fits = given == DType::F8_E8M0 && has_runs_of(weight, 32) && !weight.factor;
    return fits && holds_for_scales(scales, is_positive)
               ? std::optional(as(DType::MXFP4, 32, given))
               : std::nullopt;
  }
  const auto is_half = [](float scale) {
    return kernels::Half::decode(kernels::Half::encode(scale).bits) == scale;
  };
  const bool is_symmetric = has_codes(weight, Codes::centred, 4) ||
                            has_codes(weight, Codes::centred, 8) ||
                            has_codes(weight, Codes::int8, 8);
  if (!is_symmetric || weight.factor || !has_runs_of(weight, 32) ||
      !holds_for_scales(scales, is_half)) {
    return std::nullopt;
  }
  return as(weight.bits == 4 ? DType::Q4_0 : DType::Q8_0, 32, DType::F16);
}

BytesPtr factor_of(const ScaledCodes& weight, bool divides) {
  if (!weight.factor) return nullptr;
  const Tensor& factor = *weight.factor;
  if (weight.divides == divides) return cast_view(factor.data, factor.dtype, DType::F32);
  const std::vector<float> ones(element_count(factor.shape).value_or(1), 1);
  return rescaled(bytes_of(std::span(ones)), factor, true);
}

}  // namespace anyweights
