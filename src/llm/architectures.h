// What each family of models is called, and holds, in transformers and in llama.cpp. Each has a
// file in architectures/.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "llm/rules.h"
#include "llm/settings.h"

namespace anyweights::llm {

/// A text model or a vision tower.
struct Architecture {
  std::string_view model_type;
  /// How its classes start: "Llama".
  std::string_view stem{};
  /// For a tower, the type of its projector.
  std::string_view gguf_name;
  Settings settings;
  void (*rules)(const Config&, const Rules&) = nullptr;

  // The next three are JSON objects, keyed by the fields of config.json.
  /// transformers' default for each field that a config may leave out.
  std::string defaults = "{}";
  /// For each field that llama.cpp hard-codes, the values that agree with it. The usual one is
  /// first.
  std::string assumed = "{}";
  /// This architecture's own name for a field, where it differs from the usual one.
  std::string aliases = "{}";
  /// The fields that do not affect its output, beyond those that audit.cpp lists for any model.
  std::string_view harmless{};

  /// The prefix that classes with a head give to all tensors outside the head.
  std::string_view prefix = "model.";
  /// The end of the class name in a restored config.json, unless the GGUF records another.
  std::string_view usual_class = "ForCausalLM";
  /// If transformers has no class for this text model alone: the type that computes the same.
  std::string_view alone_as{};
  /// Further values of `model_type`.
  std::string_view other_types{};

  /// Where several share a `model_type` or a `gguf_name`, these recognize the special cases. One
  /// that has no such test is the fallback.
  bool (*fits_config)(const Json&) = nullptr;
  bool (*fits_gguf)(const Stored&) = nullptr;

  /// The matrices to which llama.cpp applies no adapter, as words such as "attn_q".
  std::string_view unadapted{};
  /// Whether llama.cpp applies NVFP4's second scale to the plain matrices. Elsewhere it loads the
  /// scale and ignores it.
  bool takes_second_scales = false;
  /// How many dense layers of sentence-transformers llama.cpp runs after the pooling.
  std::size_t most_projections = 0;
  /// Whether llama.cpp wants its SentencePiece tokenizer as a list of merges.
  bool tokenizes_by_merges = false;
  /// Special tokens that llama.cpp must print, since it parses its own output for them.
  std::string_view visible_tokens{};
};

/// A model that holds a text model and a vision tower. Lists are separated by spaces.
struct Multimodal {
  std::string_view model_type;
  std::string_view stem;
  std::string_view text_types;  ///< The usual one is first.
  /// The prefix of the text model's tensors, which replaces `Architecture::prefix`, and that of the
  /// head.
  std::string_view text_prefix = "model.language_model.";
  std::string_view head_prefix{};
  /// How the names of the other tensors start.
  std::string_view vision_parts;
  std::string_view audio_parts{};
  /// The top-level fields of the config that do not affect the text model.
  std::string_view fields{};
  bool usually_ties = false;
  /// The tower's `Config` reads `vision_config`. It also finds the rest of config.json under
  /// "model:FIELD", the image processor's settings under "processor:FIELD", and the ids of special
  /// tokens under "token:TEXT".
  std::optional<Architecture> tower{};
  /// If `tower` is empty, why the tower cannot be converted.
  std::string_view obstacle{};
};

struct Families {
  std::vector<Architecture> texts;
  std::vector<Multimodal> multimodals;
};

const Families& families();

/// Null if there is none. `fields` are those of the text model.
const Architecture* architecture_of_type(std::string_view model_type, const Json& fields = {});

}  // namespace anyweights::llm
