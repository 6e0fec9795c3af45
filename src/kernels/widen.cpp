#include "kernels/widen.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cast.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace anyweights::kernels {
namespace {

template <class In, class Out>
void convert(const std::byte* __restrict in, Out* __restrict out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<Out>(load<In>(in, i));
}

template <class In, class Out>
void convert_with(Isa isa, const std::byte* in, std::span<Out> out) {
  dispatch<convert<In, Out>>(isa, in, out.data(), out.size());
}

// Two to a byte, the first in the low half.
template <class Out>
void widen_f4(const std::byte* in, std::span<Out> out) {
  constexpr std::array<Out, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (std::size_t i = 0; i < out.size(); ++i) {
    const auto code = std::to_integer<unsigned>(in[i / 2] >> (i % 2 * 4));
    out[i] = (code & 8U) != 0 ? -kMagnitudes[code & 7U] : kMagnitudes[code & 7U];
  }
}

template <class Out>
void widen_to(DType wide, DType dtype, const std::byte* in, std::span<Out> out, Isa isa) {
  switch (dtype) {
    case DType::BOOL:
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = in[i] != std::byte{0} ? 1 : 0;
      break;
    case DType::U8: convert_with<std::uint8_t>(isa, in, out); break;
    case DType::I8: convert_with<std::int8_t>(isa, in, out); break;
    case DType::U16: convert_with<std::uint16_t>(isa, in, out); break;
    case DType::I16: convert_with<std::int16_t>(isa, in, out); break;
    case DType::U32: convert_with<std::uint32_t>(isa, in, out); break;
    case DType::I32: convert_with<std::int32_t>(isa, in, out); break;
    case DType::U64: convert_with<std::uint64_t>(isa, in, out); break;
    case DType::I64: convert_with<std::int64_t>(isa, in, out); break;
    case DType::F4: widen_f4(in, out); break;
    default: cast(dtype, in, wide, std::as_writable_bytes(out).data(), out.size(), isa);
  }
}

#ifdef __x86_64__
bool has_f16c() {
  std::array<unsigned, 4> registers{};
  auto& [a, b, c, d] = registers;
  return __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
}

// Both take whole vectors only, and return how many elements that is.
[[gnu::target("avx2,f16c")]] std::size_t halves_by_8(const std::byte* in, std::span<float> out) {
  for (std::size_t i = 0; i < out.size() / 8; ++i)
    _mm256_storeu_ps(out.data() + (i * 8), _mm256_cvtph_ps(load<__m128i>(in, i)));
  return out.size() / 8 * 8;
}

[[gnu::target("avx512f")]] std::size_t halves_by_16(const std::byte* in, std::span<float> out) {
  const auto* vectors = reinterpret_cast<const __m256i*>(in);
  for (std::size_t i = 0; i < out.size() / 16; ++i)
    _mm512_storeu_ps(out.data() + (i * 16), _mm512_cvtph_ps(_mm256_loadu_si256(vectors + i)));
  return out.size() / 16 * 16;
}
#endif

}  // namespace

bool is_widenable(DType dtype) {
  const DTypeInfo::Kind kind = info(dtype).kind;
  return kind == DTypeInfo::Kind::boolean || kind == DTypeInfo::Kind::integer ||
         dtype == DType::F4 || is_castable(dtype);
}

bool fits_float(DType dtype) { return dtype == DType::F32 || info(dtype).block_bytes <= 2; }

void widen(DType dtype, const std::byte* in, std::span<float> out, Isa isa) {
#ifdef __x86_64__
  static const bool in_hardware = has_f16c();
  if (dtype == DType::F16 && isa != Isa::baseline && in_hardware) {
    const std::size_t done = isa == Isa::avx512 ? halves_by_16(in, out) : halves_by_8(in, out);
    in += done * info(dtype).block_bytes;
    out = out.subspan(done);
  }
#endif
  widen_to(DType::F32, dtype, in, out, isa);
}

void widen(DType dtype, const std::byte* in, std::span<double> out, Isa isa) {
  widen_to(DType::F64, dtype, in, out, isa);
}

}  // namespace anyweights::kernels
