#include "llm/splitting.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights::llm {
namespace {

using Steps = std::vector<std::string>;

struct Known {
  std::string_view name;
  Steps steps;
  /// Whether a word that is a token is taken whole, with no merging. Empty if either will do.
  std::optional<bool> ignores_merges = false;
};

// Each step is the pattern that it splits by.
const char* const kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::vector<Known> known_ways() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto plain = [&](const char* digits) {
    return contraction + "|" + lead + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" +
           spaces;
  };
  const auto by_case = [&](const std::string& ending, const char* digits) {
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + "|" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  return {
      {"gpt-2", {kGpt2}},
      {"smollm", {R"(\p{N})", kGpt2}},
      {"llama-bpe", {plain(R"(\p{N}{1,3})")}, true},
      {"smaug-bpe", {plain(R"(\p{N}{1,3})")}},
      {"qwen2", {plain(R"(\p{N})")}},
      {"qwen35",
       {contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" +
        spaces}},
      {"gpt-4o", {by_case(contraction + "?", R"(\p{N}{1,3})")}, std::nullopt},
      {"tekken", {by_case("", R"(\p{N})")}, true},
      {"deepseek-v3",
       {R"(\p{N}{1,3})", "[一-龥぀-ゟ゠-ヿ]+",
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
  };
}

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
      if (step["use_regex"].flag() != false) patterns.emplace_back(kGpt2);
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
  if (!root.exists()) {
    const std::string_view name = files.config["tokenizer_class"].text().value_or("GPT2Tokenizer");
    if (name.starts_with("Qwen2Tokenizer")) return "qwen2";
    if (name.starts_with("GPT2Tokenizer") && files.config["add_prefix_space"].flag() != true)
      return "gpt-2";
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
  for (const Known& way : known_ways()) {
    if (way.steps == patterns && way.ignores_merges.value_or(ignores_merges) == ignores_merges)
      return std::string(way.name);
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
  if (std::ranges::count(vocabulary.tokens, TokenType::byte, &Token::type) == 0) {
    vocabulary.notes.add(
        "no_byte_tokens",
        "the tokenizer has no byte tokens, so llama.cpp will fail on unknown characters.");
  }
}

void check_word_piece(const TokenizerFiles& files) {
  const Json& root = files.tokenizer;
  const Json normalizer = root["normalizer"];
  const bool lowers = root.exists()
                          ? find_step(normalizer, "BertNormalizer")["lowercase"].flag() == true ||
                                find_step(normalizer, "Lowercase")
                          : files.config["do_lower_case"].flag() != false;
  if (!lowers)
    throw no_match(files, "it keeps capitals, and llama.cpp's WordPiece never does", "default");
  if (root["model"]["continuing_subword_prefix"].text().value_or("##") != "##") {
    throw no_match(files, "its pieces do not continue with ##", "default");
  }
}

}  // namespace

std::string pre_tokenizer_of(const TokenizerFiles& files, Vocabulary& vocabulary) {
  if (vocabulary.kind == Vocabulary::Kind::byte_pairs) return of_byte_pairs(files);
  vocabulary.kind == Vocabulary::Kind::word_piece ? check_word_piece(files)
                                                  : check_sentence_piece(files, vocabulary);
  return "default";
}

}  // namespace anyweights::llm
