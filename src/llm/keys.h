// The metadata of one architecture, whose keys all start with its name.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/gguf/metadata.h"

namespace anyweights::llm {

constexpr std::string_view kArchitectureKey = "general.architecture";
constexpr std::string_view kNameKey = "general.name";
/// That of every vision tower.
constexpr std::string_view kTowerArchitecture = "clip";
// docs/metadata.md has these two.
constexpr std::string_view kModelTypeKey = "anyweights.model_type.v1";
constexpr std::string_view kKeptFieldsKey = "anyweights.config.v1";
constexpr std::string_view kPoolingKey = "pooling_type";
constexpr std::string_view kEmbedding = "token_embd.weight";
constexpr std::string_view kOutput = "output.weight";

/// Zero for a tensor that is in no block.
inline std::uint64_t layer_of(std::string_view name) {
  std::uint64_t layer = 0;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
  return layer;
}

/// Empty if the metadata names none.
inline std::string_view architecture_name(const Metadata& metadata) {
  const std::string* name = metadata.find(kArchitectureKey);
  return name != nullptr ? std::string_view(*name) : std::string_view();
}

inline std::string own_key(const Metadata& metadata, std::string_view key) {
  return std::string(architecture_name(metadata)).append(".").append(key);
}

inline std::optional<double> own_number(const Metadata& metadata, std::string_view key) {
  return gguf::find_number(metadata, own_key(metadata, key));
}

inline std::optional<std::uint64_t> own_count(const Metadata& metadata, std::string_view key) {
  return gguf::find_count(metadata, own_key(metadata, key));
}

template <class Number>
void set_own(Metadata& metadata, std::string_view key, DType dtype, Number value) {
  metadata.set(gguf::number_entry(own_key(metadata, key), dtype, static_cast<double>(value)));
}

}  // namespace anyweights::llm
