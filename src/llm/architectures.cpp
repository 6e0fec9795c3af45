#include "llm/architectures.h"

#include <algorithm>

namespace anyweights::llm {
namespace {

using enum Change;
using Rules = std::vector<TensorRule>;
using Settings = std::vector<Setting>;

template <class T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Rules embedding_and_norms(Change norm = none) {
  return {{"token_embd", "embed_tokens"},
          {"output_norm", "norm", norm},
          {"blk.{}.attn_norm", "layers.{}.input_layernorm", norm}};
}

Rules head() { return {{"output", "lm_head"}}; }

Rules attention(Change change = none, std::string_view bias = {},
                std::string_view output_bias = {}) {
  return {{"blk.{}.attn_q", "layers.{}.self_attn.q_proj", change, bias},
          {"blk.{}.attn_k", "layers.{}.self_attn.k_proj", change, bias},
          {"blk.{}.attn_v", "layers.{}.self_attn.v_proj", none, bias},
          {"blk.{}.attn_output", "layers.{}.self_attn.o_proj", none, output_bias}};
}

Rules head_norms(Change norm = none) {
  return {{"blk.{}.attn_q_norm", "layers.{}.self_attn.q_norm", norm},
          {"blk.{}.attn_k_norm", "layers.{}.self_attn.k_norm", norm}};
}

Rules middle_norm(Change norm = none) {
  return {{"blk.{}.ffn_norm", "layers.{}.post_attention_layernorm", norm}};
}

Rules gemma_norms() {
  return {{"blk.{}.post_attention_norm", "layers.{}.post_attention_layernorm", add_one},
          {"blk.{}.ffn_norm", "layers.{}.pre_feedforward_layernorm", add_one},
          {"blk.{}.post_ffw_norm", "layers.{}.post_feedforward_layernorm", add_one}};
}

Rules feed_forward(std::string_view bias = {}) {
  return {{"blk.{}.ffn_gate", "layers.{}.mlp.gate_proj", none, bias},
          {"blk.{}.ffn_up", "layers.{}.mlp.up_proj", none, bias},
          {"blk.{}.ffn_down", "layers.{}.mlp.down_proj", none, bias}};
}

Rules decoder() { return embedding_and_norms() + head() + middle_norm(); }

Settings sizes() {
  return {{"context_length", "max_position_embeddings"},
          {"embedding_length", "hidden_size"},
          {"block_count", "num_hidden_layers"},
          {"feed_forward_length", "intermediate_size"},
          {"attention.head_count", "num_attention_heads"}};
}

Settings decoder_sizes() {
  return sizes() + Settings{{"attention.head_count_kv", "num_key_value_heads"},
                            {"attention.key_length", "head_dim"},
                            {"attention.value_length", "head_dim"},
                            {"attention.layer_norm_rms_epsilon", "rms_norm_eps", DType::F32}};
}

Settings experts() {
  return {{"expert_count", "num_local_experts"}, {"expert_used_count", "num_experts_per_tok"}};
}

Settings window() { return {{"attention.sliding_window", "sliding_window"}}; }

Settings final_cap() {
  return {{"final_logit_softcapping", "final_logit_softcapping", DType::F32}};
}

constexpr std::string_view kSilu = R"({"hidden_act": ["silu", "swish"]})";
constexpr std::string_view kQwen =
    R"({"hidden_act": ["silu", "swish"], "use_sliding_window": [false, null]})";

std::vector<Architecture> llamas() {
  return {
      {.model_type = "llama",
       .class_name = "LlamaForCausalLM",
       .gguf_name = "llama",
       .tensors = decoder() + attention(interleave, "attention_bias", "attention_bias") +
                  feed_forward("mlp_bias"),
       .settings = decoder_sizes(),
       .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})",
       .assumed = kSilu,
       .ropes = {"default", "linear", "yarn", "llama3"}},
      {.model_type = "mistral",
       .class_name = "MistralForCausalLM",
       .gguf_name = "llama",
       .tensors = decoder() + attention(interleave) + feed_forward(),
       .settings = decoder_sizes() + window(),
       .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
                       "num_key_value_heads": 8, "sliding_window": 4096})",
       .assumed = kSilu,
       .ropes = {"default", "linear", "yarn", "llama3"}},
      {.model_type = "mixtral",
       .class_name = "MixtralForCausalLM",
       .gguf_name = "llama",
       .tensors =
           decoder() + attention(interleave) +
           Rules{{"blk.{}.ffn_gate_inp", "layers.{}.block_sparse_moe.gate"},
                 {"blk.{}.ffn_gate_exps", "layers.{}.block_sparse_moe.experts.{}.w1", stack},
                 {"blk.{}.ffn_up_exps", "layers.{}.block_sparse_moe.experts.{}.w3", stack},
                 {"blk.{}.ffn_down_exps", "layers.{}.block_sparse_moe.experts.{}.w2", stack}},
       .settings = decoder_sizes() + experts() + window(),
       .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                       "num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2})",
       .assumed = kSilu,
       .ropes = {"default", "linear", "yarn"}},
      {.model_type = "phi3",
       .class_name = "Phi3ForCausalLM",
       .gguf_name = "phi3",
       .tensors = decoder() + Rules{{"blk.{}.attn_qkv", "layers.{}.self_attn.qkv_proj"},
                                    {"blk.{}.attn_output", "layers.{}.self_attn.o_proj"},
                                    {"blk.{}.ffn_up", "layers.{}.mlp.gate_up_proj", fused},
                                    {"blk.{}.ffn_down", "layers.{}.mlp.down_proj"}},
       .settings = decoder_sizes() + window(),
       .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                       "rms_norm_eps": 1e-5})",
       .assumed = kSilu,
       .ropes = {"default", "longrope"}},
  };
}

