#include "llm/tokenizers/tokenizer.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <unordered_set>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/architectures.h"
#include "llm/keys.h"
#include "llm/tokenizers/special_tokens.h"
#include "llm/tokenizers/splitting.h"
#include "llm/tokenizers/vocabulary.h"

namespace anyweights::llm {
namespace {

using Kind = Vocabulary::Kind;

// The fields of tokenizer_config.json that are read, or that change no id.
constexpr std::string_view kUnderstood = R"(
add_bos_token add_eos_token add_prefix_space added_tokens_decoder chat_template tokenizer_class
do_lower_case strip_accents tokenize_chinese_chars legacy extra_ids do_basic_tokenize auto_map backend
is_local local_files_only name_or_path processor_class model_max_length max_len max_length stride
padding_side truncation_side truncation_strategy pad_to_multiple_of pad_token_type_id errors
model_input_names clean_up_tokenization_spaces spaces_between_special_tokens trim_offsets use_fast
use_default_system_prompt vocab_size from_slow response_schema response_template pretokenize_regex)";

void account_for_settings(const TokenizerFiles& files, Notes& notes) {
  static const RE2 harmless("_.*|.*_tokens?|.*_file");
  std::vector<std::string> unknown;
  for (const auto& [field, value] : files.config.members()) {
    const bool says_nothing = !value || has_word("false {} []", value.to_json());
    if (!says_nothing && !has_word(kUnderstood, field) &&
        (field == "split_special_tokens" || !RE2::FullMatch(std::string(field), harmless)))
      unknown.emplace_back(field);
  }
  if (files.folder.json("sentence_bert_config.json")["do_lower_case"].flag() == true)
    unknown.emplace_back("do_lower_case of sentence_bert_config.json");
  if (unknown.empty()) return;
  notes.add_loss("fields_not_understood",
                 "the GGUF has nothing of " + quote_some(unknown, 8) +
                     " in the tokenizer's settings. If they change the tokens, it will differ.");
}

const char* model_name(const Vocabulary& vocabulary) {
  constexpr auto kNames = std::to_array<const char*>({"gpt2", "llama", "bert", "t5"});
  const bool by_merges = vocabulary.kind == Kind::sentence_piece && !vocabulary.merges.empty();
  return by_merges ? "gemma4" : kNames.at(static_cast<std::size_t>(vocabulary.kind));
}

// The token as llama.cpp writes it.
std::string token_text(Token token, std::size_t id, Kind kind) {
  if (token.text.empty()) return fmt::format("[PAD{}]", id);
  if (kind == Kind::word_piece && token.type == TokenType::normal) {
    return token.text.starts_with("##") && token.text.size() > 2 ? token.text.substr(2)
                                                                 : "▁" + token.text;
  }
  // These are looked for in the text as it is given.
  if (kind == Kind::sentence_piece && token.type == TokenType::user_defined) {
    static const RE2 space_mark("▁");
    RE2::GlobalReplace(&token.text, space_mark, " ");
  }
  return std::move(token.text);
}

void write_tokens(const FolderReader& folder, Vocabulary vocabulary, Metadata& metadata) {
  std::vector<std::string> texts;
  std::vector<std::int64_t> types;
  std::vector<double> scores;
  texts.reserve(vocabulary.tokens.size());
  for (Token& token : vocabulary.tokens) {
    types.push_back(static_cast<std::int64_t>(token.type));
    scores.push_back(token.score);
    texts.push_back(token_text(std::move(token), texts.size(), vocabulary.kind));
  }
  vocabulary.tokens = {};
  std::unordered_set<std::string_view> seen;
  for (const std::string& text : texts) {
    if (seen.insert(text).second) continue;
    throw damaged(folder.path_of(""), "its tokenizer has two ids for " + quote(text),
                  "the tokenizer's files may be of different versions.");
  }
  metadata.set(gguf::list_entry(tokenizer_key("tokens"), DType::UNKNOWN, std::move(texts)));
  metadata.set(gguf::list_entry(tokenizer_key("token_type"), DType::I32, std::move(types)));
  if (vocabulary.kind == Kind::byte_pairs || !vocabulary.merges.empty())
    metadata.set(
        gguf::list_entry(tokenizer_key("merges"), DType::UNKNOWN, std::move(vocabulary.merges)));
  if (vocabulary.kind == Kind::byte_pairs || vocabulary.kind == Kind::word_piece) return;
  metadata.set(gguf::list_entry(tokenizer_key("scores"), DType::F32, std::move(scores)));
  metadata.set(gguf::number_entry(tokenizer_key("add_space_prefix"), DType::BOOL,
                                  vocabulary.adds_space_prefix ? 1 : 0));
  if (vocabulary.kind != Kind::unigram) return;
  metadata.set(gguf::number_entry(tokenizer_key("remove_extra_whitespaces"), DType::BOOL,
                                  vocabulary.removes_extra_spaces ? 1 : 0));
  if (vocabulary.character_map.empty()) return;
  std::vector<std::uint64_t> bytes;
  for (const unsigned char byte : vocabulary.character_map) bytes.push_back(byte);
  metadata.set(
      gguf::list_entry(tokenizer_key("precompiled_charsmap"), DType::U8, std::move(bytes)));
}

// By name. As in transformers, files of their own win over tokenizer_config.json.
std::map<std::string, std::string> chat_templates(const TokenizerFiles& files) {
  std::map<std::string, std::string> templates;
  const FolderReader& folder = files.folder;
  if (auto text = folder.text("chat_template.jinja")) templates["default"] = std::move(*text);
  const std::string more = "additional_chat_templates";
  for (const std::string& name : folder.list(more)) {
    if (!name.ends_with(".jinja") || name.starts_with('.')) continue;
    templates[name.substr(0, name.rfind('.'))] = folder.text(join_path(more, name)).value_or("");
  }
  for (const Json& holder : {files.config, folder.json("chat_template.json")}) {
    const Json given = holder["chat_template"];
    if (const auto text = given.text()) templates.try_emplace("default", *text);
    for (const Json& named : given.items()) {
      templates.try_emplace(std::string(named["name"].text().value_or("default")),
                            named["template"].text().value_or(""));
    }
  }
  return templates;
}

void write_chat_templates(const TokenizerFiles& files, Metadata& metadata) {
  std::vector<std::string> names;
  for (auto& [name, text] : chat_templates(files)) {
    std::string key = "tokenizer.chat_template";
    if (name != "default") {
      std::string& word = names.emplace_back(name);
      std::ranges::replace_if(
          word, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
      key += "." + word;
    }
    metadata.set(key, std::move(text));
  }
  if (!names.empty())
    metadata.set(gguf::list_entry("tokenizer.chat_templates", DType::UNKNOWN, std::move(names)));
}

// If the name has "phi3" or "phi-3" in it, llama.cpp has special tokens take the spaces after them,
// and fails unless the tokens of Phi-3 are there.
bool strips_like_phi(const Vocabulary& vocabulary) {
  return vocabulary.strips_after_tokens &&
         std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"},
                             [&](const char* text) { return id_of(vocabulary, text).has_value(); });
}

std::string name_for(std::string title, const Vocabulary& vocabulary) {
  const RE2 phi("(?i)(phi)-?3");
  if (strips_like_phi(vocabulary))
    return RE2::PartialMatch(title, phi) ? title : title + " (Phi-3)";
  RE2::GlobalReplace(&title, phi, "\\1 3");
  return title;
}

// Adapts the vocabulary to what llama.cpp hard-codes, and notes the token flags that it ignores.
void fit_to_engine(const Architecture& architecture, const Metadata& metadata,
                   Vocabulary& vocabulary) {
  for (const std::string_view text : words_of(architecture.visible_tokens)) {
    if (const auto id = id_of(vocabulary, text))
      vocabulary.tokens[*id].type = TokenType::user_defined;
  }
  // llama.cpp's tokenizer for Gemma 4 always adds a BOS and no leading space, and splits at
  // newlines. A tokenizer that differs from that loses its merges, and is run by its scores.
  const auto crosses_line = [](const std::string& merge) {
    return merge.find('\n') != std::string::npos &&
           merge.find_first_not_of("\n ") != std::string::npos;
  };
  if (vocabulary.kind == Kind::sentence_piece &&
      (vocabulary.adds_space_prefix ||
       gguf::find_number(metadata, tokenizer_key("add_bos_token")) != 1 ||
       std::ranges::any_of(vocabulary.merges, crosses_line)))
    vocabulary.merges.clear();
  if (vocabulary.flagged_tokens.empty() || vocabulary.kind == Kind::word_piece ||
      strips_like_phi(vocabulary))
    return;
  vocabulary.notes.add("tokenizer_differs",
                       "llama.cpp ignores lstrip, rstrip and single_word, which are set for " +
                           quote_some(vocabulary.flagged_tokens) + ".");
}

}  // namespace

void write_tokenizer(const FolderReader& folder, const Config& config, std::uint64_t size,
                     const std::string& pre_tokenizer, Checkpoint& model) {
  Metadata& metadata = model.metadata;
  Vocabulary vocabulary;
  {  // The parsed files are large, and go before the tokens are copied.
    const TokenizerFiles files{folder};
    vocabulary = read_vocabulary(files, size, config.architecture().tokenizes_by_merges);
    metadata.set(tokenizer_key("pre"),
                 pre_tokenizer.empty() ? pre_tokenizer_of(files, vocabulary) : pre_tokenizer);
    write_special_tokens(files, config, vocabulary, metadata);
    write_chat_templates(files, metadata);
    account_for_settings(files, vocabulary.notes);
  }
  fit_to_engine(config.architecture(), metadata, vocabulary);
  metadata.set(tokenizer_key("model"), model_name(vocabulary));
  const std::string* title = metadata.find(kNameKey);
  metadata.set(kNameKey, name_for(title != nullptr ? *title : folder.title(), vocabulary));
  model.notes.append(vocabulary.notes);
  write_tokens(folder, std::move(vocabulary), metadata);
}

}  // namespace anyweights::llm
