// Each rank has saved its state dict, whose DTensors say where their shares lie. The model is the
// state of rank 0, with each DTensor whole.

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/dcp/chunks.h"
#include "formats/python_objects/children.h"
#include "formats/ranks/ranks.h"
#include "formats/torch/dtensor.h"
#include "formats/torch/objects.h"
#include "io/checksum.h"

namespace anyweights::ranks {
namespace {

constexpr std::string_view kFsdp = "fsdp";

bool is_share(const Value& node) {
  return node.as<Value::Array>() != nullptr || torch::is_dtensor(node);
}

bool is_sharded_tensor(const Value& node) {
  const auto* record = node.as<Value::Record>();
  return record != nullptr && record->type().ends_with(".ShardedTensor");
}

// The tensors and DTensors of one file, each under the first path that leads to it.
std::map<std::string, const Value*> shares_under(const Value* root, Arena& arena) {
  python::Nodes unseen = python::find_holders(root, is_share);
  std::map<std::string, const Value*> shares;
  DistinctNames names;
  std::vector<std::pair<const Value*, std::string>> pending = {{root, ""}};
  for (std::size_t i = 0; i < pending.size(); ++i) {
    const auto [node, name] = std::move(pending[i]);
    if (unseen.erase(node) == 0) continue;
    if (is_sharded_tensor(*node)) {
      throw unsupported(arena.file(), "holds " + quote(name) + " as a ShardedTensor",
                        "give FSDP a device mesh, or save with torch.distributed.checkpoint.");
    }
    if (is_share(*node)) {
      shares[names.claim(name)] = node;
      continue;
    }
    for (const python::Child& child : python::children_of(*node)) {
      pending.emplace_back(child.value, child.key ? join_name(name, *child.key) : name);
      arena.charge(1 + (pending.back().second.size() / 64));
    }
  }
  return shares;
}

// A tensor that several ranks should hold alike. Reading every copy would take as long as the whole
// checkpoint, so their checksums are compared. Of those that have none, the last is sampled.
class Copies {
 public:
  explicit Copies(Tensor first) : first_(std::move(first)) {}

  void add(const Tensor& copy) {
    const auto own = stated_crc(*first_.data);
    const auto other = stated_crc(*copy.data);
    differ_ |= copy.dtype != first_.dtype || copy.shape != first_.shape;
    if (own && other) {
      differ_ |= own != other;
    } else if (first_.data->absence() == nullptr && copy.data->absence() == nullptr) {
      unchecked_ = copy.data;
    }
  }

  bool differ() const {
    constexpr std::uint64_t kSample = 4096;
    return differ_ || (unchecked_ && read_string(*first_.data, 0, kSample) !=
                                         read_string(*unchecked_, 0, kSample));
  }

 private:
  Tensor first_;
  BytesPtr unchecked_;
  bool differ_ = false;
};

// What lies at one place of a mesh.
struct Held {
  torch::DTensor share;
  std::string file;
  Copies copies;  // From other meshes of the same shape.
};

// What the ranks hold of one tensor.
class Gathered {
 public:
  void add(const Value& node, std::uint64_t rank, const std::string& file) {
    ++holders_;
    if (const auto* array = node.as<Value::Array>()) {
      if (plain_) return plain_->add(*array->tensor);
      plain_.emplace(*array->tensor);
      return;
    }
    try {
      take(torch::dtensor_in(node, file), rank, file);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      obstacle_ = error;
    }
  }

  std::uint64_t least_ranks() const { return least_ranks_; }

  // For one that is no DTensor.
  bool differs_between_ranks() const { return plain_ && plain_->differ(); }

