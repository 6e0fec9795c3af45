#include "llm/tokenizer.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <unordered_set>

#include "core/errors.h"
#include "core/text.h"
#include "formats/gguf/metadata.h"
#include "llm/splitting.h"
#include "llm/vocabulary.h"

namespace anyweights::llm {
namespace {

using Kind = Vocabulary::Kind;

struct Role {
  std::string_view hub;
  std::string_view gguf;
  std::string_view in_word_piece;  // BERT's files need not name these.
};

constexpr auto kRoles = std::to_array<Role>({
    {"bos", "bos", "[CLS]"},
    {"eos", "eos", "[SEP]"},
    {"unk", "unknown", "[UNK]"},
    {"sep", "seperator", "[SEP]"},  // As llama.cpp spells it.
    {"pad", "padding", "[PAD]"},
    {"cls", "cls", "[CLS]"},
    {"mask", "mask", "[MASK]"},
});

std::string key_of(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

// The tokens that the post-processor puts before and after a text. Empty for none.
std::pair<std::string_view, std::string_view> frame_of(const Json& post_processor) {
  for (const Json& step : steps_of(post_processor)) {
    const std::vector<Json> pieces = step["single"].items();
    const std::vector<Json> first = step["cls"].items();
    const std::vector<Json> last = step["sep"].items();
    if (!pieces.empty()) {
      return {pieces.front()["SpecialToken"]["id"].text().value_or(""),
              pieces.back()["SpecialToken"]["id"].text().value_or("")};
    }
    if (!first.empty() && !last.empty())
      return {first[0].text().value_or(""), last[0].text().value_or("")};
  }
  return {};
}

class SpecialTokens {
 public:
  SpecialTokens(const TokenizerFiles& files, const Config& config, Vocabulary& vocabulary)
      : files_(files),
        config_(config),
        vocabulary_(vocabulary),
        map_(files.folder.json("special_tokens_map.json")) {}

  void write(Metadata& metadata) {
    const auto [before, after] = frame_of(files_.tokenizer["post_processor"]);
    const bool word_piece = vocabulary_.kind == Kind::word_piece;
    const bool usually_begins =
        !files_.tokenizer.exists() && vocabulary_.kind == Kind::sentence_piece;
    const bool begins = word_piece || files_.config["add_bos_token"].flag().value_or(
                                          usually_begins || !before.empty());
    const bool ends = word_piece || files_.config["add_eos_token"].flag().value_or(!after.empty());
    for (const Role& role : kRoles) {
      std::optional<std::uint64_t> id;
      if (role.hub == "bos" && begins) id = id_of(before);
      if (role.hub == "eos" && ends) id = id_of(after);
      if (!id) id = find(role);
      if (!id) continue;
      metadata.set(gguf::number_entry(key_of(role.gguf) + "_token_id", DType::U32,
                                      static_cast<double>(*id)));
      Token& token = vocabulary_.tokens[*id];
      // With no list of added tokens, nothing else has marked it.
      if (token.type == TokenType::normal && !files_.tokenizer.exists() && token.text.size() > 2 &&
          std::ispunct(static_cast<unsigned char>(token.text[0])) != 0) {
        token.type = TokenType::control;
      }
    }
    metadata.set(gguf::number_entry(key_of("add_bos_token"), DType::BOOL, begins ? 1 : 0));
    metadata.set(gguf::number_entry(key_of("add_eos_token"), DType::BOOL, ends ? 1 : 0));
  }

  std::optional<std::uint64_t> id_of(std::string_view text) const {
    const auto found = std::ranges::find(vocabulary_.tokens, text, &Token::text);
    if (text.empty() || found == vocabulary_.tokens.end()) return std::nullopt;
    return found - vocabulary_.tokens.begin();
  }

 private:
  std::optional<std::uint64_t> find(const Role& role) const {
    const std::string field = std::string(role.hub) + "_token";
    for (const Json& entry : {files_.config[field], map_[field]}) {
      if (const auto id = id_of((entry.is_object() ? entry["content"] : entry).text().value_or("")))
        return id;
    }
    if (vocabulary_.kind == Kind::word_piece) return id_of(role.in_word_piece);
    const Json given = config_[field + "_id"];
    const auto id = (given.items().empty() ? given : given.items().front()).count();
    if (id && *id < vocabulary_.tokens.size()) return id;
    const auto unknown = std::ranges::find(vocabulary_.tokens, TokenType::unknown, &Token::type);
    return role.hub == "unk" && unknown != vocabulary_.tokens.end() ? id_of(unknown->text)
                                                                    : std::nullopt;
  }

  const TokenizerFiles& files_;
  const Config& config_;
  Vocabulary& vocabulary_;
  Json map_;
};

// The token as llama.cpp writes it.
std::string token_text(Token token, std::size_t id, Kind kind) {
  if (token.text.empty()) return fmt::format("[PAD{}]", id);
  if (kind == Kind::word_piece && token.type == TokenType::normal) {
    return token.text.starts_with("##") && token.text.size() > 2 ? token.text.substr(2)
                                                                 : "▁" + token.text;
  }
  // These are looked for in the text as it is given.
  if (kind == Kind::sentence_piece && token.type == TokenType::user_defined) {
    static const RE2 kSpaceMark("▁");
    RE2::GlobalReplace(&token.text, kSpaceMark, " ");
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
  metadata.set(gguf::list_entry(key_of("tokens"), DType::UNKNOWN, std::move(texts)));
  metadata.set(gguf::list_entry(key_of("token_type"), DType::I32, std::move(types)));
  if (vocabulary.kind == Kind::byte_pairs) {
    metadata.set(gguf::list_entry(key_of("merges"), DType::UNKNOWN, std::move(vocabulary.merges)));
  }
  if (vocabulary.kind == Kind::sentence_piece) {
    metadata.set(gguf::list_entry(key_of("scores"), DType::F32, std::move(scores)));
    metadata.set(gguf::number_entry(key_of("add_space_prefix"), DType::BOOL,
                                    vocabulary.adds_space_prefix ? 1 : 0));
  }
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
std::string name_for(const FolderReader& folder, const Vocabulary& vocabulary,
                     const SpecialTokens& special) {
  const bool like_phi =
      vocabulary.strips_after_tokens &&
      std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"},
                          [&](const char* text) { return special.id_of(text).has_value(); });
  const RE2 phi("(?i)(phi)-?3");
  std::string name = folder.title();
  if (like_phi) return RE2::PartialMatch(name, phi) ? name : name + " (Phi-3)";
  RE2::GlobalReplace(&name, phi, "\\1 3");
  return name;
}

}  // namespace

void write_tokenizer(const FolderReader& folder, const Config& config, std::uint64_t size,
                     const std::string& pre_tokenizer, Checkpoint& model) {
  constexpr auto kModelNames = std::to_array<const char*>({"gpt2", "llama", "bert"});
  Metadata& metadata = model.metadata;
  Vocabulary vocabulary;
  {  // The parsed files are large, and go before the tokens are copied.
    const TokenizerFiles files{folder};
    vocabulary = read_vocabulary(files, size);
    SpecialTokens special(files, config, vocabulary);
    metadata.entries.insert(metadata.entries.begin() + 1,
                            {"general.name", name_for(folder, vocabulary, special)});
    metadata.set(key_of("model"), kModelNames.at(static_cast<std::size_t>(vocabulary.kind)));
    metadata.set(key_of("pre"),
                 pre_tokenizer.empty() ? pre_tokenizer_of(files, vocabulary) : pre_tokenizer);
    special.write(metadata);
    write_chat_templates(files, metadata);
  }
  model.notes.append(vocabulary.notes);
  write_tokens(folder, std::move(vocabulary), metadata);
}

}  // namespace anyweights::llm
