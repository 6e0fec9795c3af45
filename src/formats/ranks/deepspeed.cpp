// The optimizer of each rank keeps its share of the trained weights, flat and in F32. A second kind
// of file has the names and shapes, and all that is not trained. docs/training.md has the layout.

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/ranks/ranks.h"
#include "views/joined.h"

namespace anyweights::ranks {
namespace {

constexpr std::string_view kDeepSpeed = "deepspeed";
constexpr std::string_view kUniversalHint =
    "DeepSpeed's ds_to_universal.py joins such checkpoints.";

struct ZeroFiles {
  RankFiles optimizers;
  RankFiles models;  // Below stage 3 there is one.
  std::vector<std::string> others;
};

ZeroFiles zero_files_among(std::span<const std::string> names, const std::string& folder) {
  static const RE2 pattern(
      R"((?:bf16_)?(?:zero_pp_rank_(\d{1,6})_?)?mp_rank_0+_(optim|model)_states\.pt)");
  ZeroFiles files;
  for (const std::string& name : names) {
    if (!name.ends_with("_states.pt") || name.starts_with('.')) continue;
    std::string rank;
    std::string kind;
    const bool is_known = RE2::FullMatch(name, pattern, &rank, &kind);
    RankFiles& own = kind == "optim" ? files.optimizers : files.models;
    if (!is_known || !own.try_emplace(std::stoull("0" + rank), folder + name).second)
      files.others.push_back(name);
  }
  return files;
}

// One rank's flat weights.
struct FlatShare {
  std::string file;
  std::vector<Tensor> groups{};
  std::map<std::string, Tensor, std::less<>> frozen{};
};

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

class ZeroReader {
 public:
  ZeroReader(const Directory& directory, ZeroFiles files, const OpenOptions& options)
      : directory_(directory), files_(std::move(files)), options_(options) {}

  Checkpoint read() {
    if (!files_.others.empty()) {
      throw unsupported(directory_.name(),
                        "was saved by DeepSpeed with tensor, pipeline or expert parallelism, or "
                        "holds two runs: it has " +
                            quote_some(files_.others),
                        std::string(kUniversalHint));
    }
    visit_files(directory_, files_.optimizers, options_, model_,
                [&](std::uint64_t, const std::string& file, const Value* root, Arena& arena) {
                  take_optimizer(file, member(root, "optimizer_state_dict"), arena);
                });
    require_every_rank(directory_, files_.models, is_stage_3() ? shares_.size() : 1);
    visit_files(directory_, files_.models, options_, model_,
                [&](std::uint64_t rank, const std::string& file, const Value* root, Arena& arena) {
                  take_model(rank, file, root, arena);
                });
    is_stage_3() ? join_stage_3() : join_flat_groups();
    join_frozen();
    list_tensors();
    model_.format = kDeepSpeed;
    model_.layout = fmt::format("ZeRO-{}, {}", stage_, counted(shares_.size(), "rank"));
    model_.metadata.set("format", "pt");
    model_.notes.add(
        "optimizer_not_read",
        "these are the weights, as the optimizer keeps them; its moments are not read.");
    return std::move(model_);
  }

 private:
  bool is_stage_3() const { return stage_ == 3; }

  Error mismatch(const std::string& file, const std::string& detail) const {
    return damaged(file, detail, "the files may be of different checkpoints.");
  }

