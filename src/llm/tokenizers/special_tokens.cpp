#include "llm/tokenizers/special_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "anyweights/json_writer.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/architectures.h"
#include "llm/header.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

// llama.cpp stops at these whatever the file says.
constexpr std::string_view kKnownEnds =
    "<|eot_id|> <|im_end|> <|end|> <|return|> <|call|> <end_of_turn> <|endoftext|> <|eom_id|> "
    "<EOT> "
    "<|end_of_text|> <end_of_utterance> <eos> <turn|> <|tool_response> <｜end▁of▁sentence｜>";

// The tokens that the post-processor puts around a text.
struct Frame {
  explicit Frame(const Json& post_processor) {
    for (const Json& step : steps_of(post_processor)) {
      auto* side = &before;
      for (const Json& piece : step["single"].items()) {
        if (const auto text = piece["SpecialToken"]["id"].text()) side->push_back(*text);
        if (piece["Sequence"]) side = &after;
      }
      for (const auto& [tokens, field] : {std::pair(&before, "cls"), {&after, "sep"}}) {
        if (const auto pair = step[field].items(); !pair.empty())
          tokens->push_back(pair[0].text().value_or(""));
      }
    }
  }

  std::vector<std::string_view> before;
  std::vector<std::string_view> after;
};

class SpecialTokens {
 public:
  SpecialTokens(const TokenizerFiles& files, const Config& config, Vocabulary& vocabulary,
                Metadata& metadata)
      : files_(files),
        config_(config),
        vocabulary_(vocabulary),
        metadata_(metadata),
        map_(files.folder.json("special_tokens_map.json")),
        is_word_piece_(vocabulary.kind == Vocabulary::Kind::word_piece),
        is_roberta_(config.architecture().prefix == "roberta.") {}

  void write() {
    const Frame frame(files_.tokenizer["post_processor"]);
    const bool begins = adds("add_bos_token", frame.before, vocabulary_.usually_begins);
    const bool ends = adds("add_eos_token", frame.after, vocabulary_.usually_ends);
    for (const Role& role : kRoles) {
      std::optional<std::uint64_t> id;
      if (role.hub == "bos" && !frame.before.empty()) id = id_of(vocabulary_, frame.before.front());
      if (role.hub == "eos" && !frame.after.empty()) id = id_of(vocabulary_, frame.after.back());
      if (!id) id = find(role);
      if (id) set_id(role.gguf, *id);
    }
    set_flag("add_bos_token", begins);
    set_flag("add_eos_token", ends);
    // Between a pair of texts, llama.cpp adds SEP after the first one's EOS. RoBERTa needs both.
    const bool doubles =
        is_roberta_ || (vocabulary_.kind == Vocabulary::Kind::unigram && begins && ends);
    if (doubles || is_word_piece_) set_flag("add_sep_token", doubles);
    write_further_ends();
  }

 private:
  void set_flag(std::string_view name, bool value) {
    metadata_.set(gguf::number_entry(tokenizer_key(name), DType::BOOL, value ? 1 : 0));
  }

  void set_id(std::string_view role, std::uint64_t id) {
    metadata_.set(
        gguf::number_entry(tokenizer_key(role) + "_token_id", DType::U32, static_cast<double>(id)));
    Token& token = vocabulary_.tokens[id];
    // With no list of added tokens, nothing else has marked it.
    if (token.type == TokenType::normal && !files_.tokenizer.exists() && token.text.size() > 2 &&
        std::ispunct(static_cast<unsigned char>(token.text[0])) != 0) {
      token.type = TokenType::control;
    }
  }

