// What most transformers share: their sizes, the embedding and the head, attention, and the
// feed-forward network.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "llm/architectures.h"
#include "llm/rope.h"

namespace anyweights::llm {

constexpr const char* kSilu = R"({"hidden_act": ["silu", "swish"]})";
/// llama.cpp has only the approximation, which differs from the exact function by less than 0.001.
constexpr const char* kGelu =
    R"({"hidden_act": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"]})";
constexpr std::string_view kSliding = "sliding_attention";
constexpr std::string_view kFull = "full_attention";
constexpr std::string_view kLinear = "linear_attention";
constexpr std::string_view kKeyHeadsKey = "attention.head_count_kv";
constexpr std::string_view kInnerKey = "feed_forward_length";

struct Sizes {
  explicit Sizes(const Config& config);

  std::uint64_t width;
  std::uint64_t heads;
  std::uint64_t key_heads;
  std::uint64_t head;

  std::uint64_t queries() const { return heads * head; }
  std::uint64_t keys() const { return key_heads * head; }
};

/// The number of tokens, and whether the head is tied. Both follow from the tensors.
Setting token_table();
/// The context, the width, and the numbers of layers, heads and tokens.
Settings basic_sizes();
Setting feed_forward_length();
Setting key_heads();
Setting head_size();
Setting rms_epsilon(std::string_view field = "rms_norm_eps");
Setting norm_epsilon(std::string_view field = "layer_norm_eps");
/// All of those, with an RMS norm.
Settings decoder_sizes();

/// For an architecture in which llama.cpp takes each head to be its share of the width.
Setting heads_fill_width();
/// For one that can also attend both ways.
Setting causality();
/// A classifier's.
Setting labels();
std::uint64_t label_count(const Config& config);

/// A kind for each layer from `field`, which must list only `known` ones. Empty if it is absent.
std::vector<std::string_view> layer_kinds(const Config& config, std::string_view known,
                                          std::string_view field = "layer_types");
/// `kind` for the layers that are marked, and `other` for the rest.
void set_layer_kinds(Fields& fields, const Flags& marked, std::string_view kind,
                     std::string_view other = kFull);

/// Marks all layers but the last of each `period`, or all but the first.
Flags all_but_every(std::uint64_t period, std::uint64_t layers, bool first = false);
/// The period for which `all_but_every` marks exactly the layers of `kind`. If the config lists no
/// kinds, it is the value of `field`, or else `usual`.
std::uint64_t period_of(const Config& config, std::string_view kind, std::string_view field,
                        std::uint64_t usual, bool first = false);

/// Sliding-window attention in all layers but one of each period.
Settings windows(std::uint64_t usual_period,
                 std::string_view period_field = "sliding_window_pattern",
                 bool first_is_full = false);
/// For an architecture whose window llama.cpp ignores.
Setting ignored_window();

enum class Head : std::uint8_t {
  optional,  ///< Without one, llama.cpp uses the embedding.
  required,
  absent
};

struct Table {
  Head head = Head::optional;
  std::string_view embedding = "embed_tokens";
  Changes of_embedding{};
  Changes of_head{};
};

/// Adds the embedding and the head, and returns the rules for what lies between.
Rules embedding_and_head(const Config& config, const Rules& rules, const Table& table = {});

struct Attention {
  /// Whether llama.cpp's RoPE rotates adjacent pairs, where transformers pairs the two halves of a
  /// head. Then the rows of Q and K are permuted.
  bool interleaves = false;
  bool has_bias = false;
  bool has_output_bias = false;
  std::string_view output = "o_proj";
};

/// `module` is the rules under the attention's prefix, such as "self_attn.".
void attention(const Rules& module, const Sizes& sizes, const Attention& options = {});
void head_norms(const Rules& module, std::uint64_t head, const Changes& changes = {});
/// The norms before the attention and before the feed-forward network.
void two_norms(const Rules& layer, std::uint64_t width, const Changes& changes = {},
               std::string_view second = "ffn_norm");

struct Gated {
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  bool has_bias = false;
  std::string_view ending{};  ///< Of the names in GGUF.
};

void gated_feed_forward(const Rules& module, std::uint64_t width, std::uint64_t inner,
                        const Gated& names = {});

/// Llama's layers, with another attention.
void llama_like(const Config& config, const Rules& rules, const Attention& options,
                bool has_mlp_bias = false);

}  // namespace anyweights::llm
