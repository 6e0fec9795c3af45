#include "anyweights/folder.h"
#include "codecs/json.h"
#include "model/folder.h"

namespace anyweights {
namespace {

// Zero if the config states none.
std::uint64_t context_length_in(const Json& config) {
  for (const char* key : {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length",
                          "max_sequence_length", "n_ctx", "max_target_positions"}) {
    if (const auto length = config[key].count()) return *length;
  }
  return 0;
}

}  // namespace

Architecture architecture_of(const ModelFolder& folder, const Limits& limits) {
  Json config = json_in(folder, kPipelineFile, limits);
  if (!config) config = json_in(folder, kConfigFile, limits);
  const std::vector<Json> classes = config["architectures"].items();
  Architecture found;
  for (const Json& name :
       {classes.empty() ? Json() : classes.front(), config["_class_name"], config["model_type"]}) {
    if (found.name.empty()) found.name = name.text().value_or("");
  }
  found.context_length = context_length_in(config["text_config"]);
  if (found.context_length == 0) found.context_length = context_length_in(config);
  return found;
}

}  // namespace anyweights
