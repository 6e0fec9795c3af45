// The files that must lie beside the weights for `from_pretrained` to load them: config, tokenizer,
// code and licence. Here they are called sidecars.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "codecs/json.h"
#include "io/file_system.h"
#include "io/output.h"

namespace anyweights {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kPipelineFile = "model_index.json";

bool is_sidecar(const std::string& name);

/// Nothing if there is no such file, or if it is not JSON. Then any `damage` gets the reason.
Json json_in(const ModelFolder& folder, const std::string& name, const Limits& limits,
             std::optional<Error>* damage = nullptr);

/// A field of the model's config, or of that of its text model.
Json config_field(const Json& config, std::string_view key);

/// Sets one, to JSON text. The folder has a config that can be read.
void set_config_field(ModelFolder& folder, std::string_view key, std::string_view value);

/// Puts the files of the tokenizer that `from` has in the place of those of `model`. Returns
/// whether it has one.
bool take_tokenizer(const ModelFolder& from, ModelFolder& into);

/// On a disk, the sidecars at the top of the folder are opened now, so that they stay those of the
/// weights. On a server, the session sees to that.
ModelFolder pin_folder(const FileSystem& files, const std::string& path);

/// The sidecars of `model`, bound for the folder `to`. Adds a note on all that stays behind.
/// Those of its parts come along too.
std::vector<OutputFile> sidecars_of(const Checkpoint& model, const std::string& to, Notes& notes);

struct EditedConfig {
  BytesPtr content;
  std::string subject;  ///< What it now names anew: "dtype", "weights" or both.
};

/// `config` as it must be beside the file `weights`, which was cast to any `dtype`: transformers
/// loads the file and the dtype that it names. Empty if nothing changes, with a note if that is
/// because it cannot be read.
std::optional<EditedConfig> config_for(const Bytes& config, std::optional<DType> dtype,
                                       const std::string& weights, Notes& notes);

}  // namespace anyweights
