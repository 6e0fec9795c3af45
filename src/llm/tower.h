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

/// The model that the tower in a GGUF is of: one that can hold `text`, unless that is null. Null if
/// there is none.
const Multimodal* find_multimodal(const Checkpoint& tower, const Architecture* text);

/// The fields of the tower of `whole`, which has one, with those of all its sections.
Fields restore_tower_fields(const Checkpoint& tower, const Multimodal& whole);
Config tower_config(const std::string& name, const Multimodal& whole, const Json& fields);

/// Follows the tower's rules, and takes no offence at the tensors of the rest of the model.
Translation translate_tower(std::span<const Tensor> tensors, const Config& config,
                            const Multimodal& whole);

}  // namespace anyweights::llm
