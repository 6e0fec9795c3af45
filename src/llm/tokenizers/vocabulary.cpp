#include "llm/tokenizers/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "codecs/base64.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"
#include "llm/tokenizers/older_files.h"

namespace anyweights::llm {
namespace {

using Kind = Vocabulary::Kind;

bool looks_special(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<｜") && text.ends_with("｜>"));
}

bool is_byte(std::string_view text) {
  return text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
}

// A merge is "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> halves_of(const Json& merge) {
  if (const auto text = merge.text()) {
    const std::size_t space = text->find(' ', 1);
    if (space != std::string_view::npos) return {text->substr(0, space), text->substr(space + 1)};
  }
  const std::vector<Json> parts = merge.items();
  if (parts.size() != 2) return {};
  return {parts[0].text().value_or(""), parts[1].text().value_or("")};
}

class VocabularyReader {
 public:
  VocabularyReader(const TokenizerFiles& files, std::uint64_t size, bool keeps_merges)
      : files_(files), folder_(files.folder), keeps_merges_(keeps_merges) {
    result_.tokens.resize(size);
  }

  Vocabulary read() {
    if (files_.tokenizer.exists()) {
      read_json_model();
    } else if (read_sentence_piece(files_, result_) || read_tiktoken(folder_, result_)) {
      choose("tokenizer_config.json");
    } else if (choose("vocab.json") && folder_.contains("merges.txt")) {
      put_all(folder_.json("vocab.json"));
      result_.merges = folder_.lines("merges.txt");
      std::erase_if(result_.merges, [](const std::string& line) {
        return line.empty() || line.starts_with("#version");
      });
    } else if (choose("vocab.txt")) {
      result_.kind = Kind::word_piece;
      std::uint64_t id = 0;
      for (std::string& line : folder_.lines("vocab.txt"))
        put(id++, {std::move(line), TokenType::normal});
    } else {
      throw unsupported(folder_.path_of(""), "has no tokenizer, which a GGUF must hold",
                        "copy tokenizer.json and tokenizer_config.json from the base model.");
    }
    add_tokens();
    return std::move(result_);
  }

 private:
  bool choose(const std::string& member) {
    file_ = folder_.path_of(member);
    return folder_.contains(member);
  }

  void put(std::optional<std::uint64_t> id, Token token) {
    result_.put(file_, id, std::move(token));
  }

  void put_all(const Json& vocabulary) {
    const auto members = vocabulary.members();
    if (members.empty()) throw damaged(file_, "it lists no tokens");
    for (const auto& [text, id] : members) put(id.count(), {std::string(text), TokenType::normal});
  }

  void read_json_model() {
    choose("tokenizer.json");
    const Json& root = files_.tokenizer;
    const Json model = root["model"];
    // The oldest files do not name their type.
    const std::string_view implied = model["merges"] ? "BPE" : "WordPiece";
    const std::string_view type =
        model["type"].text().value_or(model["vocab"].is_list() ? "Unigram" : implied);
    if (type == "Unigram") {
      read_unigram();
      return;
    }
    if (type != "BPE" && type != "WordPiece") {
      throw unsupported(file_, "is a tokenizer of type " + quote(type),
                        "BPE, Unigram and WordPiece can be converted.");
    }
    put_all(model["vocab"]);
    if (type == "WordPiece") {
      result_.kind = Kind::word_piece;
    } else if (!find_step(root["pre_tokenizer"], "ByteLevel") &&
               (model["byte_fallback"].flag() == true ||
                find_step(root["pre_tokenizer"], "Metaspace") ||
                root["normalizer"].to_json().find("▁") != std::string::npos)) {
      read_as_sentence_piece();
    } else {
      read_merges();
    }
  }

