"""The settings of a tiny model of each family. Sizes differ wherever llama.cpp lets them."""

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"


def rope(kind="default", **fields):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **fields}}


SHORT = {"original_max_position_embeddings": 64}
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = {**SIZES, "intermediate_size": 96}
DECODER = {**ENCODER, "num_key_value_heads": 2}
WIDE_HEADS = {**DECODER, "head_dim": 32}
WINDOW = {"sliding_window": 7}
GEMMA = {**WIDE_HEADS, **WINDOW, "query_pre_attn_scalar": 32}

CHOSEN = {"num_experts_per_tok": 3}
EXPERTS = {**DECODER, **CHOSEN, "num_local_experts": 11}
QWEN_EXPERTS = {**CHOSEN, "num_experts": 11, "moe_intermediate_size": 40}
SHARED = {**QWEN_EXPERTS, "shared_expert_intermediate_size": 56}
ROUTED = {
    **CHOSEN, "n_routed_experts": 12, "moe_intermediate_size": 40, "n_shared_experts": 2,
    "routed_scaling_factor": 1.7, "n_group": 3, "topk_group": 2,
}  # fmt: skip
LATENT = {
    **ENCODER, **ROUTED, "num_hidden_layers": 3, "num_key_value_heads": 4, "q_lora_rank": 48,
    "kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 20, "v_head_dim": 24,
}  # fmt: skip
DEEPSEEK_YARN = rope("yarn", factor=4.0, mscale=0.7, mscale_all_dim=0.7, **SHORT)

DELTA_NET = {
    **WIDE_HEADS, "num_hidden_layers": 4, "layer_types": [LINEAR, LINEAR, FULL, LINEAR],
    "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 16, "linear_value_head_dim": 16,
}  # fmt: skip
QWEN35 = {**DELTA_NET, **rope(partial_rotary_factor=0.5, mrope_section=[3, 3, 2])}
QWEN3_VL = {**WIDE_HEADS, "num_hidden_layers": 3, **rope(mrope_section=[6, 5, 5])}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 32, "mamba_d_conv": 3, "mamba_chunk_size": 16}
GRANITE = {
    "embedding_multiplier": 3.0, "logits_scaling": 2.0, "residual_multiplier": 0.6,
    "attention_multiplier": 0.15,
}  # fmt: skip
BY_LAYER = {
    FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    SLIDING: {"rope_type": "default", "rope_theta": 50.0},
}
PLAIN_BY_LAYER = BY_LAYER | {FULL: {"rope_type": "default", "rope_theta": 900.0}}
PROPORTIONAL = {"rope_type": "proportional", "rope_theta": 900.0, "partial_rotary_factor": 0.25}

