#include "transform/adapters/for_gguf.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "io/file_system.h"
#include "llm/adapter.h"
#include "llm/architectures.h"
#include "llm/folder_reader.h"
#include "llm/llm.h"
#include "model/folder.h"
#include "transform/adapters/changes.h"

namespace anyweights::adapters {
namespace {

// Of a folder only the config is read, so that it need have no weights.
llm::Config config_of_base(const Checkpoint& adapter, const Settings& settings,
                           const ConvertOptions& options) {
  Checkpoint base;
  base.origin = adapter.origin;
  base.folder = adapter.folder;
  if (!options.base.empty()) {
    const FileSystem files(options.open.session);
    const std::string name = files.resolve(options.base);
    if (name.ends_with(".json")) return {name, Json(files.open(name), options.open.limits)};
    if (files.is_folder(name)) {
      base.folder = pin_folder(files, name);
    } else if (base = open(options.base, options.open); llm::has_hub_names_for(base)) {
      return llm::config_of_gguf(base);
    }
  }
  const llm::FolderReader folder(base);
  if (folder.contains(kConfigFile)) return {folder.path_of(kConfigFile), folder.json(kConfigFile)};
  if (!options.base.empty())
    throw unsupported(options.base, "has no config.json",
                      "give the folder of the base, or its GGUF.");
  throw unsupported(
      adapter.path, "is an adapter, and in GGUF that needs the config of its base",
      {"base_needed", fmt::format("add {}. For a whole model, convert the base with {}.",
                                  option("base", settings.base_as_argument()),
                                  option("lora", printable(adapter.path)))});
}

Error more_than_factors(const Adapter& adapter, const std::string& key) {
  return unsupported(
      adapter.file.path,
      fmt::format("has {}, and llama.cpp's adapters hold only the two factors of a LoRA",
                  quote(key)),
      {"adapter_not_for_gguf",
       "merge it: convert the base with " + option("lora", printable(adapter.file.path)) + "."});
}

}  // namespace

bool becomes_gguf_adapter(const Checkpoint& model, const ConvertOptions& options) {
  if (!options.base.empty()) return has_factors(model);
  return llm::is_hub_model(model) && !options.weights_alone && has_factors(model);
}

Checkpoint as_gguf_adapter(Checkpoint model, const ConvertOptions& options) {
  const GgufOptions& gguf = options.gguf;
  if (gguf.quantizes() || !gguf.tensor_types.empty() || !gguf.pre_tokenizer.empty()) {
    throw misuse("an adapter for llama.cpp is not quantized, and has no tokenizer",
                 option("dtype", "f16") + " makes it smaller.");
  }
  const Adapter adapter(std::move(model));
  const Settings settings(adapter.file);
  settings.check();
  const llm::Config config = config_of_base(adapter.file, settings, options);
  const std::vector<Tensor> base = llm::hub_weights_of(config);
  const BaseNames names(base, std::string(config.architecture().model_type));
  Notes notes = adapter.file.notes;
  for (const Tensor& whole : adapter.whole) {
    // PEFT saves the embedding that an adapter targets, changed or not.
    const auto own = names.find(whole.name);
    if (!whole.name.ends_with(".base_layer.weight") || !own || base[*own].shape != whole.shape)
      throw more_than_factors(adapter, whole.name);
    notes.add_loss("tensors_left_out",
                   "left out " + quote(whole.name) + ": llama.cpp uses that of the base.");
  }
  const Changes found = changes_of(adapter, settings, 1, base, names);
  require_all_matched(adapter, settings, found.unmatched, config.name());
  std::vector<llm::LowRank> products;
  for (const Change& change : found.changes) {
    const std::string& weight = base[change.tensor].name;
    const bool needs_both = change.keeps_ties && is_token_embedding(weight) && config.is_tied();
    if (!change.factors || needs_both) throw more_than_factors(adapter, change.key);
    products.push_back({weight, change.factors->left, change.factors->right, change.scale});
  }
  Checkpoint result = llm::adapter_for_gguf(products, config);
  result.path = adapter.file.path;
  result.files = adapter.file.files;
  result.origin = adapter.file.origin;
  result.notes = std::move(notes);
  return result;
}

}  // namespace anyweights::adapters