  template <class Take>
  void for_each_merge(const Take& take) const {
    std::unordered_set<std::string_view> known;
    for (const Token& token : result_.tokens) known.insert(token.text);
    for (const Json& merge : files_.tokenizer["model"]["merges"].items()) {
      const auto [left, right] = halves_of(merge);
      if (left.empty() || right.empty())
        throw damaged(file_, quote(merge.to_json()) + " is not a merge");
      if (!known.contains(left) || !known.contains(right)) {
        throw damaged(file_, "the merge " + quote(merge.to_json()) + " is not of two tokens");
      }
      take(left, right);
    }
  }

  void read_merges() {
    for_each_merge([&](std::string_view left, std::string_view right) {
      std::string& merge = result_.merges.emplace_back();
      for (const std::string_view half : {left, right}) {
        if (!merge.empty()) merge += ' ';
        for (const char letter : half) letter == ' ' ? merge += "Ġ" : merge += letter;
      }
    });
  }

  void read_as_sentence_piece() {
    result_.kind = Kind::sentence_piece;
    const Json& root = files_.tokenizer;
    result_.adds_space_prefix = adds_space_prefix();
    for (Token& token : result_.tokens) {
      if (is_byte(token.text)) token.type = TokenType::byte;
      if (token.text == root["model"]["unk_token"].text()) token.type = TokenType::unknown;
    }
    if (!adopt_scores()) score_by_merges();
    if (keeps_merges_) read_merges();
  }

  bool adds_space_prefix() const {
    const auto given = files_.config["add_prefix_space"].flag();
    if (given && (files_.is_of_class("Llama") || files_.is_of_class("XLMRoberta"))) return *given;
    const Json spaces = find_step(files_.tokenizer["pre_tokenizer"], "Metaspace");
    return find_step(files_.tokenizer["normalizer"], "Prepend") ||
           (spaces && spaces["prepend_scheme"].text() != "never" &&
            spaces["add_prefix_space"].flag() != false);
  }

  void read_unigram() {
    result_.kind = Kind::unigram;
    const Json& root = files_.tokenizer;
    const std::vector<Json> entries = root["model"]["vocab"].items();
    if (entries.empty()) throw damaged(file_, "it lists no tokens");
    for (std::size_t id = 0; id < entries.size(); ++id) {
      const std::vector<Json> pair = entries[id].items();
      if (pair.size() != 2 || !pair[0].text() ||
          !(std::fabs(pair[1].number().value_or(NAN)) < 1e38))
        throw damaged(file_, quote(entries[id].to_json()) + " is not a token and its score");
      put(id, {std::string(pair[0].text().value_or("")),
               root["model"]["unk_id"].count() == id ? TokenType::unknown : TokenType::normal,
               static_cast<float>(pair[1].number().value_or(0))});
    }
    const Json replacements = find_step(root["normalizer"], "Precompiled")["precompiled_charsmap"];
    auto map = from_base64(replacements.text().value_or(""));
    if (!map) throw damaged(file_, "its precompiled_charsmap is not base64");
    result_.character_map = std::move(*map);
    result_.adds_space_prefix = adds_space_prefix();
    result_.removes_extra_spaces = find_step(root["pre_tokenizer"], "WhitespaceSplit") ||
                                   find_step(root["normalizer"], "Replace")["pattern"]["Regex"];
  }

  // llama.cpp joins the pair whose result has the highest score, so that is the order of merges.
  void score_by_merges() {
    std::unordered_map<std::string_view, Token*> unscored;
    for (Token& token : result_.tokens) {
      token.score = -1e9F;
      unscored[token.text] = &token;
    }
    float score = 0;
    for_each_merge([&](std::string_view left, std::string_view right) {
      if (const auto node = unscored.extract(std::string(left).append(right)))
        node.mapped()->score = score--;
    });
  }

