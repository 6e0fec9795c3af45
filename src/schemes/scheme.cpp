#include "schemes/scheme.h"

#include "anyweights/text.h"

namespace anyweights::schemes {

// Where no method is declared, the first that recognizes a weight has it.
std::span<const Scheme> all_schemes() {
  static const std::vector<Scheme> all = {
      comfy_scheme(),   torchao_scheme(),  bitsandbytes_scheme(),
      gptq_scheme(),    awq_scheme(),      mlx_scheme(),
      gpt_oss_scheme(), modelopt_scheme(), compressed_tensors_scheme(),
      fp8_scheme(),     ggml_scheme()};
  return all;
}

std::pair<const Scheme*, const Recipe*> find_recipe(std::string_view name) {
  for (const Scheme& scheme : all_schemes()) {
    for (const Recipe& recipe : scheme.recipes) {
      if (lowercase(recipe.name) == lowercase(name)) return {&scheme, &recipe};
    }
  }
  return {};
}

}  // namespace anyweights::schemes
