// A tree is a folder: `_METADATA` has its keys, and each array is named by its dotted path. A step
// is a folder of trees, and a run is a folder of steps. docs/training.md has the layout.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "codecs/json.h"
#include "codecs/ocdbt.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/dcp/nesting.h"
#include "formats/jax/jax.h"
#include "formats/jax/zarr.h"
#include "formats/python_objects/flatten.h"
#include "formats/torch/storages.h"

namespace anyweights::jax {
namespace {

constexpr std::string_view kOrbax = "orbax";
constexpr const char* kTreeFile = "_METADATA";
constexpr std::string_view kBookkeeping =
    "_METADATA _CHECKPOINT_METADATA _ROOT_METADATA _sharding _strings.json commit_success.txt "
    "manifest.ocdbt orbax.checkpoint";
constexpr std::string_view kUnfinished = ".orbax-checkpoint-tmp";

bool is_tree(const Listing& listing) {
  return std::ranges::binary_search(listing.files, kTreeFile) ||
         std::ranges::binary_search(listing.files, ocdbt::kManifest);
}

void add_bookkeeping(const Directory& directory, const std::string& folder, const Listing& listing,
                     Checkpoint& model) {
  for (const std::string& name : listing.files) {
    if (has_word(kBookkeeping, name))
      model.files.push_back(join_path(directory.name(), folder + name));
  }
}

class TreeReader {
 public:
  /// The files that it reads, and its notes, go to `model`.
  TreeReader(const Directory& directory, std::string folder, Arena& arena, Checkpoint& model)
      : directory_(directory),
        folder_(std::move(folder)),
        listing_(listing_in(directory, folder_)),
        arena_(arena),
        model_(model),
        anchor_(
            ModelFile::in(directory, folder_ + (has(kTreeFile) ? kTreeFile : ocdbt::kManifest))) {}

  Value* read() {
    if (has(kTreeFile)) description_ = Json(anchor_, arena_.limits());
    if (has("_strings.json")) texts_ = Json(anchor_.neighbour("_strings.json"), arena_.limits());
    add_bookkeeping(directory_, folder_, listing_, model_);
    has(ocdbt::kManifest) ? open_store() : list_plain_arrays();
    dcp::Nest nest(arena_);
    for (const auto& leaf : description_["tree_metadata"].members()) add_leaf(leaf.second, nest);
    while (!unread_.empty()) {
      const std::string name = *unread_.begin();
      nest.put({name, {as_utf8(name)}}, array(name, Value::Array::Kind::numpy_array));
    }
    if (has("checkpoint")) {
      model_.notes.add_loss(
          "files_passed_over",
          "did not read " + quote(folder_ + "checkpoint") +
              ", where old versions of Orbax keep small values. Its path opens it.");
    }
    if (!filled_.empty()) {
      model_.notes.add("chunks_filled",
                       "some chunks are not stored, and so are zeros, as Orbax has it: in " +
                           quote_some(filled_) + ".");
    }
    return nest.root();
  }

 private:
  bool has(const std::string& file) const {
    return std::ranges::binary_search(listing_.files, file);
  }

  void add_files_under(const std::string& folder, int depth) {
    const Listing below = listing_in(directory_, folder);
    for (const std::string& name : below.files)
      model_.files.push_back(join_path(directory_.name(), folder + name));
    for (const std::string& name : depth > 0 ? below.folders : std::vector<std::string>())
      add_files_under(folder + name + "/", depth - 1);
  }

  void open_store() {
    const std::size_t first = model_.files.size();
    for (const std::string& name : listing_.folders) {
      if (name == "d" || name == "array_metadatas" || name.starts_with("ocdbt.process_"))
        add_files_under(folder_ + name + "/", 1);
    }
    std::vector<std::string> members;
    for (const std::string& file : std::span(model_.files).subspan(first)) {
      if (parent_of(file).ends_with("/d/"))
        members.push_back(file.substr(join_path(directory_.name(), "").size()));
    }
    directory_.expect(members);
    store_ = ocdbt::read_store(
        anchor_.neighbour(ocdbt::kManifest),
        [&](const std::string& path) -> Source {
          if (anchor_.has_neighbour(path)) return anchor_.neighbour(path);
          const Note hint("ranks_missing",
                          "each process saves its own folder. Gather those of all.");
          return {anchor_.name, absent_bytes(0, damaged(parent_of(anchor_.name),
                                                        quote(path) + " is missing", hint))};
        },
        arena_.limits());
    for (const auto& entry : *store_) {
      if (const std::string name = base_name(entry.first);
          name == kZarr2Description || name == kZarr3Description)
        unread_.insert(without_end(parent_of(entry.first), "/"));
    }
  }

