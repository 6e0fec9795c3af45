// What each architecture is called, and holds, in transformers and in llama.cpp.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "anyweights/dtype.h"

namespace anyweights::llm {

/// What is done to a tensor on its way into GGUF.
enum class Change : std::uint8_t {
  none,
  interleave,  ///< Within each head, the two halves of the rows come to alternate.
  transpose,
  add_one,
  stack,  ///< The experts' matrices become one tensor. The name has a second {} for the expert.
  fused,  ///< Nothing, but it has the rows of the gate as well as those of the up projection.
};

/// The `bias` of a tensor that always has one.
constexpr std::string_view kAlways = "always";

/// Names lack ".weight" and ".bias", and have {} for the layer.
struct TensorRule {
  std::string_view gguf;
  std::string_view hub;  ///< Without `Architecture::prefix`.
  Change change = Change::none;
  /// Empty for none, `kAlways`, or the field of config.json that turns it on.
  std::string_view bias{};
};

/// A number under `key` of the GGUF, after the architecture's name, and `field` of config.json.
struct Setting {
  std::string_view key;
  std::string_view field;
  DType dtype = DType::U32;
};

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;
  std::string_view gguf_name;
  std::string_view prefix = "model.";
  std::vector<TensorRule> tensors;
  std::vector<Setting> settings;

  // The next three are JSON objects, keyed by the fields of config.json.
  /// What transformers takes for a field that is not there.
  std::string_view defaults = "{}";
  /// For what llama.cpp has built in: the values that agree with it, the usual one first.
  std::string_view assumed = "{}";
  /// What this architecture calls a field, if not what the others do.
  std::string_view aliases = "{}";

  /// The kinds of rope that llama.cpp has for it. None if its positions are learned.
  std::vector<std::string_view> ropes{};
  /// If llama.cpp slides a window: how many layers there usually are to each that sees everything.
  std::uint64_t window_period = 0;
  /// llama.cpp takes a Gemma of this many layers for the largest, whose queries scale differently.
  std::uint64_t layers_of_largest = 0;
  bool causal = true;

  bool has_experts() const;
};

/// Of those with one `gguf_name`, the usual one is first.
std::span<const Architecture> architectures();

}  // namespace anyweights::llm
