#include "kernels/cast.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/floats.h"

namespace anyweights::kernels {
namespace {

// Small enough that the floats between two steps stay in the first-level cache.
constexpr std::size_t kBlock = 2048;

template <class Type>
void decode_all(const std::byte* __restrict in, std::byte* __restrict floats, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    store(floats, i, Type::decode(load<typename Type::Bits>(in, i)));
  }
}

// Both counts of a block fit one number, which takes one register in the loop.
constexpr int kUnderflowShift = 16;

template <class Type>
std::uint32_t encode_all(const std::byte* __restrict floats, std::byte* __restrict out,
                         std::size_t count) {
  std::uint32_t losses = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [bits, overflowed] = Type::encode(load<float>(floats, i));
    store(out, i, bits);
    const std::uint32_t below = (load<std::uint32_t>(floats, i) - 1) & ~f32::kSign;
    losses += overflowed + (f32::above(Type::kVanishing, below) ? 1U << kUnderflowShift : 0);
  }
  return losses;
}

template <class Type>
void narrow_all(const float* __restrict values, std::byte* __restrict out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) store(out, i, Type::encode(values[i]).bits);
}

std::uint64_t count_beyond_float(const std::byte* doubles, std::size_t count) {
  constexpr double kRoundsToInfinity = 0x1.ffffffp127;
  std::uint64_t overflows = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double magnitude = std::fabs(load<double>(doubles, i));
    overflows += magnitude >= kRoundsToInfinity && magnitude < HUGE_VAL ? 1 : 0;
  }
  return overflows;
}

std::uint64_t count_below_float(const std::byte* doubles, std::size_t count) {
  constexpr double kRoundsToZero = 0x1p-150;
  std::uint64_t underflows = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double magnitude = std::fabs(load<double>(doubles, i));
    underflows += magnitude <= kRoundsToZero && magnitude > 0 ? 1 : 0;
  }
  return underflows;
}

struct Codec {
  DType dtype;
  bool has_infinity;
  void (*decode)(Isa, const std::byte*, std::byte*, std::size_t);
  std::uint32_t (*encode)(Isa, const std::byte*, std::byte*, std::size_t);
};

template <class Type>
constexpr Codec codec(DType dtype, bool has_infinity) {
  return {dtype, has_infinity, dispatch<decode_all<Type>>, dispatch<encode_all<Type>>};
}

constexpr std::array kCodecs = {
    Codec{DType::F32, true, nullptr, nullptr},
    codec<Double>(DType::F64, true),
    codec<Half>(DType::F16, true),
    codec<Bfloat>(DType::BF16, true),
    codec<E5M2>(DType::F8_E5M2, true),
    codec<E4M3>(DType::F8_E4M3, false),
    codec<E5M2Fnuz>(DType::F8_E5M2FNUZ, false),
    codec<E4M3Fnuz>(DType::F8_E4M3FNUZ, false),
    codec<E8M0>(DType::F8_E8M0, false),
};

auto find_codec(DType dtype) { return std::ranges::find(kCodecs, dtype, &Codec::dtype); }

}  // namespace

bool is_castable(DType dtype) { return find_codec(dtype) != kCodecs.end(); }

CastLosses cast(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count,
                Isa isa) {
  const std::size_t in_size = info(from).block_bytes;
  const std::size_t out_size = info(to).block_bytes;
  if (from == to) {
    std::copy_n(in, count * in_size, out);
    return {};
  }
  const Codec& source = *find_codec(from);
  const Codec& target = *find_codec(to);
  alignas(64) std::array<std::byte, kBlock * sizeof(float)> between;
  CastLosses losses;
  for (std::size_t done = 0; done < count; done += kBlock) {
    const std::size_t block = std::min(kBlock, count - done);
    const std::byte* next_in = in + (done * in_size);
    std::byte* next_out = out + (done * out_size);
    std::byte* floats = to == DType::F32 ? next_out : between.data();
    if (from != DType::F32) source.decode(isa, next_in, floats, block);
    if (to != DType::F32) {
      const std::uint32_t both =
          target.encode(isa, from == DType::F32 ? next_in : floats, next_out, block);
      losses.overflows += both % (1U << kUnderflowShift);
      losses.underflows += both >> kUnderflowShift;
    }
    // These became infinite on the way. A type with no infinity has counted them already.
    if (from == DType::F64 && target.has_infinity) {
      losses.overflows += dispatch<count_beyond_float>(isa, next_in, block);
    }
    if (from == DType::F64 && to != DType::F8_E8M0) {
      losses.underflows += dispatch<count_below_float>(isa, next_in, block);
    }
  }
  return losses;
}

void narrow(std::span<const float> values, DType to, std::byte* out, Isa isa) {
  switch (to) {
    case DType::BF16: return dispatch<narrow_all<Bfloat>>(isa, values.data(), out, values.size());
    case DType::F16: return dispatch<narrow_all<Half>>(isa, values.data(), out, values.size());
    default: cast(DType::F32, std::as_bytes(values).data(), to, out, values.size(), isa);
  }
}

}  // namespace anyweights::kernels
