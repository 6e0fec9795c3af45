#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "io/output.h"

namespace anyweights {

/// The files that must lie beside the weights for `from_pretrained` to load them.
struct Sidecars {
  std::vector<OutputFile> files;
  Notes notes;
};

/// Config, tokenizer, code and licence files of the folder `from`, bound for the folder `to`.
/// If the weights were cast to `dtype`, config.json is made to say so.
Sidecars gather_sidecars(const Checkpoint& checkpoint, const std::string& from,
                         const std::string& to, std::optional<DType> dtype);

}  // namespace anyweights