  // Takes scores and types from tokenizer.model, unless tokenizer.json has moved on from it.
  bool adopt_scores() {
    if (!folder_.contains("tokenizer.model")) return false;
    const std::vector<Token> pieces = pieces_of(folder_, "tokenizer.model");
    const std::vector<Json> added = files_.tokenizer["added_tokens"].items();
    std::vector<Token>& tokens = result_.tokens;
    std::vector<bool> is_added(tokens.size());
    for (const Json& token : added) {
      if (const auto id = token["id"].count(); id && *id < tokens.size()) is_added[*id] = true;
    }
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      if (is_added[id] || tokens[id].text.empty()) continue;
      // Gemma's tokenizer.json has a tab in the place of its byte.
      if (id < pieces.size() && pieces[id].type == TokenType::byte) continue;
      if (id >= pieces.size() || pieces[id].text != tokens[id].text) return false;
    }
    for (std::size_t id = 0; id < std::min(tokens.size(), pieces.size()); ++id) {
      if (pieces[id].text == tokens[id].text) tokens[id] = pieces[id];
    }
    return true;
  }

  void add_tokens() {
    for (const auto& [text, id] : folder_.json("added_tokens.json").members())
      add(id.count(), text, {});
    for (const auto& [key, token] : files_.config["added_tokens_decoder"].members()) {
      add(parse_whole<std::uint64_t>(key), token["content"].text().value_or(""), token);
    }
    for (const Json& token : files_.tokenizer["added_tokens"].items()) {
      add(token["id"].count(), token["content"].text().value_or(""), token);
    }
    for (std::vector<std::string>* texts : {&beyond_, &result_.flagged_tokens}) {
      std::ranges::sort(*texts);
      texts->erase(std::ranges::unique(*texts).begin(), texts->end());
    }
    if (!beyond_.empty()) {
      result_.notes.add_loss(
          "tokens_left_out",
          "left out added tokens that the embedding has no row for: " + quote_some(beyond_) + ".");
    }
  }

  void add(std::optional<std::uint64_t> id, std::string_view text, const Json& details) {
    if (!id || text.empty())
      throw damaged(file_, "the added token " + quote(text) + " has no valid id or text");
    if (*id >= result_.tokens.size()) {
      beyond_.emplace_back(text);
      return;
    }
    result_.strips_after_tokens |= details["rstrip"].flag().value_or(false);
    for (const char* flag : {"lstrip", "rstrip", "single_word"}) {
      if (details[flag].flag() == true) result_.flagged_tokens.emplace_back(text);
    }
    Token& token = result_.tokens[*id];
    if (token.text == text && token.type == TokenType::unknown) return;
    const bool special = details["special"].flag() == true || looks_special(text);
    token = {std::string(text), special ? TokenType::control : TokenType::user_defined,
             token.text == text ? token.score : -1000};
  }

  const TokenizerFiles& files_;
  const FolderReader& folder_;
  bool keeps_merges_;
  std::string file_;
  std::vector<std::string> beyond_;
  Vocabulary result_;
};

}  // namespace

void Vocabulary::put(const std::string& file, std::optional<std::uint64_t> id, Token token) {
  if (!id) throw damaged(file, "the token " + quote(token.text) + " has no valid id");
  if (*id >= tokens.size()) {
    throw damaged(file,
                  fmt::format("the token {} has the id {}, but the embedding has {}",
                              quote(token.text), grouped(*id), counted(tokens.size(), "row")),
                  "the tokenizer and the weights may be of different models.");
  }
  tokens[*id] = std::move(token);
}

Vocabulary read_vocabulary(const TokenizerFiles& files, std::uint64_t size, bool keeps_merges) {
  const Limits& limits = files.folder.limits();
  if (size > limits.objects) {
    throw over_limit(files.folder.path_of(""), "its embedding has too many rows", limits,
                     &Limits::objects);
  }
  return VocabularyReader(files, size, keeps_merges).read();
}

std::vector<Json> steps_of(const Json& stage) {
  if (!stage) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<Json> steps;
  for (const auto* key : {"normalizers", "pretokenizers", "processors"}) {
    for (const Json& inner : stage[key].items())
      std::ranges::move(steps_of(inner), std::back_inserter(steps));
  }
  return steps;
}

Json find_step(const Json& stage, std::string_view type) {
  for (const Json& step : steps_of(stage)) {
    if (step["type"].text() == type) return step;
  }
  return {};
}

}  // namespace anyweights::llm
