#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "anyweights/convert.h"
#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "model/account.h"
#include "model/parts.h"
#include "schemes/search.h"
#include "transform/reshape.h"

namespace anyweights {
namespace {

using Globs = std::vector<std::string>;

bool matches_any(const Globs& globs, const std::string& name) {
  return std::ranges::any_of(globs,
                             [&](const std::string& glob) { return matches_glob(glob, name); });
}

bool matches_a_tensor(const std::string& glob, std::span<const Checkpoint> checkpoints) {
  const auto matching = [&](const Tensor& tensor) { return matches_glob(glob, tensor.name); };
  return std::ranges::any_of(checkpoints, [&](const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors, matching);
  });
}

std::string top_keys_hint(const Checkpoint& checkpoint) {
  std::set<std::string> keys;
  for (const Tensor& tensor : checkpoint.tensors) {
    keys.insert(tensor.name.substr(0, tensor.name.find('.')));
  }
  if (keys.empty()) return "it has no tensors.";
  return "its names start with " + quote_some(std::vector(keys.begin(), keys.end()), 8) + ".";
}

// Calls `visit(start, end)` for each stretch of `text` between `separators`.
template <class Visit>
void for_each_part(std::string_view text, std::string_view separators, const Visit& visit) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) visit(start, end);
    start = end + 1;
  }
}

std::string root_hint(const Checkpoint& checkpoint, const std::string& root) {
  Nearest nearest(root);
  for (const Tensor& tensor : checkpoint.tensors) {
    const std::string_view name = tensor.name;
    for_each_part(name, "./", [&](std::size_t /*start*/, std::size_t end) {
      if (end < name.size()) nearest.consider(name.substr(0, end));
    });
  }
  return nearest.hint(top_keys_hint(checkpoint));
}

// `glob`, with the nearest part of a name in the place of each word that no name has.
std::string with_typos_fixed(const std::string& glob, const Checkpoint& checkpoint) {
  std::set<std::string_view> parts;
  for (const Tensor& tensor : checkpoint.tensors) {
    for_each_part(tensor.name, "./", [&](std::size_t start, std::size_t end) {
      parts.insert(std::string_view(tensor.name).substr(start, end - start));
    });
  }
  std::string result;
  std::size_t copied = 0;
  for_each_part(glob, "./*?[]", [&](std::size_t start, std::size_t end) {
    const std::string word = glob.substr(start, end - start);
    Nearest nearest(word);
    for (const std::string_view part : parts) {
      if (part.find(word) != part.npos) return;
      nearest.consider(part);
    }
    result += glob.substr(copied, start - copied) + nearest.best().value_or(word);
    copied = end;
  });
  return result + glob.substr(copied);
}

std::string glob_hint(const Checkpoint& checkpoint, const std::string& glob,
                      std::string_view advice) {
  Nearest nearest(glob);
  if (glob.find_first_of("*?[") == glob.npos) {
    for (const Tensor& tensor : checkpoint.tensors) nearest.consider(tensor.name);
  } else if (const std::string other = with_typos_fixed(glob, checkpoint);
             matches_a_tensor(other, {&checkpoint, 1})) {
    nearest.consider(other);
  }
  return nearest.hint(advice);
}

// Drops the tensors and extras whose names `keep` refuses. It may change the names that it keeps.
template <class Keep>
void filter(Checkpoint& checkpoint, const Keep& keep) {
  std::vector<Tensor> tensors;
  for (Tensor& tensor : checkpoint.tensors) {
    if (keep(tensor.name)) tensors.push_back(std::move(tensor));
  }
  std::vector<std::string> extras;
  for (std::string& extra : checkpoint.extras) {
    if (keep(extra)) extras.push_back(std::move(extra));
  }
  checkpoint.tensors = std::move(tensors);
  checkpoint.extras = std::move(extras);
  std::vector<UnreadBytes> unread;
  for (UnreadBytes& run : checkpoint.unread) {
    if (run.kind != UnreadBytes::Kind::beside && keep(run.name)) unread.push_back(std::move(run));
  }
  checkpoint.unread = std::move(unread);
}

// Whether there was anything under `root`. If not, nothing changes.
bool take_root(Checkpoint& checkpoint, const std::string& root) {
  std::string prefix = root.ends_with('.') || root.ends_with('/') ? root : root + ".";
  const auto under_root = [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); };
  // The names of HDF5 and TensorFlow nest with slashes.
  if (prefix != root && std::ranges::none_of(checkpoint.tensors, under_root)) prefix.back() = '/';
  if (std::ranges::none_of(checkpoint.tensors, under_root)) return false;
  narrow_to_part(checkpoint, prefix);
  filter(checkpoint, [&](std::string& name) {
    if (!name.starts_with(prefix)) return false;
    name.erase(0, prefix.size());
    return true;
  });
  return true;
}

