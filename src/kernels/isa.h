// Kernels are plain loops, written once. `dispatch` has the compiler inline one into a function
// for each instruction set, and picks among those at run time. Nothing else is built with wider
// instructions, so no shared inline function can leak them into code that any CPU must run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace anyweights::kernels {

/// The baseline is SSE2 on x86-64 and NEON on arm64.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// Those that this CPU has, the best last.
std::vector<Isa> supported_isas();

/// The best that this CPU has, or less if the variable ANYWEIGHTS_ISA names one.
Isa best_isa();

// For the few kernels that must keep their sums in registers: a register of each instruction set.
using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));
using Words4 = std::uint32_t __attribute__((vector_size(16)));
using Words8 = std::uint32_t __attribute__((vector_size(32)));
using Words16 = std::uint32_t __attribute__((vector_size(64)));

template <auto kernel, class... Arguments>
[[gnu::flatten]] auto with_baseline(Arguments... arguments) {
  return kernel(arguments...);
}

#ifdef __x86_64__
template <auto kernel, class... Arguments>
[[gnu::flatten, gnu::target("avx2")]] auto with_avx2(Arguments... arguments) {
  return kernel(arguments...);
}

template <auto kernel, class... Arguments>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] auto with_avx512(
    Arguments... arguments) {
  return kernel(arguments...);
}
#endif

template <auto kernel, class... Arguments>
auto dispatch([[maybe_unused]] Isa isa, Arguments... arguments) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return with_avx512<kernel>(arguments...);
  if (isa == Isa::avx2) return with_avx2<kernel>(arguments...);
#endif
  return with_baseline<kernel>(arguments...);
}

/// Element `index` of an array that need not be aligned.
template <class T>
T load(const std::byte* array, std::size_t index) {
  T value;
  std::memcpy(&value, array + (index * sizeof value), sizeof value);
  return value;
}

template <class T>
void store(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + (index * sizeof value), &value, sizeof value);
}

}  // namespace anyweights::kernels
