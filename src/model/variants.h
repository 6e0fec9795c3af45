// One folder may hold several versions of its weights, as model.safetensors beside
// model.fp16.safetensors, or model-Q4_K_M.gguf beside model-Q8_0.gguf.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anyweights/error.h"

namespace anyweights {

constexpr const char* kNoSuchVariant = "no_such_variant";

/// The members that may be weights, and have `variant` as a word of their names.
std::vector<std::string> members_of_variant(std::span<const std::string> members,
                                            const std::string& variant);

/// The variants that Hugging Face libraries would find among `members`, sorted.
std::vector<std::string> variants_among(std::span<const std::string> members);

/// The one member that those libraries would load, if any. `variant` may be empty.
std::optional<std::string> usual_member(std::span<const std::string> members,
                                        const std::string& variant);

Error no_such_variant(const std::string& path, const std::string& variant,
                      std::span<const std::string> members);

}  // namespace anyweights
