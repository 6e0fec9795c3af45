// Each of these adds the architectures of the file that it is named for.
#pragma once

#include "llm/architectures.h"

namespace anyweights::llm {

void add_llama(Families& all);
void add_llama4(Families& all);
void add_qwen(Families& all);
void add_qwen3_5(Families& all);
void add_qwen_vl(Families& all);
void add_gemma(Families& all);
void add_gemma3n(Families& all);
void add_gemma4(Families& all);
void add_gpt_oss(Families& all);
void add_deepseek(Families& all);
void add_glm(Families& all);
void add_minimax(Families& all);
void add_nemotron(Families& all);
void add_lfm2(Families& all);
void add_granite(Families& all);
void add_falcon_h1(Families& all);
void add_olmo(Families& all);
void add_phi(Families& all);
void add_cohere(Families& all);
void add_starcoder2(Families& all);
void add_gpt2(Families& all);
void add_idefics3(Families& all);
void add_mistral3(Families& all);
void add_bert(Families& all);
void add_modernbert(Families& all);
void add_t5(Families& all);

}  // namespace anyweights::llm
