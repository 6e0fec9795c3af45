#include "llm/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/audit.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kDraftLayersKey = "nextn_predict_layers";

// These keys come from the tensors or from sentence-transformers' files, and not from config.json.
constexpr std::string_view kNotOfConfig =
    "vocab_size pooling_type dense_2_feat_in dense_2_feat_out dense_3_feat_in dense_3_feat_out "
    "embedding_length_out";

bool is_tower(const Architecture& architecture) { return architecture.stem.empty(); }

// One number stands for a list of equal ones.
bool are_close(const std::vector<double>& a, const std::vector<double>& b) {
  if (a.size() != b.size() && a.size() != 1 && b.size() != 1) return false;
  for (std::size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    const double first = a[i % a.size()];
    if (!(std::fabs(first - b[i % b.size()]) <= 1e-6 * std::fabs(first))) return false;
  }
  return true;
}

}  // namespace

Checkpoint header_of(const Config& config) {
  const Architecture& architecture = config.architecture();
  const std::string name(is_tower(architecture) ? kTowerArchitecture : architecture.gguf_name);
  check_assumptions(config);
  Header header{name + "."};
  Metadata& metadata = header.model.metadata;
  metadata.set(kArchitectureKey, name);
  metadata.set("general.type", is_tower(architecture) ? "mmproj" : "model");
  for (const Setting& setting : architecture.settings) {
    if (setting.write) setting.write(config, header);
  }
  if (!is_tower(architecture) && config.multimodal() == nullptr &&
      (config.is_bare() || config.is_classifier()) && config.task() != architecture.usual_class) {
    header.kept.set_text("task", config.task());
  }
  if (!header.kept.empty()) metadata.set(kKeptFieldsKey, header.kept.parsed().to_json());
  return std::move(header.model);
}

void keep_field(Metadata& metadata, std::string_view field, std::string json) {
  Fields fields;
  if (const std::string* before = metadata.find(kKeptFieldsKey))
    fields.fill_from(Json::parse(*before));
  fields.set(field, std::move(json));
  metadata.set(kKeptFieldsKey, fields.parsed().to_json());
}

const Architecture* find_architecture(const Checkpoint& model) {
  const std::string* model_type = model.metadata.find(kModelTypeKey);
  const Architecture* usual = nullptr;
  for (const Architecture& architecture : families().texts) {
    if (architecture.gguf_name != architecture_name(model.metadata)) continue;
    if (model_type != nullptr) {
      if (*model_type == architecture.model_type) return &architecture;
    } else if (architecture.fits_gguf != nullptr) {
      if (architecture.fits_gguf(Stored(model))) return &architecture;
    } else if (usual == nullptr) {
      usual = &architecture;
    }
  }
  return usual;
}

void name_architecture(Checkpoint& model, const Architecture& architecture) {
  if (find_architecture(model) != &architecture)
    model.metadata.set(kModelTypeKey, std::string(architecture.model_type));
}

Fields restore_fields(const Checkpoint& model, const Architecture& architecture) {
  const Stored stored(model);
  Fields fields;
  if (!is_tower(architecture)) {
    const std::string_view usual = stored.has_tensor("cls.output.weight")
                                       ? "ForSequenceClassification"
                                       : architecture.usual_class;
    fields.set_texts("architectures", {fmt::format("{}{}", architecture.stem,
                                                   stored.kept("task").text().value_or(usual))});
  }
  fields.set_text("model_type", architecture.model_type);
  for (const auto& [field, accepted] : Json::parse(architecture.assumed).members())
    fields.set(field, accepted.items().front().to_json());
  for (const Setting& setting : architecture.settings) {
    if (setting.restore) setting.restore(stored, fields);
  }
  for (const auto& [key, field] :
       {std::pair("bos", "bos_token_id"), {"eos", "eos_token_id"}, {"padding", "pad_token_id"}}) {
    const auto id =
        gguf::find_count(model.metadata, fmt::format("tokenizer.ggml.{}_token_id", key));
    if (!is_tower(architecture) && !fields.contains(field))
      fields.set(field, id ? std::to_string(*id) : "null");
  }
  if (const Json ends = stored.kept("eos_token_id"); ends.is_list())
    fields.set("eos_token_id", ends.to_json());
  fields.rename(Json::parse(architecture.aliases));
  return fields;
}

void check_restored(const Config& restored, Checkpoint& model) {
  const Metadata again = header_of(restored).metadata;
  std::vector<std::string> lost;
  for (const auto& [key, text, typed] : model.metadata.entries) {
    if (!key.starts_with(own_key(again, "")) ||
        has_word(kNotOfConfig, key.substr(own_key(again, "").size())))
      continue;
    const std::vector<double> was = gguf::find_numbers(model.metadata, key);
    const std::vector<double> is = gguf::find_numbers(again, key);
    if (again.find(key) == nullptr) {
      lost.push_back(key);
    } else if (!was.empty() && !is.empty() && !are_close(was, is)) {
      throw unsupported(
          model.path,
          fmt::format("has {} = {}, which config.json cannot express", printable(key), quote(text)),
          "convert it to one .safetensors file, which keeps GGUF's names.");
    }
  }
  if (!lost.empty())
    model.notes.add_loss("settings_left_out",
                         "config.json has no place for " + quote_some(lost, 6) + ".");
}

Checkpoint without_draft_layers(Checkpoint model) {
  Metadata& metadata = model.metadata;
  const std::uint64_t drafts = own_count(metadata, kDraftLayersKey).value_or(0);
  const std::uint64_t layers = own_count(metadata, "block_count").value_or(0);
  if (drafts >= layers) return model;
  metadata.erase(own_key(metadata, kDraftLayersKey));
  set_own(metadata, "block_count", DType::U32, layers - drafts);
  const std::uint64_t dropped = std::erase_if(model.tensors, [&](const Tensor& tensor) {
    return drafts > 0 && layer_of(tensor.name) >= layers - drafts;
  });
  if (dropped > 0) {
    model.notes.add_loss("tensors_left_out",
                         fmt::format("left out {} of the layers that draft tokens, which "
                                     "transformers does not run.",
                                     counted(dropped, "tensor")));
  }
  return model;
}

}  // namespace anyweights::llm
