#include "llm/architectures.h"

#include "core/names.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {

const Families& families() {
  static const Families all = [] {
    Families list;
    for (const auto add :
         {add_llama,      add_llama4,     add_qwen,    add_qwen3_5,   add_qwen_vl,  add_gemma,
          add_gemma3n,    add_gemma4,     add_gpt_oss, add_deepseek,  add_glm,      add_minimax,
          add_nemotron,   add_lfm2,       add_granite, add_falcon_h1, add_olmo,     add_phi,
          add_cohere,     add_starcoder2, add_gpt2,    add_idefics3,  add_mistral3, add_bert,
          add_modernbert, add_t5}) {
      add(list);
    }
    return list;
  }();
  return all;
}

const Architecture* architecture_of_type(std::string_view model_type, const Json& fields) {
  const Architecture* usual = nullptr;
  for (const Architecture& architecture : families().texts) {
    if (architecture.model_type != model_type && !has_word(architecture.other_types, model_type))
      continue;
    if (architecture.fits_config == nullptr) {
      usual = &architecture;
    } else if (architecture.fits_config(fields)) {
      return &architecture;
    }
  }
  return usual;
}

}  // namespace anyweights::llm
