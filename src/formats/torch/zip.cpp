// The layout since torch 1.6: a pickle, and one member of the zip for each storage.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "codecs/pickle/pickle.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/torch/layouts.h"

namespace anyweights::torch {
namespace {

// Reads NAME.pkl, whose storages are the members under NAME/.
class PickledMember {
 public:
  PickledMember(const Directory& directory, const std::string& top, const std::string& name,
                Rebuilder& rebuilder)
      : directory_(directory),
        path_(top + name),
        pickle_(directory.open(path_ + ".pkl")),
        big_endian_(is_big_endian(directory, top)),
        rebuilder_(rebuilder) {}

  Value* read() {
    pickle_.bytes->verify();
    const std::size_t first = rebuilder_.arena().nodes().size();
    Cursor cursor(pickle_, "its pickle");
    Value* root =
        rebuilder_.unpickle(cursor, {[this](const Value* id) { return load_storage(id); }});
    rebuilder_.rebuild_from(first, big_endian_);
    if (unchecked_storages_ > 0 && checked_storages_ == 0 && pickle_.bytes->traits().checksummed) {
      rebuilder_.notes().emplace(
          "values_maybe_skipped",
          "its pickle has a checksum but its tensors have none. If it was saved under "
          "torch.serialization.skip_data(), the values were never written.");
    }
    return root;
  }

 private:
  // The id is ("storage", class, key, device, elements). The device is only a label.
  Value* load_storage(const Value* id) {
    const auto elements = count_of(item(id, 4));
    const std::string key(text_of(item(id, 2)));
    if (text_of(item(id, 0)) != "storage" || !elements || key.empty()) {
      throw rebuilder_.misdescribed("a storage");
    }
    Value*& node = storages_[{key, symbol_of(item(id, 1))}];
    if (node == nullptr) {
      const StorageType type = rebuilder_.storage_type_of(item(id, 1));
      node = rebuilder_.arena().make(array_of(open_storage(path_ + "/" + key, type, *elements)));
    }
    return node;
  }

  Tensor open_storage(const std::string& member, StorageType type, std::uint64_t elements) {
    if (!directory_.contains(member)) {
      return absent_tensor(
          type.dtype, {elements},
          damaged(directory_.name(), "its storage " + quote(member) + " is missing"));
    }
    const Source source = directory_.open(member);
    const Checked size = checked_multiply(elements, info(type.dtype).block_bytes);
    if (!size || *size > source.bytes->size()) {
      const std::string detail =
          fmt::format("it holds {}, too few for {}", counted(source.bytes->size(), "byte"),
                      counted(elements, "element"));
      return absent_tensor(type.dtype, {elements}, damaged(source.name, detail));
    }
    if (*size > 0) ++(source.bytes->traits().checksummed ? checked_storages_ : unchecked_storages_);
    return make_storage(source.bytes, type, big_endian_);
  }

  const Directory& directory_;
  std::string path_;
  Source pickle_;
  bool big_endian_;
  Rebuilder& rebuilder_;
  std::map<std::pair<std::string, std::string_view>, Value*> storages_;
  std::size_t checked_storages_ = 0;
  std::size_t unchecked_storages_ = 0;
};

std::string require_top_folder(const Directory& directory) {
  if (auto top = find_top_folder(directory, "data.pkl")) return std::move(*top);
  throw unsupported(directory.name(), "is not a PyTorch checkpoint");
}

}  // namespace

std::optional<std::string> find_top_folder(const Directory& directory, std::string_view marker) {
  std::optional<std::string> top;
  for (const std::string& member : directory.list()) {
    if (base_name(member) != marker) continue;
    const std::string folder = parent_of(member);
    if (!directory.contains(folder + "version") && !directory.contains(folder + ".data/version")) {
      continue;
    }
    if (top) return std::nullopt;
    top = folder;
  }
  return top;
}

bool is_big_endian(const Directory& directory, const std::string& top) {
  if (!directory.contains(top + "byteorder")) return false;
  const Source source = directory.open(top + "byteorder");
  const std::string order = read_string(*source.bytes, 0, 16);
  if (order != "little" && order != "big") {
    throw damaged(source.name, "it gives the unknown byte order " + quote(order));
  }
  return order == "big";
}

Value* read_saved_zip(const Directory& directory, Rebuilder& rebuilder) {
  return PickledMember(directory, require_top_folder(directory), "data", rebuilder).read();
}

// The code knows its constants as CONSTANTS.c0 and so on. A frozen module has all its weights
// there.
Value* read_script_zip(const Directory& directory, Rebuilder& rebuilder) {
  const std::string top = require_top_folder(directory);
  Value* root = PickledMember(directory, top, "data", rebuilder).read();
  const Value* listed = PickledMember(directory, top, "constants", rebuilder).read();
  if (items_of(listed).empty()) return root;

  Arena& arena = rebuilder.arena();
  Value::Map constants;
  for (Value* constant : items_of(listed)) {
    constants.entries.emplace_back(arena.make(fmt::format("c{}", constants.entries.size())),
                                   constant);
  }
  auto* module = root->as<Value::Record>();
  if (module == nullptr) throw rebuilder.misdescribed("its TorchScript module");
  module->entries = arena.make(Value::Map{
      .entries = {{arena.make(std::string("CONSTANTS")), arena.make(std::move(constants))}}});
  return root;
}

}  // namespace anyweights::torch