  void take_optimizer(const std::string& file, const Value* state, Arena& arena) {
    const Value* stage = member(state, "zero_stage");
    if (const auto* named = as<Value::Record>(stage)) stage = item(named->arguments, 0);
    const Value* counts = member(state, "partition_count");
    const Shape ranks = counts_of(counts).value_or(Shape{count_of(counts).value_or(0)});
    // DeepSpeed's own optimizer for BF16 is of stage 1, and does not say so.
    const std::uint64_t number = stage == nullptr ? 1 : count_of(stage).value_or(0);
    const Value* groups =
        member(state, number == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
    if (number < 1 || number > 3 || ranks.empty() || as<Value::List>(groups) == nullptr)
      throw unsupported(file, "is not the state of a ZeRO optimizer that this version knows");
    if (std::ranges::min(ranks) != std::ranges::max(ranks))
      throw unsupported(file, "was saved with expert parallelism", std::string(kUniversalHint));
    require_every_rank(directory_, files_.optimizers, ranks.front());
    if (shares_.empty()) {
      stage_ = number;
      for (const Value* gaps : items_of(member(state, "param_alignment_paddings"))) {
        arena.charge(items_of(gaps).size());
        gaps_.push_back(counts_of(gaps).value_or(Shape()));
      }
    }
    FlatShare& share = shares_.emplace_back(FlatShare{file});
    for (const Value* group : items_of(groups)) {
      const auto* array = as<Value::Array>(group);
      if (array == nullptr) throw damaged(file, "its flat weights are no tensor");
      if (const Error* absence = array->tensor->data->absence()) throw Error(*absence);
      if (dtype_ == DType::UNKNOWN) dtype_ = array->tensor->dtype;
      if (array->tensor->dtype != dtype_ || info(dtype_).block_elements != 1)
        throw mismatch(file, "its flat weights differ in dtype");
      share.groups.push_back(*array->tensor);
    }
    if (number != stage_ || share.groups.size() != shares_.front().groups.size())
      throw mismatch(file, "its stage or its groups are not those of rank 0");
  }

  NamedShapes shapes_in(const Value* dict, const std::string& file, Arena& arena) const {
    NamedShapes shapes;
    for (const auto& [name, size] : entries_of(dict)) {
      const auto* sized = record_of(size, "torch.Size");
      const Value* dimensions = sized != nullptr ? item(sized->arguments, 0) : size;
      check_rank_limit(file, items_of(dimensions).size(), options_.limits);
      arena.charge(8 + items_of(dimensions).size() + (text_of(name).size() / 64));
      const auto shape = counts_of(dimensions);
      if (!shape || !byte_count(DType::C128, *shape) || text_of(name).empty())
        throw damaged(file, "it describes the shape of a parameter wrongly");
      shapes.emplace_back(as_utf8(text_of(name)), *shape);
    }
    return shapes;
  }

  void take_model(std::uint64_t rank, const std::string& file, const Value* root, Arena& arena) {
    const auto name_of = [&](const Value* key) {
      arena.charge(8 + (text_of(key).size() / 64));
      return as_utf8(text_of(key));
    };
    for (const auto& [name, value] : entries_of(member(root, "frozen_param_fragments"))) {
      if (const auto* array = as<Value::Array>(value))
        shares_.at(rank).frozen[name_of(name)] = *array->tensor;
    }
    const auto steps = count_of(member(root, "global_steps"));
    if (rank > 0 && steps != steps_) throw mismatch(file, "it is of another step than rank 0's");
    if (rank > 0) return;
    steps_ = steps;
    names_file_ = file;
    for (const char* key : {"ds_autoep_layers", "autoep_layers"}) {
      if (!items_of(member(root, key)).empty())
        throw unsupported(file, "was saved with AutoEP's experts", std::string(kUniversalHint));
    }
    if (as<Value::List>(member(root, "param_shapes")) == nullptr)
      throw unsupported(file, "does not list the shapes of its parameters");
    for (const Value* group : items_of(member(root, "param_shapes")))
      trained_.push_back(shapes_in(group, file, arena));
    frozen_ = shapes_in(member(root, "frozen_param_shapes"), file, arena);
    for (const auto& [name, source] : entries_of(member(root, "shared_params")))
      shared_.emplace_back(name_of(name), name_of(source));
    for (const Value* name : items_of(member(root, "buffer_names"))) buffers_.insert(name_of(name));
    for (const auto& [name, value] : entries_of(member(root, "module"))) {
      const auto* array = as<Value::Array>(value);
      if (array == nullptr) {
        model_.extras.push_back(name_of(name));
        continue;
      }
      module_.push_back(*array->tensor);
      module_.back().name = name_of(name);
    }
  }

  static BytesPtr joined_checked(std::vector<BytesPtr> parts, const std::string& file) {
    Checked size = 0;
    for (const BytesPtr& part : parts) size = checked_add(size, part->size());
    if (!size) throw damaged(file, "the size of its flat weights overflows");
    return parts.empty() ? own_bytes({}) : joined(std::move(parts));
  }

  // Stages 1 and 2 lay a group's parameters end to end, and cut that into the ranks' shares.
  void join_flat_groups() {
    const std::uint64_t width = info(dtype_).block_bytes;
    if (trained_.size() != shares_.front().groups.size())
      throw mismatch(names_file_, "it lists other groups of parameters than the optimizer has");
    for (std::size_t group = 0; group < trained_.size(); ++group) {
      std::vector<BytesPtr> parts(shares_.size());
      std::ranges::transform(shares_, parts.begin(),
                             [&](const FlatShare& share) { return share.groups[group].data; });
      const BytesPtr flat = joined_checked(std::move(parts), names_file_);
      const Shape& gaps = group < gaps_.size() ? gaps_[group] : Shape();
      if (!gaps_.empty() && gaps.size() != trained_[group].size())
        throw mismatch(names_file_, "it lists other parameters than the optimizer has");
      std::uint64_t at = 0;
      for (std::size_t i = 0; i < trained_[group].size(); ++i) {
        const auto& [name, shape] = trained_[group][i];
        const std::uint64_t size = byte_count(dtype_, shape).value_or(0);
        const Checked next =
            checked_add(checked_add(at, size), checked_multiply(gaps.empty() ? 0 : gaps[i], width));
        if (!next || !fits(at, size, flat->size()))
          throw mismatch(names_file_, "the ranks hold too few values for " + quote(name));
        wholes_[name] = {name, dtype_, shape, subrange(flat, at, size)};
        at = *next;
      }
      // DeepSpeed pads a group to a multiple of twice the number of ranks, and may save the
      // padding.
      if (flat->size() - std::min(at, flat->size()) >= 2 * shares_.size() * width)
        throw mismatch(names_file_, "the ranks hold more values than its parameters have");
    }
  }

  std::uint64_t elements_of_a_rank(const Shape& shape) const {
    return (element_count(shape).value_or(0) + shares_.size() - 1) / shares_.size();
  }

  // The last ranks' parts are padding, in part or in whole.
  Tensor trimmed(const std::string& name, DType dtype, const Shape& shape,
                 std::vector<BytesPtr> parts) const {
    std::uint64_t left = byte_count(dtype, shape).value_or(0);
    for (BytesPtr& part : parts) {
      part = subrange(part, 0, std::min(left, part->size()));
      left -= part->size();
    }
    return {name, dtype, shape, joined_checked(std::move(parts), names_file_)};
  }

  // Stage 3 cuts each parameter into the ranks' shares, and lays a rank's shares end to end.
  void join_stage_3() {
    const std::uint64_t width = info(dtype_).block_bytes;
    Checked total = 0;
    for (const NamedShapes& group : trained_) {
      for (const auto& entry : group)
        total = checked_add(total, elements_of_a_rank(entry.second) * width);
    }
    std::vector<BytesPtr> flats;
    for (const FlatShare& share : shares_) {
      std::vector<BytesPtr> groups(share.groups.size());
      std::ranges::transform(share.groups, groups.begin(), &Tensor::data);
      flats.push_back(joined_checked(std::move(groups), share.file));
      if (flats.back()->size() != total)
        throw mismatch(share.file, "it holds another number of values than the parameters need");
    }
    std::uint64_t at = 0;
    for (const NamedShapes& group : trained_) {
      for (const auto& [name, shape] : group) {
        const std::uint64_t size = elements_of_a_rank(shape) * width;
        std::vector<BytesPtr> parts(flats.size());
        std::ranges::transform(flats, parts.begin(),
                               [&](const BytesPtr& flat) { return subrange(flat, at, size); });
        wholes_[name] = trimmed(name, dtype_, shape, std::move(parts));
        at += size;
      }
    }
  }

  // Only stage 3 shards frozen parameters. Below it, they lie whole in the module's state dict.
  void join_frozen() {
    for (const auto& [name, shape] : is_stage_3() ? frozen_ : NamedShapes()) {
      std::vector<BytesPtr> parts;
      DType dtype = DType::UNKNOWN;
      for (const FlatShare& share : shares_) {
        const auto part = share.frozen.find(name);
        if (part != share.frozen.end() && parts.empty()) dtype = part->second.dtype;
        if (part == share.frozen.end() || part->second.dtype != dtype ||
            part->second.shape != Shape{elements_of_a_rank(shape)})
          throw mismatch(share.file, "its rank lacks its part of the frozen " + quote(name));
        if (dtype == DType::I8) {
          throw unsupported(share.file,
                            "has the frozen " + quote(name) + " as codes, with no scale",
                            "take the frozen weights from the base model.");
        }
        parts.push_back(part->second.data);
      }
      wholes_[name] = trimmed(name, dtype, shape, std::move(parts));
    }
  }

  // In the order of the module's state dict.
  void list_tensors() {
    // Older versions do not list the shared ones, but below stage 3 those share their data.
    std::map<const Bytes*, std::string> owners;
    for (const Tensor& tensor : module_) {
      if (!is_stage_3() && tensor.data->size() > 0 && wholes_.contains(tensor.name))
        owners.try_emplace(tensor.data.get(), tensor.name);
    }
    for (const Tensor& tensor : module_) {
      if (const auto owner = owners.find(tensor.data.get()); owner != owners.end())
        shared_.emplace_back(tensor.name, owner->second);
    }
    for (const auto& [name, source] : shared_) {
      if (const auto found = wholes_.find(source); found != wholes_.end())
        wholes_.try_emplace(name, found->second);
    }
    std::set<std::string> listed;
    const auto list = [&](const std::string& name, Tensor tensor) {
      tensor.name = name;
      if (listed.insert(name).second) model_.tensors.push_back(std::move(tensor));
    };
    for (Tensor& tensor : module_) {
      const auto whole = wholes_.find(tensor.name);
      if (whole == wholes_.end() && is_stage_3() && tensor.shape == Shape{0} &&
          !buffers_.contains(tensor.name)) {
        tensor.data = absent_bytes(
            0, unsupported(names_file_, "has only a placeholder for it, which no rank fills",
                           "if it was frozen, take it from the base model."));
      }
      list(tensor.name, whole != wholes_.end() ? whole->second : tensor);
    }
    for (const auto& [name, tensor] : wholes_) list(name, tensor);
  }

  const Directory& directory_;
  ZeroFiles files_;
  const OpenOptions& options_;
  Checkpoint model_;

  std::uint64_t stage_ = 0;
  DType dtype_ = DType::UNKNOWN;
  std::vector<FlatShare> shares_;
  std::vector<Shape> gaps_;  // After each parameter of each group, in elements.

  std::string names_file_;
  std::optional<std::uint64_t> steps_;
  std::vector<NamedShapes> trained_;
  NamedShapes frozen_;
  std::vector<std::pair<std::string, std::string>> shared_;  // A name, and whose values it has.
  std::set<std::string> buffers_;
  std::vector<Tensor> module_;

  std::map<std::string, Tensor> wholes_;
};

// The subfolder that the file `latest` names. Empty if it is not DeepSpeed's.
std::string tag_in(const Directory& directory, const std::string& latest) {
  constexpr std::uint64_t kLongestTag = 255;
  static const RE2 line(R"(^(?:\xEF\xBB\xBF)?\s*([^/\x00]*?)\s*$)", RE2::Latin1);
  std::string tag;
  RE2::PartialMatch(read_string(*directory.open(latest).bytes, 0, kLongestTag), line, &tag);
  const std::vector<std::string> folders = listing_in(directory, parent_of(latest)).folders;
  if (std::ranges::binary_search(folders, tag)) return parent_of(latest) + tag + "/";
  const auto is_step = [](const std::string& name) { return name.starts_with("global_step"); };
  if (std::ranges::none_of(folders, is_step)) return {};
  throw damaged(join_path(directory.name(), latest),
                "it names " + quote(tag) + ", which is no folder beside it",
                "give the folder of the step that you mean.");
}

std::optional<Checkpoint> read_zero(const Directory& directory,
                                    std::span<const std::string> members,
                                    const OpenOptions& options) {
  std::set<std::string> folders;
  std::vector<std::string> pointers;
  for (const std::string& member : members) {
    if (member.ends_with("_optim_states.pt") || member.ends_with("_model_states.pt"))
      folders.insert(parent_of(member));
    if (base_name(member) == "latest") pointers.push_back(member);
  }
  // Weights that lie beside `latest` have been joined already.
  static const RE2 of_trainer(
      R"((rng_state|random_states|scheduler|scaler|training_args|optimizer)[_\d]*\.\w+)");
  for (const std::string& member :
       pointers.size() == 1 ? members : std::span<const std::string>()) {
    if (parent_of(member) == parent_of(pointers.front()) && has_model_extension(member) &&
        !RE2::FullMatch(base_name(member), of_trainer))
      return std::nullopt;
  }
  const std::string tag = pointers.size() == 1 ? tag_in(directory, pointers.front()) : "";
  if (!tag.empty()) folders = {tag};
  if (folders.size() != 1) return std::nullopt;
  ZeroFiles files =
      zero_files_among(listing_in(directory, *folders.begin()).files, *folders.begin());
  // With no optimizer, a file of rank 1 or more still shows that this is stage 3.
  if (files.optimizers.empty() && files.models.size() > 1)
    require_every_rank(directory, files.optimizers, files.models.size());
  if (files.optimizers.empty()) return std::nullopt;
  Checkpoint model = ZeroReader(directory, std::move(files), options).read();
  if (!tag.empty()) model.files.push_back(join_path(directory.name(), pointers.front()));
  return model;
}

}  // namespace

Format deepspeed_format() {
  return {.info = {kDeepSpeed, "DeepSpeed ZeRO: a folder with files from each rank", {".pt"}},
          .shards = {.read_among = read_zero}};
}

}  // namespace anyweights::ranks
