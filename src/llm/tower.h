// The vision tower of a multimodal model, which llama.cpp takes as a second file.
#pragma once

#include <string>
#include <vector>

#include "llm/architectures.h"
#include "llm/folder_reader.h"
#include "llm/tensors.h"

namespace anyweights::llm {

/// Whether a tensor of this name is one of `parts`, such as `Multimodal::vision_parts`.
bool is_part_of(std::string_view name, std::string_view parts);

/// `config` is that of `weights`, and `text` is the GGUF of their text model.
Checkpoint tower_to_gguf(const Checkpoint& weights, const Config& config, const Metadata& text);

/// The family that a tower's GGUF belongs to, or null. If `text` is given, the family must have
/// that text model.
const Multimodal* find_multimodal(const Checkpoint& tower, const Architecture* text);

/// The tower's config fields, including those under "model:", "processor:" and "token:".
Fields restore_tower_fields(const Checkpoint& tower, const Multimodal& whole);
Config tower_config(const std::string& name, const Multimodal& whole, const Json& fields);

/// Follows the tower's rules, and ignores the tensors of the rest of the model.
Translation translate_tower(std::span<const Tensor> tensors, const Config& config,
                            const Multimodal& whole);

}  // namespace anyweights::llm