// RE2 writes a group as \1, and many people as $1.
std::string rewrite_of(std::string text) {
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    if (text[i] == '$' && text[i + 1] >= '0' && text[i + 1] <= '9') text[i] = '\\';
  }
  return text;
}

void apply_renames(Checkpoint& checkpoint, const std::vector<Rename>& rules) {
  std::vector<std::string> before;
  before.reserve(checkpoint.tensors.size());
  for (const Tensor& tensor : checkpoint.tensors) before.push_back(tensor.name);

  for (const Rename& rule : rules) {
    const RE2 pattern(rule.pattern, RE2::Quiet);
    const std::string rewrite = rewrite_of(rule.text);
    std::string problem = pattern.error();
    if (!pattern.ok() || !pattern.CheckRewriteString(rewrite, &problem)) {
      throw misuse(fmt::format("cannot rename with {}: {}", quote(rule.pattern + "=" + rule.text),
                               printable(problem)),
                   R"(a rule looks like '^module\.=' or 'layer(\d+)=blocks.\1'.)");
    }
    bool used = false;
    for (Tensor& tensor : checkpoint.tensors) {
      used |= RE2::GlobalReplace(&tensor.name, pattern, rewrite) > 0;
    }
    if (!used)
      checkpoint.notes.add("rename_unused",
                           "no name matches the pattern " + quote(rule.pattern) + ".");
  }

  std::unordered_map<std::string_view, std::size_t> owners;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const auto [owner, fresh] = owners.try_emplace(checkpoint.tensors[i].name, i);
    if (fresh) continue;
    throw misuse(fmt::format("{} and {} would both be renamed to {}", quote(before[owner->second]),
                             quote(before[i]), quote(owner->first)),
                 "make the rule narrower, or leave one out with " + option("exclude") + ".");
  }
}

// A root or a glob must match in one of the checkpoints. If not, the error names the first.
void select_in(std::span<Checkpoint> checkpoints, const Selection& selection) {
  const auto& [root, select, exclude, rename] = selection;
  if (root.empty() && select.empty() && exclude.empty() && rename.empty()) return;
  Checkpoint& first = checkpoints.front();
  for (Checkpoint& checkpoint : checkpoints) checkpoint.schemes = schemes::record_of(checkpoint);

  bool rooted = root.empty();
  for (Checkpoint& checkpoint : checkpoints) rooted |= !root.empty() && take_root(checkpoint, root);
  if (!rooted) {
    throw misuse(printable(first.path) + " has no tensors under " + quote(root),
                 root_hint(first, root));
  }
  for (const std::string& glob : select) {
    if (matches_a_tensor(glob, checkpoints)) continue;
    throw misuse(
        fmt::format("no tensor of {} matches {}", printable(first.path), quote(glob)),
        glob_hint(first, glob,
                  "a glob must match a whole name, as in 'encoder.*'; " + top_keys_hint(first)));
  }
  for (const std::string& glob : exclude) {
    if (matches_a_tensor(glob, checkpoints)) continue;
    const std::string hint = glob_hint(first, glob, {});
    first.notes.add("exclusion_unused", "nothing matches the exclusion " + quote(glob) +
                                            (hint.empty() ? "." : "; " + hint));
  }

  for (Checkpoint& checkpoint : checkpoints) {
    filter(checkpoint, [&](const std::string& name) {
      return (selection.select.empty() || matches_any(selection.select, name)) &&
             !matches_any(selection.exclude, name);
    });
    if (!rename.empty()) apply_renames(checkpoint, rename);
    checkpoint.state = nullptr;  // It describes the file as it was saved.
    checkpoint.weights_root.reset();
    checkpoint.passed_over.clear();
    note_unread(checkpoint);
  }
}

}  // namespace

Rename Rename::parse(std::string_view rule) {
  for (std::size_t i = 0; i < rule.size(); ++i) {
    if (rule[i] == '=') return {std::string(rule.substr(0, i)), std::string(rule.substr(i + 1))};
    if (rule[i] == '\\') ++i;
  }
  throw misuse("the rename rule " + quote(rule) + " has no '='", "write it as 'REGEX=TEXT'.");
}

Checkpoint select(Checkpoint checkpoint, const Selection& selection) {
  select_in({&checkpoint, 1}, selection);
  return checkpoint;
}

std::pair<Checkpoint, Checkpoint> select_both(Checkpoint a, Checkpoint b,
                                              const Selection& selection) {
  auto [first, second] =
      schemes::decode_both(with_true_shapes(std::move(a)), with_true_shapes(std::move(b)));
  std::array both = {std::move(first), std::move(second)};
  select_in(both, selection);
  return {std::move(both[0]), std::move(both[1])};
}

}  // namespace anyweights