  void list_plain_arrays() {
    if (description_["use_ocdbt"].flag().value_or(false)) anchor_.neighbour(ocdbt::kManifest);
    add_files_under(folder_ + "array_metadatas/", 0);
    for (const std::string& name : listing_.folders) {
      if (anchor_.has_neighbour(join_path(name, kZarr2Description)) ||
          anchor_.has_neighbour(join_path(name, kZarr3Description)))
        unread_.insert(name);
    }
  }

  // Its bytes are null if there is none.
  Source value_at(const std::string& key) {
    const std::string name = parent_of(anchor_.name) + key;
    if (store_) {
      const auto found = store_->find(key);
      return {name, found != store_->end() ? found->second : nullptr};
    }
    if (!anchor_.has_neighbour(key)) return {name, nullptr};
    model_.files.push_back(name);
    return anchor_.neighbour(key);
  }

  Value* array(const std::string& name, Value::Array::Kind kind) {
    unread_.erase(name);
    Source description = value_at(join_path(name, kZarr2Description));
    if (!description.bytes) description = value_at(join_path(name, kZarr3Description));
    if (!description.bytes) return absent(damaged(anchor_.name, "its array is missing"));
    ZarrArray found = read_zarr(
        {description, [&](const std::string& key) { return value_at(join_path(name, key)); },
         description_["store_array_data_equal_to_fill_value"].flag().value_or(false)},
        arena_);
    if (found.is_filled) filled_.push_back(name);
    if (!found.tensor.shape.empty()) kind = Value::Array::Kind::numpy_array;
    return arena_.make(Value::Array{std::make_shared<Tensor>(std::move(found.tensor)), kind});
  }

  Value* absent(const Error& reason) {
    return arena_.make(torch::array_of(torch::absent_tensor(DType::UNKNOWN, {}, reason)));
  }

  Value* leaf_value(const std::string& name, const Json& about) {
    const std::string_view type = about["value_type"].text().value_or("");
    if (has_word("Dict Mapping", type)) return arena_.make(Value::Map{});
    if (has_word("List Tuple NamedTuple", type)) return arena_.make(Value::List{});
    if (type == "None") return arena_.make(Value::None{});
    if (const auto text = texts_[name].text(); text && type == "string") {
      arena_.charge(text->size() / 64);
      return arena_.make(std::string(*text));
    }
    if (about["skip_deserialize"].flag().value_or(false) || type == "string")
      return absent(unsupported(anchor_.name, "keeps it outside of its arrays"));
    if (!named_.insert(name).second)
      throw damaged(anchor_.name, "two of its leaves have the name " + quote(name));
    using enum Value::Array::Kind;
    return array(name, type == "scalar" ? numpy_scalar : numpy_array);
  }

  void add_leaf(const Json& leaf, dcp::Nest& nest) {
    constexpr std::uint64_t kIndexOfList = 1;
    dcp::Catalog::Entry entry;
    for (const Json& step : leaf["key_metadata"].items()) {
      const std::string key(step["key"].text().value_or(step["key"].to_json()));
      const auto index = parse_whole<std::uint64_t>(key);
      entry.name += (entry.path.empty() ? "" : ".") + key;
      if (index && step["key_type"].count() == kIndexOfList && !entry.path.empty()) {
        entry.path.emplace_back(*index);
      } else {
        entry.path.emplace_back(key);
      }
    }
    if (entry.path.empty()) throw damaged(anchor_.name, "it lists a leaf with no key");
    nest.put(entry, leaf_value(entry.name, leaf["value_metadata"]));
  }

