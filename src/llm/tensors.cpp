#include "llm/tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "io/pump.h"
#include "llm/keys.h"
#include "llm/layouts.h"
#include "llm/rope.h"

namespace anyweights::llm {
namespace {

template <std::size_t size>
using Words = std::array<std::string_view, size>;

// What the classes that wrap a model put before its names.
constexpr Words<4> kPrefixes = {"language_model.", "model.", "transformer.", "bert."};
// Weights of parts that llama.cpp does not run.
constexpr Words<4> kUnusedParts = {"vision_tower.", "multi_modal_projector.", "pooler.", "cls."};
// Constants that old versions of transformers saved.
constexpr Words<5> kBuffers = {".inv_freq", ".attn.bias", ".attn.masked_bias", ".position_ids",
                               ".token_type_ids"};

std::string plain_name(std::string_view name) {
  for (std::size_t before = 0; before != name.size();) {
    before = name.size();
    for (const std::string_view prefix : kPrefixes) {
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
  }
  const std::string stem(name.substr(0, name.rfind('.')));
  if (name.ends_with("LayerNorm.gamma")) return stem + ".weight";
  return name.ends_with("LayerNorm.beta") ? stem + ".bias" : std::string(name);
}

bool same_values(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape && same_bytes(*a.data, *b.data);
}

// One weight or bias that the table asks for.
struct Slot {
  const TensorRule& rule;
  std::uint64_t layer;
  bool is_bias;

  std::string gguf() const { return fmt::format(fmt::runtime(rule.gguf), layer) + suffix(); }
  template <class Expert = int>
  std::string hub(Expert expert = 0) const {
    return fmt::format(fmt::runtime(rule.hub), layer, expert) + suffix();
  }
  const char* suffix() const { return is_bias ? ".bias" : ".weight"; }
};

// Those of the whole model, and then layer by layer.
std::vector<Slot> slots_of(const Config& config) {
  std::vector<Slot> slots;
  const auto add = [&](bool layered, std::uint64_t layer) {
    for (const TensorRule& rule : config.architecture().tensors) {
      if (rule.gguf.starts_with("blk.") != layered) continue;
      slots.push_back({rule, layer, false});
      if (rule.bias == kAlways || (!rule.bias.empty() && config.is_on(rule.bias))) {
        slots.push_back({rule, layer, true});
      }
    }
  };
  add(false, 0);
  const std::uint64_t layers = std::min(config.count("num_hidden_layers"), kMostLayers);
  for (std::uint64_t layer = 0; layer < layers; ++layer) add(true, layer);
  return slots;
}

class ToGguf {
 public:
  ToGguf(std::span<const Tensor> tensors, const Config& config) : config_(config) {
    for (const Tensor& tensor : tensors) {
      const std::string name = plain_name(tensor.name);
      if (std::ranges::any_of(kBuffers, [&](auto end) { return name.ends_with(end); })) continue;
      if (std::ranges::any_of(kUnusedParts, [&](auto part) { return name.starts_with(part); })) {
        result_.left_out.push_back(tensor.name);
      } else if (!waiting_.try_emplace(name, tensor).second) {
        result_.unmapped.push_back(tensor);
      }
    }
  }

  Translation translate() {
    const bool tied = config_.is_on("tie_word_embeddings");
    if (tied) tie_head();
    for (const Slot& slot : slots_of(config_)) {
      std::optional<Tensor> tensor =
          slot.rule.change == Change::stack ? take_experts(slot) : take(slot.hub());
      // Experts that come stacked have the router under the same name in every architecture.
      if (!tensor && slot.rule.gguf.ends_with("ffn_gate_inp")) {
        tensor = take(fmt::format("layers.{}.mlp.gate.weight", slot.layer));
      }
      if (!tensor) {
        if (!tied || slot.gguf() != kOutput) result_.missing.push_back(slot.hub('*'));
        continue;
      }
      result_.origins.push_back(tensor->name);
      result_.tensors.push_back(
          rearranged(*tensor, slot.rule, slot.is_bias, config_, Direction::to_gguf));
      result_.tensors.back().name = slot.gguf();
      if (tensor->dtype == DType::NVFP4) add_second_scale(slot);
    }
    for (const auto& entry : waiting_) result_.unmapped.push_back(entry.second);
    return std::move(result_);
  }

 private:
  std::optional<Tensor> take(const std::string& name) {
    auto node = waiting_.extract(name);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  void add_second_scale(const Slot& slot) {
    const auto beside = [](const std::string& name) {
      return name.substr(0, name.rfind('.')) + ".scale";
    };
    std::optional<Tensor> scale = take(beside(slot.hub()));
    if (!scale) return;
    result_.origins.push_back(std::exchange(scale->name, beside(slot.gguf())));
    result_.tensors.push_back(std::move(*scale));
  }

  // As in transformers, a head that is stored and differs is used whatever the config says.
  void tie_head() {
    const auto& rules = config_.architecture().tensors;
    const std::string name =
        Slot{*std::ranges::find(rules, "token_embd", &TensorRule::gguf), 0, false}.hub();
    const auto head = waiting_.find("lm_head.weight");
    if (head == waiting_.end()) return;
    const auto [embedding, was_absent] = waiting_.try_emplace(name, head->second);
    if (was_absent || same_values(embedding->second, head->second)) waiting_.erase(head);
  }

  std::optional<Tensor> take_experts(const Slot& slot) {
    std::vector<Tensor> experts;
    while (auto expert = take(slot.hub(experts.size()))) experts.push_back(std::move(*expert));
    if (experts.empty()) return take_stack(slot);
    Tensor stack = stacked(experts);
    stack.name.replace(stack.name.rfind(".0."), 3, ".*.");
    return stack;
  }

  // The gate is the first half of each expert's rows, and is asked for first.
  std::optional<Tensor> take_stack(const Slot& slot) {
    const std::string experts = fmt::format("layers.{}.mlp.experts.", slot.layer);
    if (slot.rule.gguf.ends_with("down_exps")) return take(experts + "down_proj");
    const auto found = waiting_.find(experts + "gate_up_proj");
    if (found == waiting_.end()) return std::nullopt;
    const Tensor both = found->second;
    if (both.shape.size() != 3 || both.shape[1] % 2 != 0) return std::nullopt;
    const bool is_up = slot.rule.gguf.ends_with("up_exps");
    if (is_up) waiting_.erase(found);
    const std::uint64_t rows = both.shape[1] / 2;
    Tensor half = slice(both, std::array{Range{0, both.shape[0]}, Range{is_up ? rows : 0, rows}});
    half.name += is_up ? "[up]" : "[gate]";
    return half;
  }

  const Config& config_;
  std::map<std::string, Tensor> waiting_;
  Translation result_;
};

}  // namespace

void Translation::require_whole(const std::string& model, const Architecture& architecture) const {
  if (!unmapped.empty()) {
    std::vector<std::string> names;
    names.reserve(unmapped.size());
    for (const Tensor& tensor : unmapped) names.push_back(tensor.name);
    throw unsupported(
        model,
        fmt::format("has {} that {} has no mapping for: {}", counted(names.size(), "tensor"),
                    architecture.model_type, quote_some(names)),
        "if the model computes the same without them, leave them out with " + option("exclude") +
            ".");
  }
  if (!missing.empty()) {
    throw unsupported(model,
                      fmt::format("lacks {} that {} needs: {}", counted(missing.size(), "tensor"),
                                  architecture.model_type, quote_some(missing)),
                      "the settings and the weights may be of different models.");
  }
}

std::vector<Place> places_of(const Config& config) {
  std::vector<Place> places;
  for (const Slot& slot : slots_of(config)) {
    if (slot.is_bias) continue;
    Shape shape = expected_shape(slot.rule, config, config.count("vocab_size"));
    if (slot.rule.change == Change::transpose) std::ranges::reverse(shape);
    const std::uint64_t experts = slot.rule.change == Change::stack ? shape[0] : 1;
    if (slot.rule.change == Change::stack) shape.erase(shape.begin());
    check_tensor_limit(config.name(), places.size() + experts, {});
    const std::string prefix(slot.gguf() == kOutput ? "" : config.architecture().prefix);
    for (std::uint64_t i = 0; i < experts; ++i)
      places.push_back({prefix + slot.hub(i), slot.gguf(), slot.rule.change, shape});
  }
  return places;
}

Translation to_gguf_tensors(std::span<const Tensor> tensors, const Config& config) {
  return ToGguf(tensors, config).translate();
}

Translation to_hub_tensors(std::span<const Tensor> tensors, const Config& config) {
  std::map<std::string, const Tensor*> waiting;
  for (const Tensor& tensor : tensors) {
    if (!is_rope_tensor(tensor.name)) waiting[tensor.name] = &tensor;
  }
  Translation result;
  for (const Slot& slot : slots_of(config)) {
    const std::string origin = slot.gguf();
    const auto node = waiting.extract(origin);
    if (!node) {
      if (origin != kOutput) result.missing.push_back(origin);
      continue;
    }
    const Tensor tensor =
        rearranged(*node.mapped(), slot.rule, slot.is_bias, config, Direction::to_hub);
    const std::string prefix(origin == kOutput ? "" : config.architecture().prefix);
    const bool is_stack = slot.rule.change == Change::stack;
    for (std::uint64_t i = 0; i < (is_stack ? tensor.shape[0] : 1); ++i) {
      result.tensors.push_back(is_stack ? unstacked(tensor, i) : tensor);
      result.tensors.back().name = prefix + slot.hub(i);
      result.origins.push_back(origin);
    }
  }
  for (const auto& entry : waiting) result.unmapped.push_back(*entry.second);
  return result;
}

}  // namespace anyweights::llm