  Tensor whole(std::uint64_t ranks, const std::string& folder) const {
    if (obstacle_) return torch::absent_tensor(DType::UNKNOWN, {}, *obstacle_);
    if (holders_ != ranks || shares_.empty() || plain_) {
      throw unsupported(folder, "has ranks that hold different tensors",
                        "save it with torch.distributed.checkpoint.");
    }
    const torch::DTensor& first = shares_.begin()->second.share;
    Shape mesh(shares_.begin()->first.size());
    for (const auto& entry : shares_) {
      std::ranges::transform(mesh, entry.first, mesh.begin(), [&](auto size, auto place) {
        return std::max(size, std::min(place, ranks) + 1);
      });
    }
    std::vector<Tile> tiles;
    std::set<Shape> covered;
    for (const auto& [place, held] : shares_) {
      Shape along_cuts(first.cuts.size());
      std::ranges::transform(first.cuts, along_cuts.begin(),
                             [&at = place](const auto& cut) { return at[cut.mesh_axis]; });
      if (!covered.insert(along_cuts).second) continue;
      std::ranges::move(torch::tiles_of(held.share, mesh, held.file), std::back_inserter(tiles));
    }
    // A mesh may cover only some ranks, while another holds other experts under the same name.
    if (std::ranges::any_of(shares_, [](const auto& at) { return at.second.copies.differ(); })) {
      return torch::absent_tensor(
          first.local.dtype, first.shape,
          unsupported(folder, "has other values for it in each of several meshes",
                      "save it with torch.distributed.checkpoint."));
    }
    return {{},
            first.local.dtype,
            first.shape,
            dcp::put_together(std::move(tiles), first.local.dtype, first.shape, folder)};
  }

  // Equal for tensors that are tied. Null if there is nothing to tell by.
  std::pair<const Bytes*, Shape> identity() const {
    if (shares_.empty()) return {};
    const torch::DTensor& first = shares_.begin()->second.share;
    return {first.local.data->size() > 0 ? first.local.data.get() : nullptr, first.shape};
  }

 private:
  void take(const torch::DTensor& share, std::uint64_t rank, const std::string& file) {
    least_ranks_ = std::max(least_ranks_, share.least_ranks);
    if (share.rank.value_or(rank) != rank) {
      throw damaged(file, fmt::format("rank {} saved it", share.rank.value_or(rank)),
                    "it may have been renamed, or copied in the place of another.");
    }
    if (!share.place) return;
    const Shape place = *share.place;
    if (!shares_.empty()) {
      const auto& [first_place, held] = *shares_.begin();
      if (share.shape != held.share.shape || share.local.dtype != held.share.local.dtype ||
          share.cuts != held.share.cuts || place.size() != first_place.size()) {
        throw damaged(file, "its shape, dtype or placements are not those of the other ranks",
                      "the files may be of different checkpoints.");
      }
    }
    const auto [at, is_new] = shares_.try_emplace(place, Held{share, file, Copies(share.local)});
    if (!is_new) at->second.copies.add(share.local);
  }

  std::map<Shape, Held> shares_;
  std::optional<Copies> plain_;
  std::optional<Error> obstacle_;
  std::uint64_t holders_ = 0;
  std::uint64_t least_ranks_ = 0;
};

struct RankSet {
  RankFiles files;
  std::uint64_t count = 0;  // As their names state it, or else 0.
};

class FsdpReader {
 public:
  FsdpReader(const Directory& directory, RankSet set, const OpenOptions& options)
      : directory_(directory), set_(std::move(set)), options_(options) {}

  bool has_met_dtensor() const { return ranks_ > 0; }

  // Nothing if the first file has no DTensor.
  std::optional<Checkpoint> read() {
    if (set_.count > 0) require_every_rank(directory_, set_.files, set_.count);
    const Source first = directory_.open(set_.files.begin()->second);
    Checkpoint model = torch::read_objects(first.name, options_, [&](torch::Rebuilder& with) {
      Value* root = read_saved(first, with, sources_);
      join(root, with.arena());
      return root;
    });
    if (!has_met_dtensor()) return std::nullopt;
    if (!has_other_wrappers_) model.notes.drop("subclass_in_parts");
    if (!differing_.empty()) {
      model.notes.add_loss("ranks_differ",
                           "the ranks have other values for " + quote_some(differing_) +
                               ", which are not sharded. Those of rank 0 are read.");
    }
    model.format = kFsdp;
    model.layout = counted(ranks_, "rank");
    model.metadata.set("format", "pt");
    model.files = std::move(sources_.files);
    model.members = std::move(sources_.members);
    return model;
  }

 private:
  void gather(std::uint64_t rank, const std::string& file,
              const std::map<std::string, const Value*>& shares) {
    for (const auto& [name, node] : shares) {
      reading_tensor(name,
                     [&, &key = name, &share = *node] { gathered_[key].add(share, rank, file); });
    }
  }

