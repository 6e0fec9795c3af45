#include "kernels/elementwise.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cast.h"
#include "kernels/isa.h"

namespace anyweights::kernels {
namespace {

// Calls `work` with a zero of the unsigned type that is `bytes` wide.
template <class Work>
void with_unsigned(std::size_t bytes, const Work& work) {
  switch (bytes) {
    case 1: work(std::uint8_t{}); break;
    case 2: work(std::uint16_t{}); break;
    case 4: work(std::uint32_t{}); break;
    default: work(std::uint64_t{});
  }
}

template <class T>
void add(std::span<std::byte> sums, const std::byte* values) {
  for (std::size_t i = 0; i < sums.size() / sizeof(T); ++i) {
    store(sums.data(), i, static_cast<T>(load<T>(sums.data(), i) + load<T>(values, i)));
  }
}

void add_as_floats(DType dtype, std::span<std::byte> sums, const std::byte* values) {
  for (std::size_t at = 0; at < sums.size(); at += info(dtype).block_bytes) {
    std::array<std::byte, sizeof(float)> sum{};
    std::array<std::byte, sizeof(float)> value{};
    cast(dtype, &sums[at], DType::F32, sum.data(), 1);
    cast(dtype, values + at, DType::F32, value.data(), 1);
    add<float>(sum, value.data());
    cast(DType::F32, sum.data(), dtype, &sums[at], 1);
  }
}

}  // namespace

DType component_of(DType dtype) {
  switch (dtype) {
    case DType::C32: return DType::F16;
    case DType::C64: return DType::F32;
    case DType::C128: return DType::F64;
    default: return dtype;
  }
}

void swap_bytes(DType dtype, std::span<std::byte> values) {
  with_unsigned(info(component_of(dtype)).block_bytes, [&]<class T>(T) {
    for (std::size_t i = 0; i < values.size() / sizeof(T); ++i) {
      const std::uint64_t swapped = __builtin_bswap64(load<T>(values.data(), i));
      store(values.data(), i, static_cast<T>(swapped >> (64 - (8 * sizeof(T)))));
    }
  });
}

void negate(DType dtype, std::span<std::byte> values, bool real, bool imaginary) {
  const DTypeInfo& part = info(component_of(dtype));
  const bool complex = part.dtype != dtype;
  with_unsigned(part.block_bytes, [&]<class T>(T) {
    constexpr auto kSign = static_cast<T>(T{1} << ((8 * sizeof(T)) - 1));
    for (std::size_t i = 0; i < values.size() / sizeof(T); ++i) {
      if (!(complex && i % 2 == 1 ? imaginary : real)) continue;
      const T bits = load<T>(values.data(), i);
      const bool floating = part.kind == DTypeInfo::Kind::floating;
      store(values.data(), i, static_cast<T>(floating ? bits ^ kSign : T{0} - bits));
    }
  });
}

void accumulate(DType dtype, std::span<std::byte> sums, const std::byte* values) {
  const DType part = component_of(dtype);
  if (part == DType::F32) {
    add<float>(sums, values);
  } else if (part == DType::F64) {
    add<double>(sums, values);
  } else if (is_castable(part)) {
    add_as_floats(part, sums, values);
  } else if (part == DType::BOOL) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] |= values[i];
  } else {
    with_unsigned(info(part).block_bytes, [&]<class T>(T) { add<T>(sums, values); });
  }
}

void unpack_bits(const std::byte* in, std::span<std::byte> out, unsigned bits) {
  const auto mask = static_cast<std::byte>((1U << bits) - 1);
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = in[i * bits / 8] >> (i * bits % 8) & mask;
}

void unpack_fields(const std::byte* in, std::span<std::byte> out, BitFields fields) {
  const unsigned bits = fields.bits;
  const unsigned sign = fields.is_signed ? 1U << (bits - 1) : 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const auto first = std::to_integer<unsigned>(in[i * bits / 8]);
    const auto second = std::to_integer<unsigned>(in[(i * bits / 8) + 1]);
    const std::size_t passed = i * bits % 8;
    const unsigned window = fields.high_first ? (first << 8 | second) >> (16 - bits - passed)
                                              : (second << 8 | first) >> passed;
    out[i] = static_cast<std::byte>(((window & ((1U << bits) - 1)) ^ sign) - sign);
  }
}

void pack_nibbles(const std::byte* in, std::span<std::byte> out) {
  for (std::size_t i = 0; i < out.size(); ++i)
    out[i] = (in[2 * i] & std::byte{0xF}) | in[(2 * i) + 1] << 4;
}

}  // namespace anyweights::kernels
