#include "llm/llm.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/errors.h"
#include "core/text.h"
#include "llm/audit.h"
#include "llm/card.h"
#include "llm/embedder.h"
#include "llm/header.h"
#include "llm/keys.h"
#include "llm/rope.h"
#include "llm/tensors.h"
#include "llm/tokenizers/tokenizer.h"
#include "llm/tower.h"
#include "model/provenance.h"

namespace anyweights::llm {
namespace {

Config config_in(const FolderReader& folder, const std::string& path) {
  const Json json = folder.json("config.json");
  if (!json.exists()) {
    throw unsupported(path, "has no config.json to say what architecture it is",
                      "add it; or give the file of weights, for a GGUF of plain tensors that "
                      "llama.cpp cannot run.");
  }
  return {folder.path_of("config.json"), json};
}

void take_origin(const Checkpoint& weights, Checkpoint& model) {
  model.path = weights.path;
  model.format = "gguf";
  model.files = weights.files;
  model.origin = weights.origin;
  model.faults = weights.faults;
  if (const std::string* steps = weights.metadata.find(kProvenanceKey))
    model.metadata.set(kProvenanceKey, *steps);
}

void write_token_count(Checkpoint& model) {
  const std::uint64_t tokens = model.at(kEmbedding).shape[0];
  set_own(model.metadata, "vocab_size", DType::U32, tokens);
  for (const Tensor& tensor : model.tensors) {
    if ((tensor.name == kOutput || tensor.name == "output.bias" ||
         tensor.name == "per_layer_token_embd.weight") &&
        tensor.shape[0] != tokens)
      throw damaged(model.path, "its head and its embedding have different numbers of tokens");
  }
}

void note_what_stays_behind(Translation translation, const Config& config, bool with_tower,
                            Notes& notes) {
  const Multimodal* whole = config.multimodal();
  if (whole != nullptr && whole->tower) {
    const std::vector<std::string> all = translation.left_out;
    const auto is_of_tower = [&](const std::string& name) {
      return is_part_of(name, whole->vision_parts);
    };
    const std::uint64_t count = std::erase_if(translation.left_out, is_of_tower);
    if (count > 0 && !with_tower) {
      notes.add_loss(
          "tensors_left_out",
          fmt::format("left out the vision tower, {} such as {}; {} writes it.",
                      counted(count, "tensor"),
                      quote(*std::ranges::find_if(all.rbegin(), all.rend(), is_of_tower)),
                      option("mmproj", "FILE")));
    }
  }
  translation.note_left_out(notes);
}

// A text model with no head still gives logits, from its embedding.
void note_missing_head(const Config& config, const Plan& plan, const Checkpoint& model,
                       Notes& notes) {
  const auto is_head = [](const Rule& rule) { return rule.parts.front().gguf == kOutput; };
  if (config.is_bare() && !config.is_tied() && std::ranges::any_of(plan.rules, is_head) &&
      !own_count(model.metadata, kPoolingKey)) {
    notes.add("no_head",
              "the model has no head, so it is for embeddings: text that llama.cpp generates with "
              "it means nothing.");
  }
}

// The folder's own config.json is preferred, since it has what the GGUF may lack, such as how many
// rows were dropped from a table.
std::optional<Config> own_config(const Checkpoint& model, const Architecture& architecture) {
  if (!model.folder) return std::nullopt;
  try {
    Config config = config_in(FolderReader(model), model.path);
    if (config.architecture().gguf_name == architecture.gguf_name) return config;
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
  }
  return std::nullopt;
}

Config restored_config(const Checkpoint& model, const Checkpoint& gguf,
                       const Architecture& architecture) {
  Fields fields = restore_fields(gguf, architecture);
  // Where llama.cpp needs a head, that of a tied model is a copy of its embedding.
  const auto is_head = [](const Tensor& tensor) { return tensor.name.ends_with("lm_head.weight"); };
  if (std::ranges::none_of(model.tensors, is_head)) fields.set_flag("tie_word_embeddings", true);
  return {gguf.path, architecture, {fields.parsed()}};
}

// Whether two shapes differ only in dimensions of 1 at the start, which llama-quantize drops.
bool is_same_ggml_shape(const Shape& a, const Shape& b) {
  const auto first = [](const Shape& shape) {
    return std::ranges::find_if(shape, [](std::uint64_t size) { return size != 1; });
  };
  return std::equal(first(a), a.end(), first(b), b.end());
}

Translation translate_for(const Checkpoint& model, const Checkpoint& gguf,
                          const Architecture& architecture) {
  const std::optional<Config> own = own_config(model, architecture);
  const Config config = own ? *own : restored_config(model, gguf, architecture);
  Plan plan = plan_of(config);
  Embedder(Stored(gguf)).add_rules(plan);
  Translation translation = to_gguf_tensors(model.tensors, plan, config);
  std::map<std::string_view, const Shape*> shapes;
  for (const Tensor& tensor : gguf.tensors) shapes[tensor.name] = &tensor.shape;
  for (Tensor& tensor : translation.tensors) {
    const auto partner = shapes.find(tensor.name);
    if (partner != shapes.end() && is_same_ggml_shape(tensor.shape, *partner->second))
      tensor.shape = *partner->second;
  }
  return translation;
}

}  // namespace

bool is_gguf(const Format& format) { return format.info.name == "gguf"; }

bool is_hub_model(const Checkpoint& model) { return model.folder && model.format != "gguf"; }

Config config_of_folder(const Checkpoint& model) {
  if (!is_hub_model(model))
    throw misuse(printable(model.path) + " is not a model's folder",
                 "give the one that has its config.json.");
  return config_in(FolderReader(model), model.path);
}

GgufModel to_gguf(Checkpoint weights, const std::string& pre_tokenizer, bool with_tower) {
  const FolderReader folder(weights);
  const Config config = config_in(folder, weights.path);
  GgufModel result{header_of(config)};
  Checkpoint& model = result.text;
  const Embedder embedder(folder, config);
  Plan plan = plan_of(config);
  embedder.add_rules(plan);
  Translation translation = to_gguf_tensors(weights.tensors, plan, config);
  translation.require_whole(weights.path, config.architecture());

  take_origin(weights, model);
  std::ranges::move(translation.tensors, std::back_inserter(model.tensors));
  weights.notes.append(model.notes);
  model.notes = std::move(weights.notes);
  write_token_count(model);
  embedder.write(model.metadata);
  note_missing_head(config, plan, model, model.notes);
  note_what_stays_behind(std::move(translation), config, with_tower, model.notes);
  account_for_fields(config, model.notes);
  name_architecture(model, config.architecture());
  write_card(folder, model);
  write_sampling(folder, model);
  write_tokenizer(folder, config, model.at(kEmbedding).shape[0], pre_tokenizer, model);
  if (with_tower)
    take_origin(weights, result.tower.emplace(tower_to_gguf(weights, config, model.metadata)));
  return result;
}

bool is_llama_cpp_model(const Checkpoint& model) {
  return model.format == "gguf" && !architecture_name(model.metadata).empty();
}

std::optional<Alignment> align(const Checkpoint& model, const Checkpoint& gguf) {
  const auto has_gguf_name = [](const Tensor& tensor) {
    return tensor.name.starts_with("blk.") || tensor.name.starts_with("v.blk.") ||
           tensor.name == kEmbedding;
  };
  if (!is_llama_cpp_model(gguf) || std::ranges::any_of(model.tensors, has_gguf_name))
    return std::nullopt;

  Alignment alignment;
  Checkpoint settings = without_draft_layers(gguf);
  std::erase_if(settings.tensors, [](const Tensor& tensor) { return is_rope_tensor(tensor.name); });
  alignment.partners = settings.tensors;
  Translation translation;
  try {
    if (const Architecture* architecture = find_architecture(settings)) {
      translation = translate_for(model, settings, *architecture);
    } else if (const Multimodal* whole = find_multimodal(settings, nullptr)) {
      const Config config =
          tower_config(gguf.path, *whole, restore_tower_fields(settings, *whole).parsed());
      translation = translate_tower(model.tensors, config, *whole);
      alignment.notes.add("tower_alone", "only the vision tower is compared.");
    } else {
      return std::nullopt;
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    translation.unmapped = model.tensors;
    alignment.notes.add("names_not_paired",
                        fmt::format("could not pair the names: {}", error.what()));
  }
  translation.note_left_out(alignment.notes);
  alignment.tensors = std::move(translation.tensors);
  alignment.names = std::move(translation.origins);
  for (const Tensor& tensor : translation.unmapped) {
    alignment.tensors.push_back(tensor);
    alignment.names.push_back(tensor.name);
  }
  return alignment;
}

}  // namespace anyweights::llm