  void join(const Value* root, Arena& arena) {
    const auto own = shares_under(root, arena);
    const auto is_distributed = [](const auto& entry) { return torch::is_dtensor(*entry.second); };
    if (std::ranges::none_of(own, is_distributed)) return;
    ranks_ = set_.files.rbegin()->first + 1;
    gather(set_.files.begin()->first, arena.file(), own);
    for (const auto& entry : gathered_) ranks_ = std::max(ranks_, entry.second.least_ranks());
    require_every_rank(directory_, set_.files, ranks_);
    visit_files(directory_, {std::next(set_.files.begin()), set_.files.end()}, options_, sources_,
                [&](std::uint64_t rank, const std::string& file, const Value* other, Arena& its) {
                  gather(rank, file, shares_under(other, its));
                  if (gathered_.size() == own.size()) return;
                  throw unsupported(file, "holds tensors that rank 0 lacks, as in a pipeline",
                                    "save it with torch.distributed.checkpoint.");
                });

    std::map<const Value*, Tensor> wholes;
    std::map<std::pair<const Bytes*, Shape>, Tensor> tied;
    for (const auto& entry : own) {
      const Gathered& shares = gathered_.at(entry.first);
      if (!is_distributed(entry)) {
        if (shares.differs_between_ranks()) differing_.push_back(entry.first);
        continue;
      }
      Tensor& whole = wholes[entry.second];
      reading_tensor(entry.first, [&] { whole = shares.whole(ranks_, directory_.name()); });
      if (shares.identity().first != nullptr)
        whole = tied.try_emplace(shares.identity(), whole).first->second;
    }
    for (Value& node : arena.nodes()) {
      if (const auto whole = wholes.find(&node); whole != wholes.end()) {
        node.content = torch::array_of(whole->second);
      } else if (const auto* record = node.as<Value::Record>()) {
        has_other_wrappers_ |= item(record->arguments, 0) == record->callable;
      }
    }
  }

  const Directory& directory_;
  RankSet set_;
  const OpenOptions& options_;
  Checkpoint sources_;
  std::map<std::string, Gathered> gathered_;
  std::vector<std::string> differing_;
  std::uint64_t ranks_ = 0;
  bool has_other_wrappers_ = false;
};

std::optional<Checkpoint> read_rank_files(const Directory& directory,
                                          std::span<const std::string> members,
                                          const OpenOptions& options) {
  static const RE2 pattern(R"((.*rank[-_]?)(\d{1,6})([^\d/]*\.(?:pt|pth|bin)))");
  static const RE2 world(R"(world_size_(\d{1,6})[^/]*$)");
  std::map<std::string, RankSet> sets;
  for (const std::string& member : members) {
    std::string before;
    std::string after;
    std::uint64_t rank = 0;
    if (!RE2::FullMatch(member, pattern, &before, &rank, &after)) continue;
    RankSet& set = sets[fmt::format("{}*{}", before, after)];
    set.files[rank] = member;
    RE2::PartialMatch(before, world, &set.count);
  }
  // Beside the model lie the optimizer and the rest of the state, in the same way.
  if (sets.size() > 1) {
    std::erase_if(sets, [](const auto& set) { return !base_name(set.first).starts_with("model"); });
  }
  if (sets.size() != 1) return std::nullopt;
  const RankSet& set = sets.begin()->second;
  FsdpReader reader(directory, set, options);
  std::optional<Checkpoint> model;
  try {
    model = reader.read();
  } catch (const Error& error) {
    // Other files have such names too, as in "lora_rank8.bin".
    if (set.count > 0 || reader.has_met_dtensor() || error.kind() == Error::Kind::io) throw;
  }
  if (model || set.count < 2) return model;
  throw unsupported(directory.name(),
                    "has a file for each rank, but no DTensor that says what part of the model "
                    "each holds",
                    "if each holds all of it, give the path of " + quote(set.files.at(0)) + ".");
}

}  // namespace

Format fsdp_format() {
  return {.info = {kFsdp, "FSDP: a folder with a file of DTensors from each rank", {".pt"}},
          .shards = {.read_among = read_rank_files, .config_folder = "huggingface"}};
}

}  // namespace anyweights::ranks