std::vector<Architecture> qwens() {
  return {
      {.model_type = "qwen2",
       .class_name = "Qwen2ForCausalLM",
       .gguf_name = "qwen2",
       .tensors = decoder() + attention(none, kAlways) + feed_forward(),
       .settings = decoder_sizes(),
       .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                       "num_key_value_heads": 32})",
       .assumed = kQwen,
       .ropes = {"default", "linear", "yarn"}},
      {.model_type = "qwen3",
       .class_name = "Qwen3ForCausalLM",
       .gguf_name = "qwen3",
       .tensors = decoder() + attention() + head_norms() + feed_forward(),
       .settings = decoder_sizes(),
       .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                       "num_key_value_heads": 32, "head_dim": 128})",
       .assumed = kQwen,
       .ropes = {"default", "linear", "yarn"}},
      {.model_type = "qwen3_moe",
       .class_name = "Qwen3MoeForCausalLM",
       .gguf_name = "qwen3moe",
       .tensors = decoder() + attention() + head_norms() +
                  Rules{{"blk.{}.ffn_gate_inp", "layers.{}.mlp.gate"},
                        {"blk.{}.ffn_gate_exps", "layers.{}.mlp.experts.{}.gate_proj", stack},
                        {"blk.{}.ffn_up_exps", "layers.{}.mlp.experts.{}.up_proj", stack},
                        {"blk.{}.ffn_down_exps", "layers.{}.mlp.experts.{}.down_proj", stack}},
       .settings = decoder_sizes() + experts() +
                   Settings{{"expert_feed_forward_length", "moe_intermediate_size"}},
       .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                       "num_key_value_heads": 4, "num_local_experts": 128, "num_experts_per_tok": 8,
                       "intermediate_size": 6144, "moe_intermediate_size": 768,
                       "norm_topk_prob": false})",
       .assumed = R"({"hidden_act": ["silu", "swish"], "use_sliding_window": [false, null],
                      "norm_topk_prob": [true], "decoder_sparse_step": [1],
                      "mlp_only_layers": [[], null]})",
       .aliases = R"({"num_local_experts": "num_experts"})",
       .ropes = {"default", "linear", "yarn"}},
  };
}

std::vector<Architecture> gemmas() {
  return {
      {.model_type = "gemma",
       .class_name = "GemmaForCausalLM",
       .gguf_name = "gemma",
       .tensors =
           embedding_and_norms(add_one) + middle_norm(add_one) + attention() + feed_forward(),
       .settings = decoder_sizes(),
       .defaults = R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "head_dim": 256,
                       "num_key_value_heads": 16, "tie_word_embeddings": true})",
       // The first releases say "gelu", and were trained with its approximation.
       .assumed = R"({"hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu"],
                      "use_bidirectional_attention": [null, false], "tie_word_embeddings": [true]})",
       .ropes = {"default", "linear"}},
      {.model_type = "gemma2",
       .class_name = "Gemma2ForCausalLM",
       .gguf_name = "gemma2",
       .tensors = embedding_and_norms(add_one) + gemma_norms() + attention() + feed_forward(),
       .settings = decoder_sizes() + window() + final_cap() +
                   Settings{{"attn_logit_softcapping", "attn_logit_softcapping", DType::F32}},
       .defaults = R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "head_dim": 256,
                       "num_key_value_heads": 4, "tie_word_embeddings": true,
                       "sliding_window": 4096, "query_pre_attn_scalar": 256,
                       "final_logit_softcapping": 30, "attn_logit_softcapping": 50})",
       .assumed = R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"],
                      "use_bidirectional_attention": [null, false], "tie_word_embeddings": [true]})",
       .ropes = {"default"},
       .window_period = 2,
       .layers_of_largest = 46},
      {.model_type = "gemma3_text",
       .class_name = "Gemma3ForCausalLM",
       .gguf_name = "gemma3",
       .tensors = embedding_and_norms(add_one) + head() + gemma_norms() + attention() +
                  head_norms(add_one) + feed_forward(),
       .settings = decoder_sizes() + window() + final_cap(),
       .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "head_dim": 256,
                       "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                       "num_attention_heads": 8, "num_key_value_heads": 4,
                       "tie_word_embeddings": true, "sliding_window": 4096,
                       "query_pre_attn_scalar": 256, "rope_theta": 1e6,
                       "rope_local_base_freq": 10000})",
       .assumed = R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"],
                      "use_bidirectional_attention": [false, null],
                      "attn_logit_softcapping": [null]})",
       .ropes = {"default", "linear"},
       .window_period = 6,
       .layers_of_largest = 62},
  };
}