DECODERS = {
    "llama": DECODER,
    "mistral": {**WIDE_HEADS, "sliding_window": None},
    "mixtral": EXPERTS,
    "ministral3": {
        **WIDE_HEADS,
        **rope(
            "yarn", factor=16.0, original_max_position_embeddings=16, beta_fast=2.0, beta_slow=0.5,
            mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3,
        ),
    },
    "llama4_text": {
        **EXPERTS, "head_dim": 32, "num_hidden_layers": 5, "intermediate_size": 40,
        "intermediate_size_mlp": 96, "interleave_moe_layer_step": 2,
    },
    "smollm3": {**DECODER, "num_hidden_layers": 5},
    "qwen2": DECODER,
    "qwen2_moe": {**DECODER, **SHARED},
    "qwen3": WIDE_HEADS,
    "qwen3_moe": {**EXPERTS, "moe_intermediate_size": 32, "norm_topk_prob": True},
    "qwen3_next": {**DELTA_NET, **SHARED},
    "qwen3_5_text": QWEN35,
    "qwen3_5_moe_text": {**QWEN35, **SHARED},
    "gemma": WIDE_HEADS,
    "gemma2": {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    "gemma3_text": {**GEMMA, "num_hidden_layers": 7},
    "gemma3n_text": {
        **WIDE_HEADS, **WINDOW, "num_hidden_layers": 25, "num_kv_shared_layers": 5,
        "vocab_size_per_layer_input": 300, "intermediate_size": 512,
        "rope_parameters": PLAIN_BY_LAYER,
    },
    "gemma4_text": {
        **WIDE_HEADS, **WINDOW, "global_head_dim": 48, "num_hidden_layers": 5,
        "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL], "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True, "hidden_size_per_layer_input": 24,
        "vocab_size_per_layer_input": 320, "final_logit_softcapping": 5.0,
        "rope_parameters": BY_LAYER | {FULL: PROPORTIONAL},
    },
    "gpt_oss": {
        **EXPERTS, **WINDOW, "head_dim": 32, "num_hidden_layers": 3,
        **rope("yarn", factor=4.0, **SHORT),
    },
    "deepseek_v2": {
        **LATENT, **DEEPSEEK_YARN, "first_k_dense_replace": 1, "q_lora_rank": None, "n_group": 1,
        "topk_group": 1,
    },
    "deepseek_v3": {**LATENT, **DEEPSEEK_YARN, "first_k_dense_replace": 1},
    "glm4": WIDE_HEADS,
    "glm4_moe": {
        **WIDE_HEADS, **ROUTED, "num_hidden_layers": 3, "use_qk_norm": True, "attention_bias": True
    },
    "glm4_moe_lite": LATENT,
    "minimax_m2": {**EXPERTS, "head_dim": 32, **rope(partial_rotary_factor=0.5)},
    "nemotron_h": {
        **WIDE_HEADS, "num_hidden_layers": 4, "hybrid_override_pattern": "M*-M", "n_groups": 2,
        "mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 32, "conv_kernel": 3,
        "chunk_size": 16,
    },
    "lfm2": {
        **DECODER, "num_hidden_layers": 3, "full_attn_idxs": [1], "block_multiple_of": 40,
        "conv_L_cache": 5,
    },
    "granite": {**DECODER, **GRANITE},
    "granitemoe": {**EXPERTS, **GRANITE},
    "granitemoehybrid": {
        **EXPERTS, **GRANITE, **MAMBA, "num_hidden_layers": 3, "shared_intermediate_size": 56,
        "layer_types": [LINEAR, FULL, LINEAR],
    },
    "falcon_h1": {
        **WIDE_HEADS, **MAMBA, "mamba_d_ssm": 96, "mamba_n_groups": 2, "mamba_rms_norm": True,
        "mamba_norm_before_gate": False, "lm_head_multiplier": 0.3, "embedding_multiplier": 1.9,
        "mlp_multipliers": [0.7, 1.3], "key_multiplier": 0.6, "attention_in_multiplier": 1.2,
        "attention_out_multiplier": 0.8, "ssm_multipliers": [0.5, 0.9, 1.1, 1.4, 0.75],
        "ssm_in_multiplier": 1.25, "ssm_out_multiplier": 0.65,
    },
    "olmo2": DECODER,
    "olmo3": {**DECODER, **WINDOW, "num_hidden_layers": 5},
    "phi": DECODER,
    "phi3": DECODER,
    "cohere2": {**DECODER, **WINDOW, "num_hidden_layers": 5, "logit_scale": 0.3},
    "starcoder2": DECODER,
    "gpt2": SIZES,
}  # fmt: skip

ENCODERS = {
    "bert": ENCODER,
    "roberta": {**ENCODER, "pad_token_id": 2, "type_vocab_size": 1},
    "xlm-roberta": {**ENCODER, "pad_token_id": 1, "type_vocab_size": 1},
    "distilbert": {**SIZES, "hidden_dim": 96},
    "modernbert": {
        **ENCODER, "num_hidden_layers": 4, "local_attention": 10, "cls_token_id": 0,
        "sep_token_id": 1, "rope_parameters": PLAIN_BY_LAYER,
    },
}  # fmt: skip

T5 = {
    "d_model": 64, "d_kv": 24, "d_ff": 96, "num_layers": 3, "num_decoder_layers": 2, "num_heads": 4,
    "relative_attention_num_buckets": 16, "decoder_start_token_id": 0,
}  # fmt: skip

USUAL = DECODERS | ENCODERS | {"t5": T5}
