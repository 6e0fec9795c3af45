// The layout before torch 1.6: five pickles (a magic number, a version, facts about the machine,
// the object, and the keys of its storages), then each storage as a count and its raw elements.

#include <map>

#include "codecs/pickle/pickle.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/torch/layouts.h"

namespace anyweights::torch {
namespace {

constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kMagicAsText = "L119547037146038801333356";
constexpr std::uint64_t kVersion = 1001;

std::string key_of(const Value* key) {
  const auto* number = as<std::int64_t>(key);
  return number != nullptr ? std::to_string(*number) : std::string(text_of(key));
}

// The pickle mentions its storages before their data comes, so their nodes are filled in later.
class Storages {
 public:
  explicit Storages(Rebuilder& rebuilder) : rebuilder_(rebuilder) {}

  // The id is ("storage", class, key, device, elements, view) or ("module", class, file, source).
  Value* mention(const Value* id) {
    if (text_of(item(id, 0)) == "module" && item(id, 1) != nullptr) return item(id, 1);
    const auto elements = count_of(item(id, 4));
    if (text_of(item(id, 0)) != "storage" || !elements) throw rebuilder_.misdescribed("a storage");
    const Storage first_mention{rebuilder_.storage_type_of(item(id, 1)), *elements, {}};
    Storage& storage = storages_.try_emplace(key_of(item(id, 2)), first_mention).first->second;

    // A view is (key, offset, elements).
    std::optional<Part> part;
    if (const Value* view = item(id, 5); as<Value::List>(view) != nullptr) {
      const auto offset = count_of(item(view, 1));
      const auto count = count_of(item(view, 2));
      if (!offset || !count || !fits(*offset, *count, storage.elements)) {
        throw rebuilder_.misdescribed("a view of a storage");
      }
      part = {*offset, *count};
    }
    Value*& node = storage.nodes[part];
    if (node == nullptr) node = rebuilder_.arena().make(Value::None{});
    return node;
  }

  void read_data(Cursor& cursor, const Value* keys, std::vector<Error>* faults) {
    for (const Value* key : items_of(keys)) {
      auto entry = storages_.extract(key_of(key));
      if (entry.empty()) throw rebuilder_.misdescribed("the list of its storages");
      const Storage& storage = entry.mapped();
      const std::uint32_t element_bytes = info(storage.type.dtype).block_bytes;
      const Checked size = checked_multiply(storage.elements, element_bytes);
      if (faults != nullptr && size && !fits(sizeof(std::uint64_t), *size, cursor.remaining())) {
        if (faults->empty())
          faults->push_back(cut_short(cursor.file(), "it ends within its tensors"));
        cursor.skip(cursor.remaining());
        for (const auto& [part, node] : storage.nodes) {
          const Shape shape = {part ? part->second : storage.elements};
          node->content = array_of(absent_tensor(storage.type.dtype, shape, faults->front()));
        }
        continue;
      }
      if (cursor.number<std::uint64_t>() != storage.elements || !size) {
        throw rebuilder_.misdescribed("the size of storage " + quote(entry.key()));
      }
      const BytesPtr whole = cursor.lazy(*size);
      for (const auto& [part, node] : storage.nodes) {
        const BytesPtr bytes =
            part ? subrange(whole, part->first * element_bytes, part->second * element_bytes)
                 : whole;
        node->content = array_of(make_storage(bytes, storage.type, false));
      }
    }
    if (!storages_.empty()) {
      throw damaged(cursor.file(), "it has no data for storage " + quote(storages_.begin()->first));
    }
  }

 private:
  using Part = std::pair<std::uint64_t, std::uint64_t>;  // An offset and a count.

  struct Storage {
    StorageType type;
    std::uint64_t elements;
    std::map<std::optional<Part>, Value*> nodes;
  };

  Rebuilder& rebuilder_;
  std::map<std::string, Storage> storages_;
};

}  // namespace

bool looks_like_legacy_stream(std::string_view head) {
  // The number follows the protocol, and from protocol 4 on also the length of a frame.
  const std::size_t at = head.find(kMagic);
  return head.starts_with(kMagicAsText) || (head.starts_with('\x80') && (at == 2 || at == 11));
}

Value* read_legacy_stream(const Source& source, Rebuilder& rebuilder, std::vector<Error>* faults) {
  const std::size_t first = rebuilder.arena().nodes().size();
  Cursor cursor(source, "the checkpoint");
  rebuilder.unpickle(cursor);
  if (count_of(rebuilder.unpickle(cursor)) != kVersion) {
    throw unsupported(source.name, "has an unknown version of torch's legacy format");
  }
  rebuilder.unpickle(cursor);  // Whatever the machine, the data is little-endian.

  Storages storages(rebuilder);
  Value* root = rebuilder.unpickle(cursor, {[&](const Value* id) { return storages.mention(id); }});
  storages.read_data(cursor, rebuilder.unpickle(cursor), faults);
  rebuilder.pass_over_rest(cursor, "the checkpoint");
  rebuilder.rebuild_from(first);
  return root;
}

}  // namespace anyweights::torch
