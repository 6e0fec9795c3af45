// The files of a written model: its weights, the old files that they replace, and its sidecars.
#pragma once

#include <string>

#include "anyweights/convert.h"
#include "model/target.h"

namespace anyweights {

/// diffusers and peft look for their weights under names of their own, and not under "model".
/// `file` is where the weights came from.
void keep_special_stem(const std::string& file, Destination& destination);

/// The weights alone. With `owns_folder` and `force`, old models that would hide them are removed.
Output lay_out_weights(Checkpoint& model, const Target& target, const ConvertOptions& options,
                       bool owns_folder);

/// The folder `path`, with the weights of each part in its own, and with all sidecars.
Output lay_out_folder(Checkpoint& model, const Target& target, const std::string& path,
                      const ConvertOptions& options);

}  // namespace anyweights
