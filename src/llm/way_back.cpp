// From GGUF to a folder that transformers loads.

#include <fmt/format.h>

#include <algorithm>

#include "core/bytes.h"
#include "core/errors.h"
#include "core/text.h"
#include "llm/card.h"
#include "llm/embedder.h"
#include "llm/header.h"
#include "llm/keys.h"
#include "llm/llm.h"
#include "llm/tensors.h"
#include "llm/tokenizers/tokenizer.h"
#include "llm/tower.h"
#include "model/folder.h"

namespace anyweights::llm {
namespace {

// F16 or BF16 if the embedding and all query matrices have that type, and else F32.
DType dtype_of_matrices(const Checkpoint& model) {
  std::optional<DType> found;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.shape.size() < 2 ||
        !(tensor.name == kEmbedding || tensor.name.find(".attn_q") != std::string::npos))
      continue;
    const bool narrow = tensor.dtype == DType::F16 || tensor.dtype == DType::BF16;
    if (!narrow || found.value_or(tensor.dtype) != tensor.dtype) return DType::F32;
    found = tensor.dtype;
  }
  return found.value_or(DType::F32);
}

std::vector<Tensor> hub_tensors(Checkpoint& model, const Config& config, const Plan& plan) {
  check_restored(config, model);
  Translation translation = to_hub_tensors(model.tensors, plan, config);
  translation.require_whole(model.path, config.architecture());
  translation.note_left_out(model.notes);
  return std::move(translation.tensors);
}

// Joins the tower to the text model, whose config is `text`. Returns the config of the whole.
Fields add_tower(Checkpoint tower, const Architecture& architecture, Fields text, Checkpoint& model,
                 ModelFolder& folder) {
  const Multimodal* whole = find_multimodal(tower, &architecture);
  if (whole == nullptr ||
      Stored(tower).count("vision.projection_dim") != text.parsed()["hidden_size"].count()) {
    throw unsupported(tower.path,
                      fmt::format("is no vision tower that fits {}", printable(model.path)),
                      "give the file that llama.cpp takes as its --mmproj.");
  }
  Fields vision = restore_tower_fields(tower, *whole);
  const Config config = tower_config(tower.path, *whole, vision.parsed());
  for (Tensor& tensor : model.tensors) {
    const bool is_head = !tensor.name.starts_with(architecture.prefix);
    tensor.name.replace(0, is_head ? 0 : architecture.prefix.size(),
                        is_head ? whole->head_prefix : whole->text_prefix);
  }
  std::ranges::move(hub_tensors(tower, config, plan_of(config)), std::back_inserter(model.tensors));
  model.notes.append(tower.notes);

  folder.set("preprocessor_config.json", own_bytes(vision.take("processor:").to_json() + '\n'));
  vision.take("token:");
  Fields fields = vision.take("model:");
  fields.take("hidden_size");
  text.take("architectures");
  fields.set_texts("architectures", {fmt::format("{}ForConditionalGeneration", whole->stem)});
  fields.set_text("model_type", whole->model_type);
  fields.set("tie_word_embeddings", text.parsed()["tie_word_embeddings"].to_json());
  fields.set("text_config", text.to_json());
  fields.set("vision_config", vision.to_json());
  return fields;
}

}  // namespace

Checkpoint from_gguf(GgufModel gguf, std::optional<DType> dtype) {
  Checkpoint model = without_draft_layers(std::move(gguf.text));
  const Architecture* architecture = find_architecture(model);
  if (architecture == nullptr) {
    const bool is_tower = architecture_name(model.metadata) == kTowerArchitecture;
    throw unsupported(
        model.path,
        "is of the architecture " + quote(architecture_name(model.metadata)) +
            ", which has no mapping to Hugging Face",
        is_tower ? "convert its text model, and give this file as " + option("mmproj") + "."
                 : "convert it to one .safetensors file, which keeps GGUF's names.");
  }
  Fields fields = restore_fields(model, *architecture);
  const Config config(model.path, *architecture, {fields.parsed()});
  if (const Architecture* alone = architecture_of_type(architecture->alone_as);
      alone != nullptr && !gguf.tower)
    fields = restore_fields(model, *alone);
  const Embedder embedder{Stored(model)};
  Plan plan = plan_of(config);
  embedder.add_rules(plan);
  const DType named = dtype && info(*dtype).block_bytes > 1 ? *dtype : dtype_of_matrices(model);

  ModelFolder folder = model.folder.value_or(ModelFolder());
  model.tensors = hub_tensors(model, config, plan);
  if (!folder.find("tokenizer.json")) restore_tokenizer(model.metadata, folder, model.notes);
  restore_sampling(model.metadata, fields.parsed(), folder);
  if (gguf.tower)
    fields = add_tower(std::move(*gguf.tower), *architecture, std::move(fields), model, folder);
  fields.set_text("dtype", info(named).array_name);
  folder.set(kConfigFile, own_bytes(fields.to_json() + '\n'));
  model.metadata = {{{"format", "pt"}}};
  embedder.restore(model, folder);
  model.folder = std::move(folder);
  return model;
}

}  // namespace anyweights::llm
