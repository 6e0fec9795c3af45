// The layout of torch 0.1: a tar file whose members "storages" and "tensors" define objects by
// number, and whose member "pickle" refers to those numbers.

#include <charconv>
#include <map>

#include "codecs/pickle/pickle.h"
#include "core/checked.h"
#include "formats/torch/layouts.h"

namespace anyweights::torch {
namespace {

class TarReader {
 public:
  TarReader(const Directory& directory, Rebuilder& rebuilder)
      : directory_(directory), rebuilder_(rebuilder), arena_(rebuilder.arena()) {}

  Value* read() {
    const std::size_t first = arena_.nodes().size();
    read_storages();
    read_tensors();
    Cursor cursor(directory_.open("pickle"), "its pickle");
    // A tuple stands for the class that it starts with.
    const auto resolve = [this](const Value* id) {
      return item(id, 0) != nullptr ? item(id, 0) : object(id);
    };
    Value* root = rebuilder_.unpickle(cursor, {resolve});
    rebuilder_.rebuild_from(first);
    return root;
  }

 private:
  std::uint64_t number(const Value* value) const {
    if (const auto count = count_of(value)) return *count;
    const std::string_view text = text_of(value);
    std::uint64_t parsed = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), parsed).ec != std::errc{}) {
      throw rebuilder_.misdescribed("a storage or a tensor");
    }
    return parsed;
  }

  Value* object(const Value* key) const {
    const auto found = objects_.find(number(key));
    if (found == objects_.end()) throw rebuilder_.misdescribed("a reference to a tensor");
    return found->second;
  }

  const Tensor& storage(const Value* key) const {
    const Tensor& tensor = *object(key)->as<Value::Array>()->tensor;
    if (tensor.shape.size() != 1) throw rebuilder_.misdescribed("the storage of a tensor");
    return tensor;
  }

  void define(const Value* key, Tensor tensor) {
    objects_[number(key)] = arena_.make(array_of(std::move(tensor)));
  }

  // A count; for each, (key, device, class) and the data; then views (key, root, offset, elements).
  void read_storages() {
    Cursor cursor(directory_.open("storages"), "a storage");
    for (auto left = number(rebuilder_.unpickle(cursor)); left > 0; --left) {
      const Value* entry = rebuilder_.unpickle(cursor);
      const StorageType type = rebuilder_.storage_type_of(item(entry, 2));
      const Checked size =
          checked_multiply(cursor.number<std::uint64_t>(), info(type.dtype).block_bytes);
      if (!size) throw rebuilder_.misdescribed("the size of a storage");
      define(item(entry, 0), make_storage(cursor.lazy(*size), type, false));
    }
    for (const Value* view : items_of(rebuilder_.unpickle(cursor))) {
      const Tensor& root = storage(item(view, 1));
      const Layout layout{{number(item(view, 3))}, {1}, number(item(view, 2))};
      define(item(view, 0), rebuilder_.windows().open(root.data, {root.dtype, layout}));
    }
  }

  // A count; for each, (key, storage, class) and then the rank, shape, strides and offset in
  // binary.
  void read_tensors() {
    Cursor cursor(directory_.open("tensors"), "a tensor");
    for (auto left = number(rebuilder_.unpickle(cursor)); left > 0; --left) {
      const Value* entry = rebuilder_.unpickle(cursor);
      const auto rank = cursor.number<std::uint32_t>();
      cursor.skip(4);
      arena_.charge(rank);
      Layout layout;
      while (layout.shape.size() < rank) layout.shape.push_back(cursor.number<std::uint64_t>());
      while (layout.strides.size() < rank) layout.strides.push_back(cursor.number<std::int64_t>());
      layout.offset = cursor.number<std::uint64_t>();
      const Tensor& data = storage(item(entry, 1));
      define(item(entry, 0), rebuilder_.windows().open(data.data, {data.dtype, layout}));
    }
  }

  const Directory& directory_;
  Rebuilder& rebuilder_;
  Arena& arena_;
  std::map<std::uint64_t, Value*> objects_;
};

}  // namespace

bool is_legacy_tar(const Directory& directory) {
  return directory.contains("pickle") && directory.contains("storages") &&
         directory.contains("tensors");
}

Value* read_legacy_tar(const Directory& directory, Rebuilder& rebuilder) {
  return TarReader(directory, rebuilder).read();
}

}  // namespace anyweights::torch
