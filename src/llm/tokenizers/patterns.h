// The ways to split a text that llama.cpp has built in, as tokenizer.json has them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace anyweights::llm {

/// What a ByteLevel step splits by.
constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct Splitting {
  /// Values of tokenizer.ggml.pre, as words. The first is the one that is written.
  std::string_view names;
  /// The pattern that each step splits by.
  std::vector<std::string> steps;
  /// Whether a word that is a token is taken whole, with no merging. Empty if either will do.
  std::optional<bool> ignores_merges = false;
};

std::span<const Splitting> known_splittings();

}  // namespace anyweights::llm