std::vector<Architecture> with_learned_positions() {
  const Settings epsilon = {{"attention.layer_norm_epsilon", "layer_norm_eps", DType::F32}};
  return {
      {.model_type = "gpt2",
       .class_name = "GPT2LMHeadModel",
       .gguf_name = "gpt2",
       .prefix = "transformer.",
       .tensors = head() + Rules{{"token_embd", "wte"},
                                 {"position_embd", "wpe"},
                                 {"output_norm", "ln_f", none, kAlways},
                                 {"blk.{}.attn_norm", "h.{}.ln_1", none, kAlways},
                                 {"blk.{}.attn_qkv", "h.{}.attn.c_attn", transpose, kAlways},
                                 {"blk.{}.attn_output", "h.{}.attn.c_proj", transpose, kAlways},
                                 {"blk.{}.ffn_norm", "h.{}.ln_2", none, kAlways},
                                 {"blk.{}.ffn_up", "h.{}.mlp.c_fc", transpose, kAlways},
                                 {"blk.{}.ffn_down", "h.{}.mlp.c_proj", transpose, kAlways}},
       .settings = sizes() + epsilon,
       .defaults = R"({"max_position_embeddings": 1024, "layer_norm_eps": 1e-5,
                       "tie_word_embeddings": true})",
       .assumed = R"({"activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"],
                      "scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false]})",
       .aliases = R"({"max_position_embeddings": "n_positions", "hidden_size": "n_embd",
                        "num_hidden_layers": "n_layer", "intermediate_size": "n_inner",
                        "num_attention_heads": "n_head", "layer_norm_eps": "layer_norm_epsilon"})"},
      {.model_type = "bert",
       .class_name = "BertModel",
       .gguf_name = "bert",
       .prefix = "",
       .tensors = {{"token_embd", "embeddings.word_embeddings"},
                   {"token_types", "embeddings.token_type_embeddings"},
                   {"position_embd", "embeddings.position_embeddings"},
                   {"token_embd_norm", "embeddings.LayerNorm", none, kAlways},
                   {"blk.{}.attn_q", "encoder.layer.{}.attention.self.query", none, kAlways},
                   {"blk.{}.attn_k", "encoder.layer.{}.attention.self.key", none, kAlways},
                   {"blk.{}.attn_v", "encoder.layer.{}.attention.self.value", none, kAlways},
                   {"blk.{}.attn_output", "encoder.layer.{}.attention.output.dense", none, kAlways},
                   {"blk.{}.attn_output_norm", "encoder.layer.{}.attention.output.LayerNorm", none,
                    kAlways},
                   {"blk.{}.ffn_up", "encoder.layer.{}.intermediate.dense", none, kAlways},
                   {"blk.{}.ffn_down", "encoder.layer.{}.output.dense", none, kAlways},
                   {"blk.{}.layer_output_norm", "encoder.layer.{}.output.LayerNorm", none,
                    kAlways}},
       .settings = sizes() + epsilon,
       .defaults = R"({"max_position_embeddings": 512, "layer_norm_eps": 1e-12})",
       .assumed = R"({"hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh"],
                      "position_embedding_type": ["absolute"], "is_decoder": [false]})",
       .causal = false},
  };
}

}  // namespace

bool Architecture::has_experts() const {
  return std::ranges::count(tensors, stack, &TensorRule::change) > 0;
}

std::span<const Architecture> architectures() {
  static const std::vector<Architecture> all =
      llamas() + qwens() + gemmas() + with_learned_positions();
  return all;
}

}  // namespace anyweights::llm
