#include "llm/mixes.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "llm/keys.h"
#include "views/blocks.h"

namespace anyweights::llm {
namespace {

using enum DType;
using enum Where;

constexpr auto kMixes = std::to_array<Mix>({
    {"IQ1_S",
     24,
     IQ1_S,
     {Q2_K, if_shared, Q4_K},
     {IQ1_S, first_eighth, Q2_K},
     {IQ2_XXS},
     Q5_K,
     {Q2_K}},
    {"IQ1_M",
     31,
     IQ1_M,
     {Q2_K, if_shared, Q4_K},
     {IQ1_M, first_eighth, Q2_K},
     {IQ2_XXS},
     Q5_K,
     {Q2_K}},
    {"IQ2_XXS",
     19,
     IQ2_XXS,
     {Q2_K, if_shared, Q4_K},
     {IQ2_XXS, first_eighth, Q2_K},
     {},
     Q5_K,
     {Q2_K}},
    {"IQ2_XS", 20, IQ2_XS, {Q2_K, if_shared, Q4_K}, {IQ2_XS, first_eighth, Q2_K}, {}, Q5_K, {Q2_K}},
    {"IQ2_S",
     28,
     IQ2_XS,
     {IQ3_S, if_shared, Q4_K},
     {IQ2_XS, first_eighth, IQ3_S},
     {IQ3_S},
     Q5_K,
     {IQ3_S}},
    {"IQ2_M",
     29,
     IQ2_S,
     {IQ3_S, if_shared, Q4_K},
     {IQ2_S, first_eighth, IQ3_S},
     {IQ3_S},
     Q5_K,
     {IQ3_S}},
    {"IQ3_XXS", 23, IQ3_XXS, {IQ3_XXS, if_shared, Q4_K}, {}, {IQ3_S}, Q5_K, {IQ3_S}, {IQ2_S}},
    {"IQ3_S", 26, IQ3_S, {IQ3_S, if_shared, Q4_K}},
    {"IQ3_XS",
     22,
     IQ3_S,
     {IQ3_S, if_shared, Q4_K},
     {},
     {},
     Q6_K,
     {},
     {IQ3_XXS},
     {IQ3_S, middle, IQ3_XXS}},
    {"IQ3_M", 27, IQ3_S, {Q4_K}, {IQ3_S, first_eighth, Q4_K}, {Q4_K}},
    {"TQ1_0", 36, TQ1_0, {}, {}, {}, Q6_K, {Q4_K}},
    {"TQ2_0", 37, TQ2_0, {}, {}, {}, Q6_K, {Q4_K}},
    {"Q2_K", 10, Q2_K, {Q3_K, if_shared, Q4_K}, {Q3_K}, {Q3_K}},
    {"Q2_K_S", 21, Q2_K, {Q2_K, if_shared, Q4_K}, {Q2_K, first_eighth, Q4_K}},
    {"Q3_K_S", 11, Q3_K},
    {"Q3_K_M", 12, Q3_K, {Q4_K, first_two, Q5_K}, {Q4_K, first_sixteenth, Q5_K}, {Q4_K}},
    {"Q3_K_L", 13, Q3_K, {Q5_K}, {Q5_K}, {Q5_K}},
    {"IQ4_XS", 30, IQ4_XS, {IQ4_XS, if_shared, Q5_K}, {IQ4_XS, first_eighth_if_unweighted, Q5_K}},
    {"IQ4_NL", 25, IQ4_NL, {IQ4_NL, if_shared, Q5_K}, {IQ4_NL, first_eighth_if_unweighted, Q5_K}},
    {"Q4_0", 2, Q4_0, {}, {Q4_0, first_eighth_if_weighted, Q4_1}},
    {"Q4_1", 3, Q4_1},
    {"Q4_K_S", 14, Q4_K, {Q4_K, first_four, Q5_K}, {Q4_K, first_eighth, Q5_K}},
    {"Q4_K_M", 15, Q4_K, {Q4_K, spread, Q6_K}, {Q4_K, spread, Q6_K}},
    {"Q5_0", 8, Q5_0, {}, {Q5_0, first_eighth_if_weighted, Q5_1}},
    {"Q5_1", 9, Q5_1},
    {"Q5_K_S", 16, Q5_K},
    {"Q5_K_M", 17, Q5_K, {Q5_K, spread, Q6_K}, {Q5_K, spread, Q6_K}},
    {"Q6_K", 18, Q6_K},
    {"Q8_0", 7, Q8_0, {}, {}, {}, Q8_0},
    {"MXFP4_MOE", 38, MXFP4},
    {"F16", 1, F16},
    {"BF16", 32, BF16},
    {"F32", 0, F32},
});

constexpr auto kFallbacks = std::to_array<std::pair<DType, DType>>({{Q2_K, Q4_0},
                                                                    {Q3_K, Q4_0},
                                                                    {Q4_K, Q5_0},
                                                                    {Q5_K, Q5_1},
                                                                    {Q6_K, Q8_0},
                                                                    {IQ4_XS, IQ4_NL},
                                                                    {IQ1_S, IQ4_NL},
                                                                    {IQ1_M, IQ4_NL},
                                                                    {IQ2_XXS, IQ4_NL},
                                                                    {IQ2_XS, IQ4_NL},
                                                                    {IQ2_S, IQ4_NL},
                                                                    {IQ3_XXS, IQ4_NL},
                                                                    {IQ3_S, IQ4_NL},
                                                                    {TQ1_0, Q4_0},
                                                                    {TQ2_0, Q4_0}});

// Parts of the names of matrices that are not simply multiplied with, in any architecture.
constexpr auto kKeptWhole = std::to_array<std::string_view>({
    "_norm.weight",
    "ffn_gate_inp.weight",
    "position_embd",
    "token_types.weight",
    "ssm_conv1d",
    "shortconv.conv.weight",
    "altup",
    "laurel",
    "per_layer_model_proj",
    "time_mix_first.",
    "time_mix_w0.",
    "time_mix_w1.",
    "time_mix_w2.",
    "time_mix_v0.",
    "time_mix_v1.",
    "time_mix_v2.",
    "time_mix_a0.",
    "time_mix_a1.",
    "time_mix_a2.",
    "time_mix_g1.",
    "time_mix_g2.",
    "time_mix_decay_w1.",
    "time_mix_decay_w2.",
    "time_mix_lerp_fused.",
    "attn_rel_b.weight",
    "sam.pos_embd",
    "sam.neck.",
    "sam.net_",
    ".rel_pos",
    ".patch_embd",
    ".patch_merger",
    "mm.input_projection",
});

bool has(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

// A mix numbers the matrices of each kind separately, since not every layer has every kind.
enum class Kind : std::uint8_t { values, down, gate, up, other };

Kind kind_of(std::string_view name) {
  if (has(name, "attn_v.weight") || has(name, "attn_qkv.weight") || has(name, "attn_kv_b.weight"))
    return Kind::values;
  if (has(name, "ffn_up")) return Kind::up;
  if (has(name, "ffn_gate")) return Kind::gate;
  return has(name, "ffn_down") ? Kind::down : Kind::other;
}

bool is_called(const Mix& mix, std::string_view name) {
  const std::string own = lowercase(mix.name);
  return own == lowercase(name) || own == lowercase(name) + "_m";
}

class Mixer {
 public:
  Mixer(const Checkpoint& model, const Mix& mix, bool weighted)
      : mix_(mix),
        weighted_(weighted),
        layers_(own_count(model.metadata, "block_count").value_or(0)),
        experts_(own_count(model.metadata, "expert_count").value_or(0)),
        tied_(std::ranges::count(model.tensors, kOutput, &Tensor::name) == 0) {
    // Of a list, llama.cpp looks at the first layer.
    const auto first = [&](std::string_view key, double usual) {
      const std::vector<double> numbers =
          gguf::find_numbers(model.metadata, own_key(model.metadata, key));
      return numbers.empty() ? usual : numbers.front();
    };
    const double heads = first("attention.head_count", 1);
    const double key_heads = first("attention.head_count_kv", heads);
    sharing_ = key_heads > 0 ? heads / key_heads : 0;
    const std::string_view architecture = architecture_name(model.metadata);
    is_70b_ = layers_ == kLayersOf70B &&
              (architecture == "llama" ? sharing_ > 1 : has_word("qwen2 olmo deci", architecture));
    for (const Tensor& tensor : model.tensors) {
      if (may_be_narrowed(tensor, model.metadata))
        by_kind_[kind_of(tensor.name)].emplace(layer_of(tensor.name), tensor.name);
    }
  }

  DType type_of(const Tensor& tensor) const {
    const std::string& name = tensor.name;
    if (!is_block_type(mix_.main)) return mix_.main;
    if (mix_.main == MXFP4)
      return tensor.shape.size() > 2 && tensor.shape.rbegin()[2] > 1 ? MXFP4 : Q8_0;
    const bool is_embedding = name == kEmbedding || name == "per_layer_token_embd.weight";
    if (name == kOutput || (tied_ && is_embedding))
      return tensor.shape.back() % info(mix_.main).block_elements != 0 ? Q8_0 : mix_.head;
    if (is_embedding) return choose(mix_.embedding, 0, 0);
    if (has(name, "attn_k.weight") && experts_ == 8) return mix_.is_tiny() ? Q4_K : Q8_0;
    if (has(name, "attn_k.weight") || has(name, "attn_q.weight"))
      return choose(mix_.keys_and_queries, 0, 0);
    if (has(name, "attn_output.weight")) return type_of_attention_output();
    const Kind kind = kind_of(name);
    if (kind == Kind::other) return mix_.main;
    if (kind == Kind::values) return type_of_values(name);
    const std::uint64_t index = experts_ > 1 && !mix_.is_tiny() ? layer_of(name) : index_of(name);
    if (kind != Kind::down) return choose(mix_.gate_and_up, index, layers_);
    if (mix_.name == "IQ3_M" && experts_ == 8 && applies(spread, index, layers_)) return Q4_K;
    return choose(mix_.down, index, layers_);
  }

 private:
  using InOrder = std::set<std::pair<std::uint64_t, std::string>>;
  static constexpr std::uint64_t kLayersOf70B = 80;

  std::uint64_t index_of(const std::string& name) const {
    const InOrder& names = by_kind_.at(kind_of(name));
    return static_cast<std::uint64_t>(
        std::distance(names.begin(), names.find({layer_of(name), name})));
  }

  DType type_of_values(const std::string& name) const {
    if (mix_.is_tiny()) return experts_ >= 4 ? Q4_K : choose(mix_.values, 0, 0);
    if (experts_ == 8) return Q8_0;
    const DType dtype = choose(mix_.values, index_of(name), by_kind_.at(Kind::values).size());
    return is_70b_ && (dtype == Q3_K || dtype == Q4_K) ? Q5_K : dtype;
  }

  DType type_of_attention_output() const {
    if (experts_ != 8) return choose(mix_.attention_output, 0, 0);
    const bool is_small =
        std::ranges::count(std::array{IQ3_XXS, IQ3_S, Q2_K, Q3_K, Q4_K, IQ4_NL, IQ4_XS},
                           mix_.main) > 0;
    return mix_.is_tiny() || (is_small && mix_.name != "Q2_K_S" && mix_.name != "Q3_K_L")
               ? Q5_K
               : mix_.main;
  }

  DType choose(const Choice& choice, std::uint64_t index, std::uint64_t count) const {
    if (applies(choice.where, index, count)) return choice.better;
    return choice.usual == UNKNOWN ? mix_.main : choice.usual;
  }

  bool applies(Where where, std::uint64_t index, std::uint64_t count) const {
    const bool early = index < count / 8;
    switch (where) {
      case first_two: return index < 2;
      case first_four: return index < 4;
      case first_sixteenth: return index < count / 16;
      case first_eighth: return early;
      case first_eighth_if_weighted: return early && weighted_;
      case first_eighth_if_unweighted: return early && !weighted_;
      case middle: return !early && index < 7 * count / 8;
      case spread:
        return count > 0 && (early || index >= 7 * count / 8 || (index - (count / 8)) % 3 == 2);
      case if_shared: return sharing_ >= 4;
      default: return false;
    }
  }

  const Mix& mix_;
  bool weighted_;
  std::uint64_t layers_;
  std::uint64_t experts_;
  bool tied_;
  double sharing_ = 1;
  bool is_70b_ = false;
  std::map<Kind, InOrder> by_kind_;
};

}  // namespace

std::span<const Mix> all_mixes() { return kMixes; }

bool is_mix_name(std::string_view name) {
  return std::ranges::any_of(kMixes, [&](const Mix& mix) { return is_called(mix, name); });
}

const Mix& find_mix(std::string_view name) {
  std::string names;
  for (const Mix& mix : kMixes) {
    if (is_called(mix, name)) return mix;
    names.append(names.empty() ? "" : ", ").append(mix.name);
  }
  throw misuse("cannot quantize to " + quote(name),
               did_you_mean(name, kMixes, "choose among " + names + ".", &Mix::name));
}

bool may_be_narrowed(const Tensor& tensor, const Metadata& metadata) {
  const std::string& name = tensor.name;
  if (tensor.shape.size() < 2 || !is_real(tensor.dtype)) return false;
  if (architecture_name(metadata).empty()) return true;
  const auto rows = std::span(tensor.shape).first(tensor.shape.size() - 1);
  return name.ends_with("weight") && std::ranges::count(rows, 1) < std::ssize(rows) &&
         std::ranges::none_of(kKeptWhole, [&](std::string_view part) { return has(name, part); });
}

std::vector<std::optional<DType>> types_in_mix(const Checkpoint& model, const Mix& mix,
                                               bool weighted) {
  const Mixer mixer(model, mix, weighted);
  std::vector<std::optional<DType>> types;
  types.reserve(model.tensors.size());
  for (const Tensor& tensor : model.tensors) {
    types.push_back(may_be_narrowed(tensor, model.metadata) ? std::optional(mixer.type_of(tensor))
                                                            : std::nullopt);
  }
  return types;
}

DType type_for_row(DType dtype, std::uint64_t row) {
  if (row % info(dtype).block_elements == 0) return dtype;
  const auto* fallback = std::ranges::find(kFallbacks, dtype, &std::pair<DType, DType>::first);
  return fallback == kFallbacks.end() ? F16 : type_for_row(fallback->second, row);
}

}  // namespace anyweights::llm
