#include "llm/vocabulary.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "codecs/protobuf.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::llm {
namespace {

using Kind = Vocabulary::Kind;

// In sentencepiece_model.proto.
namespace field {
constexpr std::uint32_t kPieces = 1, kTrainer = 2, kNormalizer = 3;  // Of the model.
constexpr std::uint32_t kText = 1, kScore = 2, kType = 3;            // Of a piece.
constexpr std::uint32_t kAlgorithm = 3;                              // Of the trainer.
constexpr std::uint32_t kCharacterMap = 2, kDummyPrefix = 3;         // Of the normalizer.
}  // namespace field

constexpr std::uint64_t kBytePairAlgorithm = 2;
constexpr const char* kKnownKinds =
    "byte-level BPE, SentencePiece BPE and WordPiece can be converted.";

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
  VocabularyReader(const TokenizerFiles& files, std::uint64_t size)
      : files_(files), folder_(files.folder) {
    result_.tokens.resize(size);
  }

  Vocabulary read() {
    if (files_.tokenizer.exists()) {
      read_json_model();
    } else if (choose("tokenizer.model")) {
      read_sentence_piece();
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
    if (!id) throw damaged(file_, "the token " + quote(token.text) + " has no valid id");
    if (*id >= result_.tokens.size()) {
      throw damaged(
          file_,
          fmt::format("the token {} has the id {}, but the embedding has {}", quote(token.text),
                      grouped(*id), counted(result_.tokens.size(), "row")),
          "the tokenizer and the weights may be of different models.");
    }
    result_.tokens[*id] = std::move(token);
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
    if (type != "BPE" && type != "WordPiece")
      throw unsupported(file_, "is a tokenizer of type " + quote(type), kKnownKinds);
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
    const Json spaces = find_step(root["pre_tokenizer"], "Metaspace");
    result_.adds_space_prefix = find_step(root["normalizer"], "Prepend") ||
                                (spaces && spaces["prepend_scheme"].text() != "never" &&
                                 spaces["add_prefix_space"].flag() != false);
    for (Token& token : result_.tokens) {
      if (is_byte(token.text)) token.type = TokenType::byte;
      if (token.text == root["model"]["unk_token"].text()) token.type = TokenType::unknown;
    }
    if (!adopt_scores()) score_by_merges();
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
    const std::vector<Token> pieces = pieces_of(sentence_piece_model());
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

  protobuf::Message sentence_piece_model() const {
    return {folder_.open("tokenizer.model"), folder_.limits()};
  }

  static std::vector<Token> pieces_of(const protobuf::Message& model) {
    std::vector<Token> pieces;
    for (const protobuf::Message& piece : model.children(field::kPieces)) {
      const auto score = piece.find(field::kScore);
      const std::uint64_t type = std::max<std::uint64_t>(piece.integer(field::kType), 1);
      if (type > static_cast<std::uint64_t>(TokenType::byte))
        throw damaged(model.file(), "a piece is of no known type");
      pieces.push_back({piece.text(field::kText), static_cast<TokenType>(type),
                        score ? static_cast<float>(score->real()) : 0});
    }
    if (pieces.empty()) throw damaged(model.file(), "it lists no tokens");
    return pieces;
  }

  void read_sentence_piece() {
    result_.kind = Kind::sentence_piece;
    const protobuf::Message model = sentence_piece_model();
    std::uint64_t id = 0;
    for (Token& piece : pieces_of(model)) put(id++, std::move(piece));
    if (model.child(field::kTrainer).integer(field::kAlgorithm) != kBytePairAlgorithm) {
      throw unsupported(file_,
                        "is a SentencePiece model of type Unigram, or another that is not BPE",
                        kKnownKinds);
    }
    const protobuf::Message normalizer = model.child(field::kNormalizer);
    const auto prefix = normalizer.find(field::kDummyPrefix);
    result_.adds_space_prefix =
        files_.config["add_prefix_space"].flag().value_or(!prefix || prefix->integer() != 0);
    if (!normalizer.text(field::kCharacterMap).empty()) {
      result_.notes.add("tokenizer_differs",
                        "the tokenizer normalizes Unicode and spaces, which llama.cpp will not.");
    }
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
    std::ranges::sort(beyond_);
    beyond_.erase(std::ranges::unique(beyond_).begin(), beyond_.end());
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
    Token& token = result_.tokens[*id];
    if (token.text == text && token.type == TokenType::unknown) return;
    const bool special = details["special"].flag() == true || looks_special(text);
    token = {std::string(text), special ? TokenType::control : TokenType::user_defined,
             token.text == text ? token.score : -1000};
  }

  const TokenizerFiles& files_;
  const FolderReader& folder_;
  std::string file_;
  std::vector<std::string> beyond_;
  Vocabulary result_;
};

}  // namespace

Vocabulary read_vocabulary(const TokenizerFiles& files, std::uint64_t size) {
  const Limits& limits = files.folder.limits();
  if (size > limits.objects) {
    throw over_limit(files.folder.path_of(""), "its embedding has too many rows", limits,
                     &Limits::objects);
  }
  return VocabularyReader(files, size).read();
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