  // As in transformers, tokenizer.json wins over the field.
  bool adds(std::string_view field, const std::vector<std::string_view>& framing, bool usually) {
    const auto given = files_.config[field].flag();
    if (!files_.tokenizer.exists()) return is_word_piece_ || is_roberta_ || given.value_or(usually);
    if (given && *given == framing.empty()) {
      vocabulary_.notes.add("tokenizer_files_disagree",
                            fmt::format("{} is {} in tokenizer_config.json, but the GGUF follows "
                                        "tokenizer.json, as transformers does.",
                                        field, *given));
    }
    if (framing.size() > 1) {
      vocabulary_.notes.add(
          "tokenizer_differs",
          "llama.cpp adds only one of " +
              quote_some(std::vector<std::string>(framing.begin(), framing.end())) + " to a text.");
    }
    return is_word_piece_ || !framing.empty();
  }

  std::optional<std::uint64_t> named(std::string_view role) const {
    const std::string field = std::string(role) + "_token";
    for (const Json& entry : {files_.config[field], map_[field]}) {
      if (const auto id = id_of(vocabulary_,
                                (entry.is_object() ? entry["content"] : entry).text().value_or("")))
        return id;
    }
    return std::nullopt;
  }

  std::optional<std::uint64_t> find(const Role& role) const {
    if (const auto id = named(role.hub)) return id;
    if (is_word_piece_) return id_of(vocabulary_, role.of_bert);
    if (const auto id = id_of(vocabulary_, role.of_roberta); id && is_roberta_) return id;
    if (const Counts ids = valid_ids(config_[std::string(role.hub) + "_token_id"]); !ids.empty())
      return ids.front();
    const auto unknown = std::ranges::find(vocabulary_.tokens, TokenType::unknown, &Token::type);
    if (role.hub != "unk" || unknown == vocabulary_.tokens.end()) return std::nullopt;
    return unknown - vocabulary_.tokens.begin();
  }

  Counts valid_ids(const Json& given) const {
    Counts ids;
    for (const Json& item : given.is_list() ? given.items() : std::vector{given}) {
      if (const auto id = item.count(); id && *id < vocabulary_.tokens.size()) ids.push_back(*id);
    }
    return ids;
  }

  // Besides its end of text, a GGUF can name two more tokens at which to stop.
  void write_further_ends() {
    const Json of_generation = files_.folder.json("generation_config.json")["eos_token_id"];
    Counts ends = valid_ids(of_generation ? of_generation : config_["eos_token_id"]);
    if (ends.size() > 1)
      keep_field(metadata_, "eos_token_id",
                 JsonWriter(JsonWriter::Style::compact).integers(ends).take());
    if (const auto id = named("eos")) ends.push_back(*id);
    std::set<std::uint64_t> seen = {
        gguf::find_count(metadata_, tokenizer_key("eos_token_id")).value_or(-1)};
    std::vector<std::string_view> roles = {"eom", "eot"};
    std::vector<std::string> lost;
    for (const std::uint64_t id : ends) {
      if (is_word_piece_ || !seen.insert(id).second ||
          has_word(kKnownEnds, vocabulary_.tokens[id].text))
        continue;
      if (roles.empty()) {
        lost.push_back(vocabulary_.tokens[id].text);
        continue;
      }
      set_id(roles.back(), id);
      roles.pop_back();
    }
    if (!lost.empty()) {
      vocabulary_.notes.add_loss(
          "end_tokens_left_out",
          "a GGUF names at most three tokens that end a text, so llama.cpp will not stop at " +
              quote_some(lost) + ".");
    }
  }

  const TokenizerFiles& files_;
  const Config& config_;
  Vocabulary& vocabulary_;
  Metadata& metadata_;
  Json map_;
  bool is_word_piece_;
  bool is_roberta_;
};

}  // namespace

std::optional<std::uint64_t> id_of(const Vocabulary& vocabulary, std::string_view text) {
  const auto found = std::ranges::find(vocabulary.tokens, text, &Token::text);
  if (text.empty() || found == vocabulary.tokens.end()) return std::nullopt;
  return found - vocabulary.tokens.begin();
}

void write_special_tokens(const TokenizerFiles& files, const Config& config, Vocabulary& vocabulary,
                          Metadata& metadata) {
  SpecialTokens(files, config, vocabulary, metadata).write();
}

}  // namespace anyweights::llm
