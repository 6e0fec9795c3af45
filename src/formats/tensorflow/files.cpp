#include "formats/tensorflow/files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "codecs/protobuf.h"
#include "codecs/sorted_table.h"

namespace anyweights::tensorflow {
namespace {

using namespace std::string_view_literals;
using Names = std::vector<std::string>;

constexpr std::string_view kIndexEnding = ".index";
constexpr std::string_view kDataEnding = ".data";
constexpr std::string_view kMetaEnding = ".meta";
constexpr std::string_view kLatestKey = "model_checkpoint_path:";
constexpr auto kSavedModels = std::array{"saved_model.pb", "saved_model.pbtxt", "saved_model.cpb"};

// `members` is sorted.
std::optional<std::string> table_for(const Names& members, const std::string& prefix) {
  for (const std::string& name : {prefix + std::string(kIndexEnding), prefix}) {
    if (std::ranges::binary_search(members, name)) return name;
  }
  const auto shard = std::ranges::lower_bound(members, prefix + "-00000-of-");
  const auto numbered = shard == members.end() ? std::nullopt : NumberedName::parse(*shard);
  return numbered && numbered->stem == prefix ? std::optional(*shard) : std::nullopt;
}

// The path is often absolute and stale, so only its last part counts. Bytes past ASCII are in
// octal.
std::string latest_prefix(const Bytes& state) {
  constexpr std::uint64_t kLongestLine = 20'000;
  const std::string text = read_string(state, 0, kLongestLine);
  std::string name;
  for (std::size_t at = text.find('"') + 1; at < text.size() && text[at] != '"'; ++at) {
    char letter = text[at];
    if (letter == '\\' && at + 3 < text.size()) {
      unsigned code = 0;
      const bool octal =
          std::from_chars(&text[at + 1], &text[at + 4], code, 8).ptr == &text[at + 4];
      at += octal ? 3 : 1;
      letter = octal ? static_cast<char>(code) : text[at];
    }
    name += letter;
    if (letter == '/' || letter == '\\') name.clear();
  }
  return name;
}

// The prefix of the checkpoint that the name of a data file or a MetaGraph points to.
std::optional<std::string> prefix_in(const std::string& name) {
  if (name.ends_with(kMetaEnding)) return without_end(name, kMetaEnding);
  const auto numbered = NumberedName::parse(name);
  if (numbered && numbered->stem.ends_with(kDataEnding))
    return without_end(numbered->stem, kDataEnding);
  return std::nullopt;
}

bool is_companion(std::string_view name) { return std::ranges::count(kCompanions, name) > 0; }

// Whether the member is of no use but through another.
bool is_part(const Names& members, const std::string& member) {
  if (const auto prefix = prefix_in(member)) return table_for(members, *prefix).has_value();
  auto numbered = NumberedName::parse(member);
  if (!numbered || std::exchange(numbered->number, 0) == 0) return false;
  return std::ranges::binary_search(members, numbered->text());
}

// A table starts with an empty key, whose value is a message. Returns the start of that message.
std::string_view first_value(std::string_view block) {
  if (!block.starts_with("\0\0"sv)) return {};
  block.remove_prefix(2);
  return protobuf::take_varint(block) ? block : std::string_view();
}

}  // namespace

std::optional<NumberedName> NumberedName::parse(std::string_view name) {
  constexpr std::size_t kTail = "-00000-of-00000"sv.size();
  if (name.size() <= kTail) return std::nullopt;
  const char* end = name.data() + name.size();
  NumberedName parsed{std::string(name.substr(0, name.size() - kTail))};
  std::from_chars(end - kTail + 1, end, parsed.number);
  std::from_chars(end - 5, end, parsed.count);
  if (parsed.number >= parsed.count || parsed.text() != name) return std::nullopt;
  return parsed;
}

std::string NumberedName::text() const {
  return fmt::format("{}-{:05}-of-{:05}", stem, number, count);
}

std::string data_file_name(std::string_view index, std::uint64_t shard, std::uint64_t shards) {
  return NumberedName{without_end(index, kIndexEnding).append(kDataEnding), shard, shards}.text();
}

std::string meta_file_name(std::string_view table) {
  const auto numbered = NumberedName::parse(table);
  return (numbered ? numbered->stem : without_end(table, kIndexEnding)) + std::string(kMetaEnding);
}

ModelFile neighbour_of(const ModelFile& file, const std::string& path) {
  ModelFile other = ModelFile::alone(file.neighbour(path));
  other.directory = file.directory;
  other.member = parent_of(file.member) + path;
  return other;
}

bool is_table(const ModelFile& file) {
  // V1 starts with three nested fields 1, which tells it even if it has lost its end.
  std::string_view nested = first_value(file.head);
  int depth = 0;
  while (protobuf::take_varint(nested) == '\n' && protobuf::take_varint(nested)) ++depth;
  if (depth >= 3) return true;

  // Snappy puts a few bytes before the empty key. The end of a file may be slow to reach.
  constexpr std::size_t kLongestPreamble = 10;
  for (std::size_t skipped = 0; skipped <= std::min(kLongestPreamble, file.head.size());
       ++skipped) {
    const std::string_view value = first_value(std::string_view(file.head).substr(skipped));
    if (value.starts_with('\b') || value.starts_with('\n')) {
      return looks_like_sorted_table(*file.bytes);
    }
  }
  return false;
}

bool is_state_file(const ModelFile& file) {
  constexpr std::size_t kByteOrderMark = 3;
  return file.head.find(kLatestKey) <= kByteOrderMark;
}

bool is_data_file(const ModelFile& file) {
  return !file.member.ends_with(kMetaEnding) && prefix_in(file.member);
}

std::optional<std::string> table_beside(const ModelFile& file) {
  const auto prefix =
      is_state_file(file) ? latest_prefix(*file.bytes) : prefix_in(base_name(file.member));
  if (!prefix || file.directory == nullptr) return std::nullopt;
  // Other programs have files named *.meta too, and may have thousands.
  if (file.member.ends_with(kMetaEnding) && !file.head.starts_with('\n')) return std::nullopt;
  const auto table = table_in(*file.directory, parent_of(file.member) + *prefix);
  if (!table) return std::nullopt;
  if (!table->ends_with(kIndexEnding) && !is_table(ModelFile::in(*file.directory, *table))) {
    return std::nullopt;
  }
  return base_name(*table);
}

std::optional<std::string> saved_model_beside(const ModelFile& file) {
  const std::string name = base_name(file.member);
  if (!is_companion(name) && std::ranges::count(kSavedModels, name) == 0) return std::nullopt;
  for (const char* model : kSavedModels) {
    if (file.has_neighbour(model)) return model;
  }
  return std::nullopt;
}

// A web server has no listing to search.
std::optional<std::string> table_in(const Directory& directory, const std::string& prefix) {
  if (directory.has_listing()) return table_for(directory.list(), prefix);
  const std::string index = prefix + std::string(kIndexEnding);
  return directory.contains(index) ? std::optional(index) : std::nullopt;
}

Names without_parts(const Directory& directory, Names members) {
  const Names all = members;
  std::erase_if(members, [&](const std::string& member) { return is_part(all, member); });
  for (const std::string& member : all) {
    const std::string folder = parent_of(member);
    if (std::ranges::count(kSavedModels, base_name(member)) > 0) {
      std::erase_if(members, [&](const std::string& other) {
        const std::string_view within =
            std::string_view(other).substr(std::min(folder.size(), other.size()));
        return other.starts_with(folder) && (is_companion(within) || within.starts_with("assets") ||
                                             within.starts_with("variables/"));
      });
    } else if (base_name(member) == "checkpoint") {
      const ModelFile state = ModelFile::in(directory, member);
      if (!is_state_file(state)) continue;
      const bool is_valid = table_beside(state).has_value();
      std::erase_if(members, [&](const std::string& other) {
        if (!is_valid) return other == member;
        return parent_of(other) == folder &&
               (other.ends_with(kMetaEnding) || is_table(ModelFile::in(directory, other)));
      });
    }
  }
  return members;
}

}  // namespace anyweights::tensorflow
