// A Hugging Face model as a GGUF that llama.cpp runs, and back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "formats/format.h"
#include "llm/config.h"

namespace anyweights::llm {

bool is_gguf(const Format& format);

/// Whether `model` has a folder, and is not GGUF already.
bool is_hub_model(const Checkpoint& model);

/// Throws unless such a model is of a known family.
Config config_of_folder(const Checkpoint& model);

struct GgufModel {
  Checkpoint text;
  std::optional<Checkpoint> tower{};
};

/// Gives a Hugging Face model GGUF's names, layouts and metadata. Any quantization scheme must have
/// been decoded or repacked. Throws if llama.cpp would not compute what transformers does.
GgufModel to_gguf(Checkpoint weights, const std::string& pre_tokenizer, bool with_tower = false);

constexpr std::string_view kPreTokenizerKey = "tokenizer.ggml.pre";

/// Whether `model` is a GGUF that names an architecture, known or not.
bool is_llama_cpp_model(const Checkpoint& model);

/// Gives such a model the names and layouts of Hugging Face, and a folder with its config and its
/// tokenizer. The config names `dtype`, or else the dtype of the matrices.
Checkpoint from_gguf(GgufModel gguf, std::optional<DType> dtype);

/// The tensors of a Hugging Face model in GGUF's layouts, to be compared with those of a GGUF.
struct Alignment {
  std::vector<Tensor> tensors;     ///< Under GGUF's names, if they have any.
  std::vector<std::string> names;  ///< What each is called in the model.
  std::vector<Tensor> partners;    ///< The tensors of the GGUF, but for those that are settings.
  Notes notes;
};

/// Empty unless `gguf` is of a known architecture, and `model` has Hugging Face's names for it.
std::optional<Alignment> align(const Checkpoint& model, const Checkpoint& gguf);

}  // namespace anyweights::llm
