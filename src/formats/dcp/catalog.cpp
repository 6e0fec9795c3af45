#include "formats/dcp/catalog.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "codecs/pickle/pickle.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/torch/objects.h"

namespace anyweights::dcp {
namespace {

constexpr std::string_view kModule = "torch.distributed.checkpoint.metadata";
// The protocol, a frame and the length of the module's name come before it.
constexpr std::size_t kLatestModuleOffset = 16;

const Value* state_of(const Value* object) {
  const auto* record = as<Value::Record>(object);
  return record != nullptr ? record->state : nullptr;
}

// An attribute of an object. Null if it is None.
const Value* field(const Value* object, std::string_view name) {
  const Value* value = member(state_of(object), name);
  return as<Value::None>(value) != nullptr ? nullptr : value;
}

bool is_a(const Value* object, std::string_view name) {
  return record_of(object, std::string(kModule) + "." + std::string(name)) != nullptr;
}

class Parser {
 public:
  explicit Parser(Arena& arena) : arena_(arena) {}

  Catalog parse(const Value* root) {
    const Value* listed = field(root, "state_dict_metadata");
    const Value* stored = field(root, "storage_data");
    if (!is_a(root, "Metadata") || as<Value::Map>(listed) == nullptr) {
      throw damaged(arena_.file(), "it does not list the contents of a distributed checkpoint");
    }
    if (as<Value::Map>(stored) == nullptr) throw foreign_storage();
    for (const auto& [index, place] : entries_of(stored)) add_place(index, place);

    // The list is in the order in which the work was shared out, but the planner keeps the state's.
    std::unordered_map<std::string_view, const Value*> pending;
    for (const auto& [name, description] : entries_of(listed)) {
      if (as<std::string>(name) == nullptr) throw misdescribed("a name");
      pending[text_in(name)] = description;
    }
    const auto take = [&](const Value* name, const Value* path) {
      const auto found = pending.extract(text_in(name));
      if (found) catalog_.entries.push_back(entry_for(found.key(), found.mapped(), path));
    };
    for (const auto& [name, path] : entries_of(field(root, "planner_data"))) take(name, path);
    for (const auto& entry : entries_of(listed)) take(entry.first, nullptr);
    return std::move(catalog_);
  }

 private:
  // The name, and for a tensor, where the chunk starts.
  using Index = std::pair<std::string_view, std::optional<Shape>>;

  Error misdescribed(const std::string& what) const {
    return damaged(arena_.file(), "it describes " + what + " wrongly");
  }

  Error foreign_storage() const {
    return unsupported(arena_.file(), "was not written by torch's FileSystemWriter",
                       "only the storage plugin that wrote it knows where its chunks lie.");
  }

  // A pickle can use one long text or list many times over, so each use is charged.
  std::string_view text_in(const Value* value) {
    arena_.charge(text_of(value).size() / 64);
    return text_of(value);
  }

  Shape shape_in(const Value* value) {
    if (const auto* size = record_of(value, "torch.Size")) value = item(size->arguments, 0);
    check_rank_limit(arena_.file(), items_of(value).size(), arena_.limits());
    arena_.charge(1 + (items_of(value).size() / 4));
    if (auto shape = counts_of(value)) return std::move(*shape);
    throw misdescribed("a shape");
  }

  void add_place(const Value* index, const Value* place) {
    const auto offset = count_of(field(place, "offset"));
    const auto length = count_of(field(place, "length"));
    const std::string_view file = text_in(field(place, "relative_path"));
    if (file.empty() || !offset || !length) throw foreign_storage();
    const auto transforms = items_of(field(place, "transform_descriptors"));
    if (!transforms.empty() &&
        (transforms.size() > 1 || !text_of(transforms.back()).starts_with("stream.zstd/1"))) {
      throw unsupported(
          arena_.file(),
          "has chunks that went through the extension " + quote(text_of(transforms.back())),
          "load it with torch, and save it with no extensions.");
    }
    Index key{text_in(field(index, "fqn")), std::nullopt};
    if (const Value* start = field(index, "offset")) key.second = shape_in(start);
    places_[std::move(key)] = catalog_.places.size();
    catalog_.places.push_back({std::string(file), *offset, *length, !transforms.empty()});
  }

