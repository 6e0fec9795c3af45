#include "llm/llm.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "llm/keys.h"
#include "llm/rope.h"
#include "llm/settings.h"
#include "llm/tensors.h"
#include "llm/tokenizer.h"
#include "model/folder.h"
#include "model/provenance.h"

namespace anyweights::llm {
namespace {

struct Pooling {
  std::string_view mode;
  std::string_view flag;  // What sentence-transformers called it before it had "pooling_mode".
  int id;
};

constexpr auto kPoolings = std::to_array<Pooling>({
    {"mean", "pooling_mode_mean_tokens", 1},
    {"cls", "pooling_mode_cls_token", 2},
    {"lasttoken", "pooling_mode_lasttoken", 3},
});

int pooling_id(const FolderReader& folder, const std::string& member) {
  const Json settings = folder.json(member);
  std::vector<std::string_view> modes;
  for (const auto& [key, value] : settings.members()) {
    if (key.starts_with("pooling_mode") && value && value.flag() != false)
      modes.push_back(value.text().value_or(key));
  }
  for (const Pooling& pooling : kPoolings) {
    if (modes.size() == 1 && (modes[0] == pooling.mode || modes[0] == pooling.flag))
      return pooling.id;
  }
  throw unsupported(
      folder.path_of(member),
      settings.exists() ? "asks for a pooling that llama.cpp lacks" : "is missing",
      "without modules.json the model converts, and gives an embedding for each token.");
}

// What sentence-transformers does after the model.
std::optional<double> pooling_of(const FolderReader& folder) {
  std::optional<double> pooling;
  for (const Json& module : folder.json("modules.json").items()) {
    const std::string_view type = module["type"].text().value_or("");
    if (type.ends_with(".Transformer") || type.ends_with(".Normalize")) continue;
    if (!type.ends_with(".Pooling")) {
      throw unsupported(
          folder.path_of("modules.json"),
          "has the step " + quote(type) + ", which llama.cpp would skip",
          "without modules.json the model converts, and gives an embedding for each token.");
    }
    const std::string member = join_path(module["path"].text().value_or(""), "config.json");
    pooling = pooling_id(folder, member);
  }
  return pooling;
}

void write_table_sizes(Checkpoint& model) {
  const std::uint64_t tokens = model.at(kEmbedding).shape[0];
  set_own(model.metadata, "vocab_size", DType::U32, tokens);
  for (const Tensor& tensor : model.tensors) {
    if (tensor.name == "token_types.weight") {
      model.metadata.set(gguf::number_entry("tokenizer.ggml.token_type_count", DType::U32,
                                            static_cast<double>(tensor.shape[0])));
    }
    if (tensor.name == kOutput && tensor.shape[0] != tokens) {
      throw damaged(model.path, "its head and its embedding have different numbers of tokens");
    }
  }
}

Note left_out_note(const Translation& translation) {
  return {
      "tensors_left_out",
      fmt::format("left out {} that llama.cpp does not use: {}.",
                  counted(translation.left_out.size(), "tensor"), quote_some(translation.left_out)),
      true};
}

// The one that all the large matrices have, or else F32.
DType dtype_of_matrices(const Checkpoint& model) {
  std::optional<DType> found;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.shape.size() < 2 ||
        !(tensor.name == kEmbedding || tensor.name.find(".attn_") != std::string::npos))
      continue;
    const bool narrow = tensor.dtype == DType::F16 || tensor.dtype == DType::BF16;
    if (!narrow || found.value_or(tensor.dtype) != tensor.dtype) return DType::F32;
    found = tensor.dtype;
  }
  return found.value_or(DType::F32);
}

}  // namespace

bool is_gguf(const Format& format) { return format.info.name == "gguf"; }

bool is_hub_model(const Checkpoint& model) { return model.folder && model.format != "gguf"; }

