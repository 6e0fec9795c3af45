#include "llm/tokenizers/older_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "codecs/base64.h"
#include "codecs/protobuf.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::llm {
namespace {

// In sentencepiece_model.proto.
namespace field {
constexpr std::uint32_t kPieces = 1, kTrainer = 2, kNormalizer = 3;  // Of the model.
constexpr std::uint32_t kText = 1, kScore = 2, kType = 3;            // Of a piece.
constexpr std::uint32_t kAlgorithm = 3;                              // Of the trainer.
constexpr std::uint32_t kCharacterMap = 2, kDummyPrefix = 3,
                        kRemovesSpaces = 4;  // Of the normalizer.
}  // namespace field

constexpr std::uint64_t kUnigramAlgorithm = 1, kBytePairAlgorithm = 2;
constexpr const char* kOfT5 = "spiece.model";
constexpr const char* kOfXlmRoberta = "sentencepiece.bpe.model";

// fairseq put tokens of its own in the place of SentencePiece's first three.
void renumber_as_xlm_roberta(std::vector<Token>& pieces) {
  pieces.erase(pieces.begin(), pieces.begin() + std::min<std::ptrdiff_t>(3, std::ssize(pieces)));
  pieces.insert(pieces.begin(), {{"<s>", TokenType::control, 0},
                                 {"<pad>", TokenType::control, 0},
                                 {"</s>", TokenType::control, 0},
                                 {"<unk>", TokenType::unknown, 0}});
  pieces.push_back({"<mask>", TokenType::control, 0});
}

// T5's sentinel tokens follow its pieces, the highest number first.
void add_sentinel_tokens(const TokenizerFiles& files, std::uint64_t size,
                         std::vector<Token>& pieces) {
  const std::uint64_t count = files.config["extra_ids"].count().value_or(100);
  if (count > size || std::ranges::count(pieces, "<extra_id_0>", &Token::text) > 0) return;
  for (std::uint64_t i = count; i-- > 0;)
    pieces.push_back({fmt::format("<extra_id_{}>", i), TokenType::control, 0});
}

// GPT-2's alphabet, in which each byte is a visible character.
std::string visible_bytes(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    char32_t letter = byte;
    if (byte <= 0x20) letter = 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) letter = 0x121 + (byte - 0x7f);
    if (byte == 0xad) letter = 0x143;
    append_utf8(text, letter);
  }
  return text;
}

}  // namespace

std::vector<Token> pieces_of(const FolderReader& folder, const std::string& member) {
  const protobuf::Message model(folder.open(member), folder.limits());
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

bool read_sentence_piece(const TokenizerFiles& files, Vocabulary& vocabulary) {
  const FolderReader& folder = files.folder;
  constexpr auto kNames = std::to_array({"tokenizer.model", kOfT5, kOfXlmRoberta});
  const auto* found =
      std::ranges::find_if(kNames, [&](const char* name) { return folder.contains(name); });
  if (found == kNames.end()) return false;
  const std::string member = *found;
  std::vector<Token> pieces = pieces_of(folder, member);
  if (member == kOfXlmRoberta) renumber_as_xlm_roberta(pieces);
  if (member == kOfT5) add_sentinel_tokens(files, vocabulary.tokens.size(), pieces);
  const protobuf::Message model(folder.open(member), folder.limits());
  for (std::size_t id = 0; id < pieces.size(); ++id)
    vocabulary.put(model.file(), id, std::move(pieces[id]));
  vocabulary.usually_begins = member != kOfT5;
  vocabulary.usually_ends = member == kOfT5 || member == kOfXlmRoberta;

  const auto number = [](const protobuf::Message& message, std::uint32_t name) {
    return message.find(name) ? message.integer(name) : 1;
  };
  const std::uint64_t algorithm = number(model.child(field::kTrainer), field::kAlgorithm);
  if (algorithm != kUnigramAlgorithm && algorithm != kBytePairAlgorithm)
    throw unsupported(model.file(), "is a SentencePiece model that is neither BPE nor Unigram");
  const protobuf::Message normalizer = model.child(field::kNormalizer);
  vocabulary.kind =
      algorithm == kUnigramAlgorithm ? Vocabulary::Kind::unigram : Vocabulary::Kind::sentence_piece;
  vocabulary.adds_space_prefix = files.config["add_prefix_space"].flag().value_or(
      number(normalizer, field::kDummyPrefix) != 0);
  vocabulary.character_map = normalizer.text(field::kCharacterMap);
  vocabulary.removes_extra_spaces = number(normalizer, field::kRemovesSpaces) != 0;
  return true;
}

// tiktoken joins the pair whose result has the lowest id, so that is the order of merges.
bool read_tiktoken(const FolderReader& folder, Vocabulary& vocabulary) {
  const std::string member = "tiktoken.model";
  if (!folder.contains(member)) return false;
  for (const std::string_view line : folder.lines(member)) {
    if (line.empty()) continue;
    const std::size_t space = line.find(' ');
    const auto bytes = from_base64(line.substr(0, space));
    if (!bytes || bytes->empty() || space == std::string_view::npos)
      throw damaged(folder.path_of(member), quote(line) + " is not a token in base64 and its id");
    vocabulary.put(folder.path_of(member), parse_whole<std::uint64_t>(line.substr(space + 1)),
                   {visible_bytes(*bytes), TokenType::normal});
  }
  std::unordered_set<std::string_view> known;
  for (const Token& token : vocabulary.tokens) known.insert(token.text);
  for (const Token& token : vocabulary.tokens) {
    for_each_cut(token.text, known, [&](std::string_view left, std::string_view right) {
      vocabulary.merges.push_back(fmt::format("{} {}", left, right));
    });
  }
  return true;
}

}  // namespace anyweights::llm
