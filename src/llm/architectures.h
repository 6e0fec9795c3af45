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
  /// What transformers takes for a field that is not there.
  std::string defaults = "{}";
  /// For what llama.cpp has built in: the values that agree with it, the usual one first.
  std::string assumed = "{}";
  /// What this architecture calls a field, if not what the others do.
  std::string aliases = "{}";
  /// The fields, apart from those of any model, that change nothing in what it computes.
  std::string_view harmless{};

  /// What the classes with a head put before the names of the rest.
  std::string_view prefix = "model.";
  /// How the class ends that the way back names, unless the GGUF says.
  std::string_view usual_class = "ForCausalLM";
  /// If transformers has no class for this text model alone: the type that computes the same.
  std::string_view alone_as{};
  /// Further values of `model_type`.
  std::string_view other_types{};

  /// Where several have one `model_type`, or one `gguf_name`, these tell the unusual ones.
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

/// A model that holds a text model and a vision tower. Lists are of words.
struct Multimodal {
  std::string_view model_type;
  std::string_view stem;
  std::string_view text_types;  ///< The usual one is first.
  /// In the place of `Architecture::prefix`, and before the head.
  std::string_view text_prefix = "model.language_model.";
  std::string_view head_prefix{};
  /// How the names of the other tensors start.
  std::string_view vision_parts;
  std::string_view audio_parts{};
  /// Those of the config's own fields that are no concern of the text model.
  std::string_view fields{};
  bool usually_ties = false;
  /// Its config has `vision_config`, and under "model:FIELD", "processor:FIELD" and "token:TEXT"
  /// the rest of config.json, the image processor's settings, and the ids of special tokens.
  std::optional<Architecture> tower{};
  /// If there is none: the reason.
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
