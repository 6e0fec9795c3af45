// Rotary position embeddings (RoPE). config.json has three ways to describe them, and GGUF stores
// some of their settings as tensors.
#pragma once

#include <cstdint>
#include <string_view>

#include "llm/settings.h"

namespace anyweights::llm {

/// What llama.cpp can do for an architecture.
struct Rope {
  /// The RoPE of the sliding-window layers. With `own_base` or `same_base` it is never scaled.
  enum class Local : std::uint8_t { like_others, own_base, same_base };
  /// Whose variant of YaRN it is.
  enum class Yarn : std::uint8_t { usual, deepseek, mistral, openai };

  std::string_view kinds = "default linear yarn";
  bool may_be_partial = false;
  /// M-RoPE: time, height and width each rotate their own section of the dimensions.
  bool has_sections = false;
  Local local = Local::like_others;
  Yarn yarn = Yarn::usual;
  /// The size of the part of a head that is rotated, if that is not `head_dim`.
  std::uint64_t (*head)(const Config&) = nullptr;
};

Setting rope(const Rope& support = {});

/// Whether a GGUF tensor is one of those that stand for settings.
bool is_rope_tensor(std::string_view name);

}  // namespace anyweights::llm
