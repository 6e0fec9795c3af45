#include "model/shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "model/account.h"

namespace anyweights {
namespace {

// From each tensor's name to the member that holds it.
using WeightMap = std::unordered_map<std::string, std::string>;

template <class T>
void append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

WeightMap read_weight_map(const Source& index, const std::string& folder, const Limits& limits) {
  const Json root(index, limits);
  const Json listed = root["weight_map"];
  if (!listed.is_object()) {
    const std::string_view message = root["error"].text().value_or("");
    throw unsupported(index.name,
                      message.empty() ? "is JSON with no \"weight_map\", so not an index of shards"
                                      : "is not a model but a server's error: " + quote(message),
                      "give the model's file, its folder or its *.index.json.");
  }
  const auto entries = listed.members();
  check_tensor_limit(index.name, entries.size(), limits);
  WeightMap weight_map;
  for (const auto& [key, value] : entries) {
    const std::string name(key);
    const std::string_view file = value.text().value_or("");
    if (file.empty()) throw damaged(index.name, "it gives no file for tensor " + quote(name));
    const std::string shard =
        file.starts_with('/') ? std::string(file)
                              : folder + std::string(file.substr(file.starts_with("./") ? 2 : 0));
    if (weight_map.try_emplace(name, shard).first->second != shard) {
      throw damaged(index.name, "it has duplicate entries for tensor " + quote(name));
    }
  }
  if (weight_map.empty()) throw damaged(index.name, "its \"weight_map\" is empty");
  return weight_map;
}

class Assembler {
 public:
  Assembler(const Directory& directory, std::string name, const OpenOptions& options,
            const WeightMap& weight_map)
      : directory_(directory), name_(std::move(name)), options_(options), weight_map_(weight_map) {}

  Checkpoint assemble(const std::set<std::string>& shards, const OpenShard& open_shard) {
    directory_.expect(std::vector(shards.begin(), shards.end()));
    std::vector<std::string> missing;
    for (const std::string& shard : shards) {
      if (!directory_.contains(shard)) missing.push_back(join_path(directory_.name(), shard));
    }
    if (!missing.empty()) report_missing(missing, shards);

    for (const std::string& shard : shards) {
      if (!directory_.contains(shard)) continue;
      try {
        add(shard, open_shard(directory_.open(shard)));
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::corrupt) throw;
        report_fault(whole_, options_, error);
      }
    }
    check_against_index();
    whole_.layout = counted(shards.size(), "shard");
    return std::move(whole_);
  }

 private:
  void report_missing(const std::vector<std::string>& missing,
                      const std::set<std::string>& shards) {
    const std::string message =
        fmt::format("{} is missing {} of its {}: {}.", printable(name_), missing.size(),
                    counted(shards.size(), "shard"), quote_some(missing));
    report_fault(whole_, options_,
                 {Error::Kind::corrupt, message, {.hint = hint_on_missing(shards)}});
  }

  Note hint_on_missing(const std::set<std::string>& shards) const {
    std::vector<std::string> others =
        directory_.has_listing() ? directory_.list() : std::vector<std::string>();
    std::erase_if(others, [&](const std::string& name) {
      return !ShardName::parse(name) || shards.contains(name) ||
             extension_of(name) != extension_of(*shards.begin());
    });
    if (others.empty())
      return {"shards_missing", "the download is incomplete; fetch what is missing."};
    return {"stale_index",
            "other shards lie there: " + quote_some(others) +
                ". If those are the model, the index is stale: remove it, and open the folder."};
  }

  void add(const std::string& member, Checkpoint shard) {
    opened_.insert(member);
    account_for_state(shard, options_.limits);
    append(whole_.unread, shard.unread);
    whole_.format = shard.format;
    whole_.files.push_back(join_path(directory_.name(), member));
    for (Tensor& tensor : shard.tensors) {
      const auto listed = weight_map_.find(tensor.name);
      if (listed != weight_map_.end() && listed->second != member) {
        ignored_.push_back(tensor.name);
      } else if (names_.insert(tensor.name).second) {
        whole_.tensors.push_back(std::move(tensor));
      } else {
        throw damaged(name_, "two of its shards hold a tensor " + quote(tensor.name),
                      "open the shards one at a time.");
      }
    }
    check_tensor_limit(name_, whole_.tensors.size(), options_.limits);
    whole_.metadata.declared |= shard.metadata.declared;
    for (Metadata::Entry& entry : shard.metadata.entries) {
      if (keys_.insert(entry.key).second) whole_.metadata.entries.push_back(std::move(entry));
    }
    append(whole_.extras, shard.extras);
    append(whole_.members, shard.members);
    whole_.notes.append(shard.notes);
    append(whole_.faults, shard.faults);
  }

  void check_against_index() {
    std::vector<std::string> lost;
    for (const auto& [name, member] : weight_map_) {
      if (opened_.contains(member) && !names_.contains(name)) lost.push_back(name);
    }
    std::ranges::sort(lost);
    if (!lost.empty()) {
      report_fault(whole_, options_,
                   damaged(name_,
                           fmt::format("it lists {} that the shards do not hold where it says: {}",
                                       counted(lost.size(), "tensor"), quote_some(lost)),
                           "the index and the shards may be of different versions of the model."));
    }

    std::vector<std::string> unlisted;
    const std::vector<std::size_t> ties = find_ties(whole_.tensors);
    for (std::size_t i = 0; i < ties.size() && !weight_map_.empty(); ++i) {
      const std::string& name = whole_.tensors[i].name;
      if (ties[i] == i && !weight_map_.contains(name)) unlisted.push_back(name);
    }
    if (!unlisted.empty()) {
      whole_.notes.add("tensors_not_in_index", "the shards also hold " + quote_some(unlisted) +
                                                   ", which the index does not list.");
    }
    if (!ignored_.empty()) {
      whole_.notes.add("tensors_in_several_shards", "more than one shard holds " +
                                                        quote_some(ignored_) +
                                                        "; the one that the index names is used.");
    }
  }

  const Directory& directory_;
  std::string name_;
  const OpenOptions& options_;
  const WeightMap& weight_map_;
  Checkpoint whole_;
  std::unordered_set<std::string> opened_;
  std::unordered_set<std::string> names_;
  std::unordered_set<std::string> keys_;
  std::vector<std::string> ignored_;
};

}  // namespace

Checkpoint read_index(const Directory& directory, const std::string& index,
                      const OpenOptions& options, const OpenShard& open_shard) {
  const Source source = directory.open(index);
  const WeightMap weight_map = read_weight_map(source, parent_of(index), options.limits);
  std::set<std::string> shards;
  for (const auto& entry : weight_map) shards.insert(entry.second);
  Checkpoint checkpoint =
      Assembler(directory, source.name, options, weight_map).assemble(shards, open_shard);
  checkpoint.files.insert(checkpoint.files.begin(), source.name);
  return checkpoint;
}

Checkpoint read_numbered_shards(const Directory& directory, const ShardName& any,
                                const OpenOptions& options, const OpenShard& open_shard) {
  std::set<std::string> shards;
  ShardName shard = any;
  for (shard.number = 1; shard.number <= shard.count; ++shard.number) shards.insert(shard.text());
  return Assembler(directory, directory.name(), options, {}).assemble(shards, open_shard);
}

std::set<std::string> shards_listed_by(const Source& index, const Limits& limits) {
  std::set<std::string> shards;
  for (const auto& entry : read_weight_map(index, {}, limits)) shards.insert(entry.second);
  return shards;
}

}  // namespace anyweights
