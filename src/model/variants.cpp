#include "model/variants.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "anyweights/text.h"
#include "core/errors.h"
#include "formats/common/shards.h"
#include "model/detect.h"

namespace anyweights {
namespace {

// The variant follows a dot: model.fp16.safetensors, model.safetensors.index.fp16.json.
std::string without_variant(std::string name, const std::string& variant) {
  const std::size_t at = variant.empty() ? std::string::npos : name.find("." + variant + ".");
  return at == std::string::npos ? name : name.erase(at, 1 + variant.size());
}

template <class Predicate>
std::vector<std::string> members_where(std::span<const std::string> members,
                                       const Predicate& wanted) {
  std::vector<std::string> found;
  std::ranges::copy_if(members, std::back_inserter(found), wanted);
  return found;
}

}  // namespace

std::vector<std::string> members_of_variant(std::span<const std::string> members,
                                            const std::string& variant) {
  const RE2 word("(?i)[._-]" + RE2::QuoteMeta(variant) + "[.-]", RE2::Quiet);
  return members_where(members, [&](const std::string& member) {
    const std::string name = base_name(member);
    return word.ok() && RE2::PartialMatch(name, word) &&
           (has_model_extension(name) || without_variant(name, variant).ends_with(kIndexSuffix));
  });
}

std::vector<std::string> variants_among(std::span<const std::string> members) {
  std::set<std::string> variants;
  for (const std::string& member : members) {
    const std::string name = base_name(member);
    if (ShardName::parse(name)) continue;
    for (std::size_t dot = name.find('.'); dot != std::string::npos;) {
      const std::size_t next = name.find('.', dot + 1);
      const std::string word = name.substr(dot + 1, next - dot - 1);
      if (next != std::string::npos &&
          std::ranges::count(kUsualNames, without_variant(name, word)) > 0) {
        variants.insert(word);
      }
      dot = next;
    }
  }
  variants.erase("");
  return {variants.begin(), variants.end()};
}

std::optional<std::string> usual_member(std::span<const std::string> members,
                                        const std::string& variant) {
  const auto plain = [&](const std::string& name) {
    return without_variant(base_name(name), variant);
  };
  for (const std::string_view usual : kUsualNames) {
    const auto found =
        members_where(members, [&](const auto& name) { return plain(name) == usual; });
    if (found.size() > 1) return std::nullopt;
    if (found.size() == 1) return found.front();
  }
  const auto indexes =
      members_where(members, [&](const auto& name) { return plain(name).ends_with(kIndexSuffix); });
  return indexes.size() == 1 ? std::optional(indexes.front()) : std::nullopt;
}

Error no_such_variant(const std::string& path, const std::string& variant,
                      std::span<const std::string> members) {
  const std::vector<std::string> variants = variants_among(members);
  return misuse(
      printable(path) + " has no weights of the variant " + quote(variant),
      {kNoSuchVariant, variants.empty() ? "leave out " + option("variant") +
                                              ", which chooses among the files of a folder."
                                        : "it has " + quote_some(variants, 8) + "."});
}

}  // namespace anyweights
