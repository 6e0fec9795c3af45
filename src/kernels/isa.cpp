#include "kernels/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace anyweights::kernels {

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::baseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) isas.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    isas.push_back(Isa::avx512);
  }
#endif
  return isas;
}

Isa best_isa() {
  static const Isa best = [] {
    const char* variable = std::getenv("ANYWEIGHTS_ISA");
    const std::string_view cap = variable != nullptr ? variable : "";
    if (cap == "baseline") return Isa::baseline;
    return std::min(supported_isas().back(), cap == "avx2" ? Isa::avx2 : Isa::avx512);
  }();
  return best;
}

}  // namespace anyweights::kernels
