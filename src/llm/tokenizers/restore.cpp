// From the keys under `tokenizer.` to the files that transformers loads.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "anyweights/json_writer.h"
#include "codecs/base64.h"
#include "core/bytes.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/gguf/metadata.h"
#include "llm/fields.h"
#include "llm/tokenizers/older_files.h"
#include "llm/tokenizers/patterns.h"
#include "llm/tokenizers/special_tokens.h"
#include "llm/tokenizers/tokenizer.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kByteLevel =
    R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false})";
constexpr std::string_view kSpaceMark = "▁";

std::string_view text_under(const Metadata& metadata, std::string_view name) {
  const std::string* text = metadata.find(tokenizer_key(name));
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

const Splitting* splitting_of(const Metadata& metadata) {
  const auto all = known_splittings();
  const auto found = std::ranges::find_if(
      all, [&](const Splitting& way) { return has_word(way.names, text_under(metadata, "pre")); });
  return found == all.end() ? nullptr : &*found;
}

class TokenizerRestorer {
 public:
  TokenizerRestorer(const Metadata& metadata, const std::vector<std::string>& texts)
      : metadata_(metadata),
        kind_(text_under(metadata, "model")),
        splitting_(splitting_of(metadata)) {
    const std::vector<double> types = gguf::find_numbers(metadata, tokenizer_key("token_type"));
    const std::vector<double> scores = gguf::find_numbers(metadata, tokenizer_key("scores"));
    for (std::size_t id = 0; id < texts.size(); ++id) {
      const bool has_type =
          id < types.size() && types[id] >= 1 && types[id] <= static_cast<double>(TokenType::byte);
      const bool has_score = id < scores.size() && std::fabs(scores[id]) < 1e38;
      Token& token = tokens_.emplace_back(
          Token{texts[id], has_type ? static_cast<TokenType>(types[id]) : TokenType::normal,
                has_score ? static_cast<float>(scores[id]) : 0});
      if (kind_ != "bert" || token.type != TokenType::normal) continue;
      token.text = token.text.starts_with(kSpaceMark) ? token.text.substr(kSpaceMark.size())
                                                      : "##" + token.text;
    }
    // Rows that only pad the embedding.
    while (!tokens_.empty() && tokens_.back().type == TokenType::unused &&
           tokens_.back().text.starts_with("[PAD"))
      tokens_.pop_back();
  }

  std::string tokenizer() {
    json_.begin_object().key("version").text("1.0");
    write_added_tokens();
    if (kind_ == "gpt2") write_byte_steps();
    if (kind_ == "llama" || kind_ == "gemma4") write_piece_steps();
    if (kind_ == "t5") write_unigram_steps();
    if (kind_ == "bert") write_word_steps();
    write_frame();
    json_.key("model").begin_object();
    kind_ == "t5" ? write_unigram() : kind_ == "bert" ? write_word_pieces() : write_pairs();
    return json_.end_object().end_object().take();
  }

  Fields settings() const {
    Fields fields;
    fields.set_text("tokenizer_class", "PreTrainedTokenizerFast");
    for (const Role& role : kRoles) {
      if (const auto id = id_under(role.gguf))
        fields.set_text(fmt::format("{}_token", role.hub), tokens_[*id].text);
    }
    if (kind_ == "bert")
      fields.set_texts("model_input_names", {"input_ids", "token_type_ids", "attention_mask"});
    return fields;
  }

 private:
  std::optional<std::uint64_t> id_under(std::string_view role) const {
    const auto id = gguf::find_count(metadata_, tokenizer_key(role) + "_token_id");
    return id && *id < tokens_.size() ? id : std::nullopt;
  }

  bool is_on(std::string_view name, bool usually) const {
    return gguf::find_number(metadata_, tokenizer_key(name)).value_or(usually ? 1 : 0) != 0;
  }

  std::optional<std::size_t> unknown() const {
    const auto found = std::ranges::find(tokens_, TokenType::unknown, &Token::type);
    return found != tokens_.end() ? found - tokens_.begin() : id_under("unknown");
  }

  void write_added_tokens() {
    json_.key("added_tokens").begin_array();
    for (std::size_t id = 0; id < tokens_.size(); ++id) {
      const TokenType type = tokens_[id].type;
      if (type != TokenType::control && type != TokenType::user_defined &&
          type != TokenType::unknown)
        continue;
      json_.begin_object().key("id").integer(id).key("content").text(tokens_[id].text);
      for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized"})
        json_.key(flag).boolean(false);
      json_.key("special").boolean(type != TokenType::user_defined).end_object();
    }
    json_.end_array();
  }

  void write_byte_steps() {
    json_.key("pre_tokenizer")
        .begin_object()
        .key("type")
        .text("Sequence")
        .key("pretokenizers")
        .begin_array();
    for (const std::string& pattern : splitting_->steps) {
      json_.begin_object()
          .key("type")
          .text("Split")
          .key("behavior")
          .text("Isolated")
          .key("invert")
          .boolean(false);
      json_.key("pattern").begin_object().key("Regex").text(pattern).end_object().end_object();
    }
    json_.plain(kByteLevel).end_array().end_object().key("decoder").plain(kByteLevel);
  }

  void write_piece_steps() {
    const bool adds_space = is_on("add_space_prefix", kind_ == "llama");
    json_.key("normalizer")
        .plain(fmt::format(
            R"({{"type": "Sequence", "normalizers": [{}{{"type": "Replace", "pattern": {{"String": " "}}, "content": "▁"}}]}})",
            adds_space ? R"({"type": "Prepend", "prepend": "▁"}, )" : ""));
    json_.key("decoder").plain(fmt::format(
        R"({{"type": "Sequence", "decoders": [{{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, )"
        R"({{"type": "ByteFallback"}}, {{"type": "Fuse"}}{}]}})",
        adds_space ? R"(, {"type": "Strip", "content": " ", "start": 1, "stop": 0})" : ""));
  }

  void write_unigram_steps() {
    std::string map;
    for (const double byte : gguf::find_numbers(metadata_, tokenizer_key("precompiled_charsmap")))
      map += static_cast<char>(std::fabs(byte) < 256 ? static_cast<int>(byte) : 0);
    if (!map.empty()) {
      json_.key("normalizer").begin_object().key("type").text("Precompiled");
      json_.key("precompiled_charsmap").text(to_base64(map)).end_object();
    }
    const std::string spaces = fmt::format(
        R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": true}})",
        is_on("add_space_prefix", false) ? "always" : "never");
    json_.key("pre_tokenizer")
        .plain(fmt::format(
            R"({{"type": "Sequence", "pretokenizers": [{}{}]}})",
            is_on("remove_extra_whitespaces", false) ? R"({"type": "WhitespaceSplit"}, )" : "",
            spaces));
    json_.key("decoder").plain(spaces);
  }

  void write_word_steps() {
    json_.key("normalizer")
        .plain(R"({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, )"
               R"("strip_accents": null, "lowercase": true})");
    json_.key("pre_tokenizer").plain(R"({"type": "BertPreTokenizer"})");
    json_.key("decoder").plain(R"({"type": "WordPiece", "prefix": "##", "cleanup": true})");
  }

  void write_frame() {
    const bool is_bert = kind_ == "bert";
    const bool usually_begins =
        kind_ == "llama" || (kind_ == "gpt2" && splitting_->ignores_merges == true);
    const auto first = is_bert || kind_ == "gemma4" || is_on("add_bos_token", usually_begins)
                           ? id_under("bos")
                           : std::nullopt;
    const auto last = is_bert                                 ? id_under("seperator")
                      : is_on("add_eos_token", kind_ == "t5") ? id_under("eos")
                                                              : std::nullopt;
    const auto piece = [&](const char* kind, std::string_view id, std::uint64_t type) {
      json_.begin_object()
          .key(kind)
          .begin_object()
          .key("id")
          .text(id)
          .key("type_id")
          .integer(type)
          .end_object()
          .end_object();
    };
    const auto special = [&](std::optional<std::uint64_t> id, std::uint64_t type) {
      if (id) piece("SpecialToken", tokens_[*id].text, type);
    };
    json_.key("post_processor").begin_object().key("type").text("TemplateProcessing");
    for (const bool is_pair : {false, true}) {
      json_.key(is_pair ? "pair" : "single").begin_array();
      special(first, 0);
      piece("Sequence", "A", 0);
      special(last, 0);
      if (is_pair) {
        const std::uint64_t type = is_bert ? 1 : 0;
        if (!is_bert) special(is_on("add_sep_token", false) ? id_under("seperator") : first, type);
        piece("Sequence", "B", type);
        special(last, type);
      }
      json_.end_array();
    }
    json_.key("special_tokens").begin_object();
    for (const auto id : {first, last != first ? last : std::nullopt}) {
      if (!id) continue;
      const std::string& text = tokens_[*id].text;
      json_.key(text)
          .begin_object()
          .key("id")
          .text(text)
          .key("ids")
          .integers({*id})
          .key("tokens")
          .texts({text})
          .end_object();
    }
    json_.end_object().end_object();
  }

  void write_ids() {
    json_.key("vocab").begin_object();
    for (std::size_t id = 0; id < tokens_.size(); ++id) json_.key(tokens_[id].text).integer(id);
    json_.end_object();
  }

  void write_word_pieces() {
    const auto id = unknown();
    json_.key("type").text("WordPiece").key("unk_token").text(id ? tokens_[*id].text : "[UNK]");
    json_.key("continuing_subword_prefix").text("##").key("max_input_chars_per_word").integer(100);
    write_ids();
  }

  void write_unigram() {
    const auto id = unknown();
    json_.key("type")
        .text("Unigram")
        .key("unk_id")
        .plain(id ? std::to_string(*id) : "null")
        .key("vocab")
        .begin_array();
    for (const Token& token : tokens_)
      json_.begin_array().text(token.text).real(token.score).end_array();
    json_.end_array();
  }

  void write_pairs() {
    json_.key("type")
        .text("BPE")
        .key("byte_fallback")
        .boolean(kind_ != "gpt2")
        .key("fuse_unk")
        .boolean(kind_ != "gpt2");
    json_.key("ignore_merges").boolean(kind_ == "gpt2" && splitting_->ignores_merges == true);
    if (const auto id = unknown(); id && kind_ != "gpt2")
      json_.key("unk_token").text(tokens_[*id].text);
    write_ids();
    json_.key("merges").begin_array();
    const auto add = [&](std::string_view left, std::string_view right) {
      json_.begin_array().text(left).text(right).end_array();
    };
    const auto* merges = gguf::find_texts(metadata_, tokenizer_key("merges"));
    if (kind_ == "llama") {
      merge_by_scores(add);
    } else if (merges != nullptr) {
      for (const std::string_view merge : *merges) {
        if (const std::size_t space = merge.find(' ', 1); space != std::string_view::npos)
          add(merge.substr(0, space), merge.substr(space + 1));
      }
    }
    json_.end_array();
  }

  // llama.cpp joins the pair whose result has the highest score.
  template <class Add>
  void merge_by_scores(const Add& add) const {
    std::unordered_set<std::string_view> known;
    std::vector<const Token*> results;
    for (const Token& token : tokens_) {
      known.insert(token.text);
      if (token.type == TokenType::normal) results.push_back(&token);
    }
    std::ranges::stable_sort(results, std::greater(), &Token::score);
    for (const Token* token : results) for_each_cut(token->text, known, add);
  }

  const Metadata& metadata_;
  std::string_view kind_;
  const Splitting* splitting_;
  std::vector<Token> tokens_;
  JsonWriter json_{JsonWriter::Style::compact};
};

// The names of further templates come from the file, so they stay out of paths.
void restore_chat_templates(const Metadata& metadata, Fields& settings, ModelFolder& folder) {
  constexpr std::string_view kKey = "tokenizer.chat_template";
  JsonWriter named(JsonWriter::Style::compact);
  named.begin_array();
  bool has_further = false;
  for (const auto& [key, text, typed] : metadata.entries) {
    const bool is_further = key.starts_with(fmt::format("{}.", kKey));
    if (key != kKey && !is_further) continue;
    has_further |= is_further;
    named.begin_object().key("name").text(is_further ? key.substr(kKey.size() + 1) : "default");
    named.key("template").text(text).end_object();
  }
  if (has_further) {
    settings.set("chat_template", named.end_array().take());
  } else if (const std::string* only = metadata.find(kKey)) {
    folder.set("chat_template.jinja", own_bytes(*only));
  }
}

}  // namespace

void restore_tokenizer(const Metadata& metadata, ModelFolder& folder, Notes& notes) {
  const auto* texts = gguf::find_texts(metadata, tokenizer_key("tokens"));
  const std::string_view kind = text_under(metadata, "model");
  const bool is_known =
      kind == "gpt2" ? splitting_of(metadata) != nullptr : has_word("llama gemma4 bert t5", kind);
  if (texts == nullptr || !is_known) {
    notes.add_loss("tokenizer_left_out",
                   fmt::format("the tokenizer, of the kind {}, is not restored: copy its files "
                               "from the original model.",
                               quote(kind == "gpt2" ? text_under(metadata, "pre") : kind)));
    return;
  }
  TokenizerRestorer restorer(metadata, *texts);
  Fields settings = restorer.settings();
  restore_chat_templates(metadata, settings, folder);
  folder.set("tokenizer.json", own_bytes(restorer.tokenizer()));
  folder.set("tokenizer_config.json", own_bytes(settings.to_json() + '\n'));
}

}  // namespace anyweights::llm