  std::size_t place_of(const Index& index) const {
    const auto found = places_.find(index);
    if (found != places_.end()) return found->second;
    throw damaged(arena_.file(),
                  "it does not say where " +
                      (index.second ? "the chunk at " + shape_text(*index.second) + " of " : "") +
                      quote(index.first) + " lies");
  }

  // A planner of another make may keep anything here, and then the state is flat.
  std::vector<Catalog::Step> steps_in(const Value* path) {
    std::vector<Catalog::Step> steps;
    arena_.charge(items_of(path).size());
    for (const Value* step : items_of(path)) {
      if (as<std::string>(step) != nullptr) {
        steps.emplace_back(std::string(text_in(step)));
      } else if (const auto index = count_of(step); index && !steps.empty()) {
        steps.emplace_back(*index);
      } else {
        return {};
      }
    }
    return steps;
  }

  Catalog::Entry entry_for(std::string_view name, const Value* description, const Value* path) {
    Catalog::Entry entry{std::string(name), steps_in(path)};
    if (entry.path.empty()) entry.path.emplace_back(entry.name);
    if (is_a(description, "BytesStorageMetadata")) {
      entry.object = place_of({name, std::nullopt});
      return entry;
    }
    const Value* properties = field(description, "properties");
    const Value* dtype = item(state_of(properties), 0);
    entry.dtype = symbol_of(dtype != nullptr ? dtype : field(properties, "dtype"));
    if (!is_a(description, "TensorStorageMetadata") || entry.dtype.empty()) {
      throw misdescribed(quote(name));
    }
    entry.shape = shape_in(field(description, "size"));
    for (const Value* listed : items_of(field(description, "chunks"))) {
      Catalog::Chunk chunk{shape_in(field(listed, "offsets")), shape_in(field(listed, "sizes"))};
      if (std::ranges::count(chunk.shape, 0) > 0) continue;
      arena_.charge(name.size() / 64);
      chunk.place = place_of({name, chunk.start});
      entry.chunks.push_back(std::move(chunk));
    }
    return entry;
  }

  Arena& arena_;
  Catalog catalog_;
  std::map<Index, std::size_t> places_;
};

}  // namespace

bool looks_like_catalog(std::string_view head) {
  return pickle::starts_with_protocol(head) && head.find(kModule) <= kLatestModuleOffset;
}

Catalog read_catalog(const Source& source, const OpenOptions& options) {
  Catalog catalog;
  // The objects of the pickle, which are many, are let go as soon as they have been understood.
  torch::read_objects(source.name, options, [&](torch::Rebuilder& rebuilder) {
    source.bytes->verify();
    Cursor cursor(source, "its pickle");
    const Value* root = rebuilder.unpickle(cursor);
    rebuilder.pass_over_rest(cursor, "the pickle");
    rebuilder.rebuild_from(0);
    catalog = Parser(rebuilder.arena()).parse(root);
    return rebuilder.arena().make(Value::None{});
  });
  return catalog;
}

std::vector<std::string> merge_into(Catalog& whole, Catalog rank, const std::string& file) {
  std::unordered_map<std::string, std::size_t> known;
  for (std::size_t i = 0; i < whole.entries.size(); ++i) known[whole.entries[i].name] = i;
  const std::size_t shift = whole.places.size();
  std::ranges::move(rank.places, std::back_inserter(whole.places));
  std::vector<std::string> copies;
  for (Catalog::Entry& entry : rank.entries) {
    if (entry.object) *entry.object += shift;
    for (Catalog::Chunk& chunk : entry.chunks) chunk.place += shift;
    const auto found = known.find(entry.name);
    if (found == known.end()) {
      whole.entries.push_back(std::move(entry));
      continue;
    }
    Catalog::Entry& own = whole.entries[found->second];
    if (own.dtype != entry.dtype || own.shape != entry.shape) {
      throw damaged(
          file, "it gives " + quote(entry.name) + " another dtype or shape than rank 0 does",
          "give the path of one rank's metadata, such as __0.metadata, to read that rank.");
    }
    const auto is_known = [&](const Catalog::Chunk& chunk) {
      return std::ranges::count(own.chunks, chunk.start, &Catalog::Chunk::start) > 0;
    };
    if (std::erase_if(entry.chunks, is_known) > 0 || entry.object) copies.push_back(entry.name);
    std::ranges::move(entry.chunks, std::back_inserter(own.chunks));
  }
  return copies;
}

}  // namespace anyweights::dcp
