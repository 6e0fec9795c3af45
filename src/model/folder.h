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

/// Nothing if the file is missing or is not JSON. In the second case, `damage` gets the error
/// unless it is null.
Json json_in(const ModelFolder& folder, const std::string& name, const Limits& limits,
             std::optional<Error>* damage = nullptr);

/// A field of the model's config, or of that of its text model.
Json config_field(const Json& config, std::string_view key);

/// Sets such a field to `value`, which is JSON text. The folder must have a valid config.
void set_config_field(ModelFolder& folder, std::string_view key, std::string_view value);

/// Replaces the tokenizer files of `into` with those of `from`. Returns false, and changes nothing,
/// if `from` has no tokenizer.
bool take_tokenizer(const ModelFolder& from, ModelFolder& into);

/// Opens the top-level sidecars of a local folder now, so that they still match the weights if the
/// folder changes later. For a remote folder, the session pins the version.
ModelFolder pin_folder(const FileSystem& files, const std::string& path);

/// The sidecars of `model`, bound for the folder `to`. Adds a note on all that stays behind.
/// Those of its parts come along too.
std::vector<OutputFile> sidecars_of(const Checkpoint& model, const std::string& to, Notes& notes);

struct EditedConfig {
  BytesPtr content;
  std::string subject;  ///< What it now names anew: "dtype", "weights" or both.
};

/// `config`, updated for the file `weights` and for any `dtype` that was cast to, since
/// transformers loads the file and the dtype that it names. Empty if nothing changes. A config that
/// cannot be parsed gets a note if there was a cast.
std::optional<EditedConfig> config_for(const Bytes& config, std::optional<DType> dtype,
                                       const std::string& weights, Notes& notes);

}  // namespace anyweights
