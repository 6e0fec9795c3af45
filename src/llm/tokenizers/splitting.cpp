#include "llm/tokenizers/splitting.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/config.h"
#include "llm/tokenizers/patterns.h"

namespace anyweights::llm {
namespace {

using Steps = std::vector<std::string>;

// Some files have the characters themselves where others have their escapes.
std::string with_escaped_newlines(std::string_view pattern) {
  std::string out;
  for (const char letter : pattern) {
    letter == '\r' || letter == '\n' ? out += (letter == '\r' ? "\\r" : "\\n") : out += letter;
  }
  return out;
}

// A step that has no pattern stands as its JSON, which matches nothing.
Steps patterns_of(const Json& pre_tokenizer) {
  Steps patterns;
  for (const Json& step : steps_of(pre_tokenizer)) {
    const auto type = step["type"].text();
    const auto regex = step["pattern"]["Regex"].text();
    const auto behaviour = step["behavior"].text();
    if (type == "ByteLevel" && step["add_prefix_space"].flag() != true) {
      if (step["use_regex"].flag() != false) patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits" && step["individual_digits"].flag() == true) {
      patterns.emplace_back(R"(\p{N})");
    } else if (type == "Split" && regex &&
               (behaviour == "Isolated" ||
                (behaviour == "Removed" && step["invert"].flag() == true))) {
      patterns.push_back(with_escaped_newlines(*regex));
    } else {
      patterns.push_back(step.to_json());
    }
  }
  return patterns;
}

Error no_match(const TokenizerFiles& files, const std::string& difference,
               std::string_view example) {
  return unsupported(
      files.folder.path_of(files.tokenizer.exists() ? "tokenizer.json" : "tokenizer_config.json"),
      "has no match among the pre-tokenizers of llama.cpp: " + difference,
      "if you know a value of tokenizer.ggml.pre that fits, or accept other tokens, give it as "
      "in " +
          option("pre-tokenizer", example) + ".");
}

std::string of_byte_pairs(const TokenizerFiles& files) {
  const Json& root = files.tokenizer;
  const auto refusal = [&](const std::string& difference) {
    return no_match(files, difference, "llama-bpe");
  };
  if (files.config["add_prefix_space"].flag() == true && !files.is_of_class("Llama"))
    throw refusal("its add_prefix_space puts a space before each text");
  if (!root.exists()) {
    const std::string_view name = files.config["tokenizer_class"].text().value_or("GPT2Tokenizer");
    if (name.starts_with("Qwen2Tokenizer")) return "qwen2";
    if (name.starts_with("GPT2Tokenizer") || name.starts_with("RobertaTokenizer")) return "gpt-2";
    if (name == "TikTokenTokenizer" && files.folder.contains("tokenization_kimi.py"))
      return "kimi-k2";
    throw refusal("it is a " + quote(name) + " with no tokenizer.json");
  }
  for (const Json& step : steps_of(root["normalizer"])) {
    // Qwen has NFC, which changes next to no real text.
    if (step["type"].text() != "NFC") throw refusal("it normalizes with " + quote(step.to_json()));
  }
  for (const auto* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!root["model"][affix].text().value_or("").empty())
      throw refusal(std::string("it has a ") + affix);
  }
  if (!find_step(root["pre_tokenizer"], "ByteLevel")) throw refusal("it does not work on bytes");
  const Steps patterns = patterns_of(root["pre_tokenizer"]);
  const bool ignores_merges = root["model"]["ignore_merges"].flag().value_or(false);
  for (const Splitting& way : known_splittings()) {
    if (way.steps == patterns && way.ignores_merges.value_or(ignores_merges) == ignores_merges)
      return std::string(words_of(way.names).front());
  }
  throw refusal(patterns.empty() ? "it does not split"
                                 : "it splits by " + quote_some(patterns) +
                                       (ignores_merges ? " and ignores merges" : ""));
}

void check_sentence_piece(const TokenizerFiles& files, Vocabulary& vocabulary) {
  for (const Json& step : steps_of(files.tokenizer["pre_tokenizer"])) {
    // Gemma splits at spaces, after it has replaced them all.
    if (step["type"].text() == "Metaspace" || step["pattern"]["String"].text() == " ") continue;
    throw no_match(files, "it splits with " + quote(step.to_json()), "default");
  }
  for (const Json& step : steps_of(files.tokenizer["normalizer"])) {
    if (step["type"].text() == "Prepend" || step["pattern"]["String"].text() == " ") continue;
    vocabulary.notes.add("tokenizer_differs", "the tokenizer normalizes with " +
                                                  quote(step["type"].text().value_or("")) +
                                                  ", which llama.cpp will not.");
  }
  if (!vocabulary.character_map.empty()) {
    vocabulary.notes.add("tokenizer_differs",
                         "the tokenizer normalizes Unicode and spaces, which llama.cpp will not.");
  }
  const Json scheme = find_step(files.tokenizer["pre_tokenizer"], "Metaspace")["prepend_scheme"];
  if (vocabulary.adds_space_prefix &&
      (scheme.text() == "first" || files.config["legacy"].flag() == false)) {
    vocabulary.notes.add(
        "tokenizer_differs",
        "llama.cpp puts a space after each special token, and this tokenizer does not.");
  }
  if (std::ranges::count(vocabulary.tokens, TokenType::byte, &Token::type) == 0) {
    vocabulary.notes.add(
        "no_byte_tokens",
        "the tokenizer has no byte tokens, so llama.cpp will fail on unknown characters.");
  }
}

void check_unigram(const TokenizerFiles& files, const Vocabulary& vocabulary) {
  const Json& root = files.tokenizer;
  for (const char* stage : {"normalizer", "pre_tokenizer"}) {
    for (const Json& step : steps_of(root[stage])) {
      if (has_word("Precompiled Strip WhitespaceSplit Metaspace",
                   step["type"].text().value_or("")) ||
          step["pattern"]["Regex"].text() == " {2,}")
        continue;
      throw no_match(files, "it has the step " + quote(step.to_json()), "default");
    }
  }
  if (root["model"]["byte_fallback"].flag() == true ||
      std::ranges::count(vocabulary.tokens, TokenType::byte, &Token::type) > 0)
    throw no_match(files, "it falls back to bytes, and llama.cpp's Unigram never does", "default");
}

void check_word_piece(const TokenizerFiles& files) {
  const Json& root = files.tokenizer;
  const Json bert = find_step(root["normalizer"], "BertNormalizer");
  const auto require = [&](bool holds, const char* difference) {
    if (!holds)
      throw no_match(files, fmt::format("{}, and llama.cpp's WordPiece never does", difference),
                     "default");
  };
  const auto is_off = [&](const char* in_step, const char* in_config) {
    return bert[in_step].flag() == false || files.config[in_config].flag() == false;
  };
  require(!is_off("lowercase", "do_lower_case") &&
              (!root.exists() || bert || find_step(root["normalizer"], "Lowercase")),
          "it keeps capitals");
  require(!is_off("strip_accents", "strip_accents") &&
              (!root.exists() || bert || find_step(root["normalizer"], "StripAccents")),
          "it keeps accents (strip_accents is off)");
  require(!is_off("handle_chinese_chars", "tokenize_chinese_chars"),
          "it keeps Chinese characters together (tokenize_chinese_chars is off)");
  require(!is_off("clean_text", "clean_text"), "it keeps control characters");
  require(root["model"]["continuing_subword_prefix"].text().value_or("##") == "##",
          "it marks pieces with something but ##");
  require(!root.exists() || find_step(root["pre_tokenizer"], "BertPreTokenizer"),
          "it splits words in its own way");
}

}  // namespace

std::string pre_tokenizer_of(const TokenizerFiles& files, Vocabulary& vocabulary) {
  if (vocabulary.kind == Vocabulary::Kind::byte_pairs) return of_byte_pairs(files);
  if (vocabulary.kind == Vocabulary::Kind::word_piece) check_word_piece(files);
  if (vocabulary.kind == Vocabulary::Kind::unigram) check_unigram(files, vocabulary);
  if (vocabulary.kind == Vocabulary::Kind::sentence_piece) check_sentence_piece(files, vocabulary);
  return "default";
}

}  // namespace anyweights::llm
