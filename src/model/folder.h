// The files that must lie beside the weights for `from_pretrained` to load them: config, tokenizer,
// code and licence. Here they are called sidecars.
#pragma once

#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "io/file_system.h"
#include "io/output.h"

namespace anyweights {

constexpr const char* kConfigFile = "config.json";

/// On a disk, the sidecars at the top of the folder are opened now, so that they stay those of the
/// weights. On a server, the session sees to that.
ModelFolder pin_folder(const FileSystem& files, const std::string& path);

/// The sidecars of `model`, bound for the folder `to`. Adds a note on all that stays behind.
std::vector<OutputFile> sidecars_of(const Checkpoint& model, const std::string& to, Notes& notes);

/// `config` with `dtype` in the place of the floating dtypes that it names, since transformers
/// loads weights in those. Null if nothing changes, with a note if that is because it cannot be
/// read.
BytesPtr with_dtype(const Bytes& config, DType dtype, Notes& notes);

}  // namespace anyweights