Checkpoint to_gguf(Checkpoint weights, const std::string& pre_tokenizer) {
  const FolderReader folder(weights);
  const Json json = folder.json("config.json");
  if (!json.exists()) {
    throw unsupported(weights.path, "has no config.json to say what architecture it is",
                      "add it; or give the file of weights, for a GGUF of plain tensors that "
                      "llama.cpp cannot run.");
  }
  const Config config(folder.path_of("config.json"), json);
  Checkpoint model = settings_of(config);
  const std::optional<double> pooling = pooling_of(folder);
  const Translation translation = to_gguf_tensors(weights.tensors, config);
  translation.require_whole(weights.path, config.architecture());

  model.path = weights.path;
  model.format = "gguf";
  model.files = weights.files;
  model.origin = weights.origin;
  model.faults = weights.faults;
  model.tensors.insert(model.tensors.end(), translation.tensors.begin(), translation.tensors.end());
  weights.notes.append(model.notes);
  model.notes = std::move(weights.notes);
  if (!translation.left_out.empty()) model.notes.add(left_out_note(translation));
  write_table_sizes(model);
  if (const std::string* steps = weights.metadata.find(kProvenanceKey))
    model.metadata.set(kProvenanceKey, *steps);
  if (pooling) set_own(model.metadata, "pooling_type", DType::U32, *pooling);
  write_tokenizer(folder, config, model.at(kEmbedding).shape[0], pre_tokenizer, model);
  return model;
}

bool is_llama_cpp_model(const Checkpoint& model) {
  return model.format == "gguf" && !architecture_name(model.metadata).empty();
}

Checkpoint from_gguf(Checkpoint model, std::optional<DType> dtype) {
  const Architecture* architecture = find_architecture(model.metadata);
  if (architecture == nullptr) {
    throw unsupported(model.path,
                      "is of the architecture " + quote(architecture_name(model.metadata)) +
                          ", which has no mapping to Hugging Face",
                      "convert it to one .safetensors file, which keeps GGUF's names.");
  }
  Fields fields = restore_config(model, *architecture);
  const Config config(model.path, Json::parse(fields.to_json()));
  check_restored(config, model);
  const DType named = dtype && info(*dtype).block_bytes > 1 ? *dtype : dtype_of_matrices(model);
  fields.set_text("dtype", info(named).array_name);

  Translation translation = to_hub_tensors(model.tensors, config);
  translation.require_whole(model.path, *architecture);
  model.tensors = std::move(translation.tensors);
  model.metadata = {{{"format", "pt"}}};
  model.notes.add_loss("tokenizer_left_out",
                       "the tokenizer is not restored: copy its files from the original model.");
  if (!model.folder) model.folder.emplace();
  model.folder->set(kConfigFile, own_bytes(fields.to_json() + '\n'));
  return model;
}

std::optional<Alignment> align(const Checkpoint& model, const Checkpoint& gguf) {
  const Architecture* architecture =
      is_llama_cpp_model(gguf) ? find_architecture(gguf.metadata) : nullptr;
  const auto has_gguf_name = [](const Tensor& tensor) {
    return tensor.name.starts_with("blk.") || tensor.name == kEmbedding;
  };
  if (architecture == nullptr || std::ranges::any_of(model.tensors, has_gguf_name))
    return std::nullopt;

  Alignment alignment;
  Checkpoint settings = gguf;
  std::erase_if(settings.tensors, [](const Tensor& tensor) { return is_rope_tensor(tensor.name); });
  alignment.partners = settings.tensors;
  Translation translation;
  try {
    const Config config(gguf.path, Json::parse(restore_config(settings, *architecture).to_json()));
    translation = to_gguf_tensors(model.tensors, config);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    translation.unmapped = model.tensors;
    alignment.notes.add("names_not_paired",
                        fmt::format("could not pair the names: {}", error.what()));
  }
  alignment.tensors = std::move(translation.tensors);
  alignment.names = std::move(translation.origins);
  for (const Tensor& tensor : translation.unmapped) {
    alignment.tensors.push_back(tensor);
    alignment.names.push_back(tensor.name);
  }
  if (!translation.left_out.empty()) alignment.notes.add(left_out_note(translation));
  return alignment;
}

}  // namespace anyweights::llm