  const Directory& directory_;
  std::string folder_;
  Listing listing_;
  Arena& arena_;
  Checkpoint& model_;
  ModelFile anchor_;
  Json description_;
  Json texts_;
  std::optional<Archive::Members> store_;
  std::set<std::string> unread_;  // Arrays that no leaf has named yet.
  std::set<std::string> named_;
  std::vector<std::string> filled_;
};

// Of several trees, each lies under the name of its folder.
Checkpoint read_trees(const Directory& directory, const std::string& step,
                      const std::vector<std::string>& folders, const OpenOptions& options) {
  const auto arena = std::make_shared<Arena>(directory.name(), options.limits);
  Checkpoint sources;
  Value::Map trees;
  for (const std::string& folder : folders) {
    if (!is_tree(listing_in(directory, folder))) {
      throw unsupported(join_path(directory.name(), folder),
                        "is no tree of Orbax, or is a link to one elsewhere",
                        "give the path of the tree itself.");
    }
    trees.entries.emplace_back(arena->make(as_utf8(base_name(without_end(folder, "/")))),
                               TreeReader(directory, folder, *arena, sources).read());
  }
  if (folders.front() != step)
    add_bookkeeping(directory, step, listing_in(directory, step), sources);
  const Value* root = folders.size() == 1 ? trees.entries.front().second : arena->make(trees);
  Checkpoint model = python::flatten(*arena, {arena, root});
  model.format = kOrbax;
  model.layout = counted(folders.size(), "tree");
  model.metadata.set("format", "flax");
  model.files = std::move(sources.files);
  model.notes.append(sources.notes);
  if (join_path(directory.name(), step).find(kUnfinished) != std::string::npos)
    model.notes.add_loss("save_unfinished", "its name says that Orbax did not finish saving it.");
  return model;
}

// `folder` if it is a tree, or else those directly in it.
std::vector<std::string> trees_in(const Directory& directory, const std::string& folder) {
  constexpr std::size_t kMostTrees = 32;
  const Listing listing = listing_in(directory, folder);
  if (is_tree(listing)) return {folder};
  std::vector<std::string> trees;
  for (const std::string& name : listing.folders) {
    if (listing.folders.size() > kMostTrees || name.find(kUnfinished) != std::string::npos)
      continue;
    if (directory.contains(folder + name + "/" + kTreeFile) ||
        directory.contains(folder + name + "/" + ocdbt::kManifest))
      trees.push_back(folder + name + "/");
  }
  return trees;
}

// As a CheckpointManager names them: "1200", or "checkpoint_1200".
std::optional<std::string> last_step_in(const Listing& listing) {
  std::map<std::uint64_t, std::string> steps;
  for (const std::string& name : listing.folders) {
    if (const auto step = parse_whole<std::uint64_t>(name.substr(name.rfind('_') + 1)))
      steps[*step] = name;
  }
  return steps.empty() ? std::nullopt : std::optional(steps.rbegin()->second);
}

std::optional<Checkpoint> read_run(const Directory& directory, std::span<const std::string> members,
                                   const OpenOptions& options) {
  const auto is_marker = [](const std::string& name) {
    return has_word("_METADATA _CHECKPOINT_METADATA manifest.ocdbt", base_name(name));
  };
  const bool is_marked = std::ranges::any_of(members, is_marker);
  const bool is_archive = dynamic_cast<const Archive*>(&directory) != nullptr;
  if (!directory.has_listing() ||
      (!is_marked && (is_archive || std::ranges::any_of(members, has_model_extension))))
    return std::nullopt;
  // An archive may have folders around it.
  std::string folder;
  Listing listing = listing_in(directory, folder);
  while (is_archive && listing.files.empty() && listing.folders.size() == 1)
    listing = listing_in(directory, folder += listing.folders.front() + "/");
  const auto step = is_tree(listing) ? std::nullopt : last_step_in(listing);
  const bool is_step = std::ranges::binary_search(listing.files, "_CHECKPOINT_METADATA");
  if (step && !is_step) folder += *step + "/";
  const std::vector<std::string> trees = trees_in(directory, folder);
  if (trees.empty()) return std::nullopt;
  Checkpoint model = read_trees(directory, folder, trees, options);
  if (model.tensors.empty() && std::ranges::any_of(members, has_model_extension))
    return std::nullopt;
  return model;
}

bool is_tree_file(const ModelFile& file) {
  if (file.directory == nullptr) return false;
  if (base_name(file.member) == kTreeFile) return looks_like_json_object(file.head);
  return base_name(file.member) == ocdbt::kManifest && !file.has_neighbour(kTreeFile) &&
         file.name.find("/ocdbt.process_") == std::string::npos;
}

Checkpoint read_tree_of(const ModelFile& file, const OpenOptions& options) {
  if (file.directory == nullptr) throw unsupported(file.name, "is read with the files beside it");
  file.directory->require_listing();
  return read_trees(*file.directory, parent_of(file.member), {parent_of(file.member)}, options);
}

}  // namespace

Format orbax_format() {
  return {.info = {kOrbax, "Orbax: a folder of Zarr arrays, in OCDBT or plain", {".ocdbt"}},
          .probe_file = is_tree_file,
          .read_file = read_tree_of,
          .shards = {.read_among = read_run}};
}

}  // namespace anyweights::jax
