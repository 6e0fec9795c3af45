#include "formats/torch/nested.h"

#include <algorithm>
#include <map>
#include <vector>

#include "codecs/pickle/pickle.h"
#include "codecs/zip.h"
#include "core/names.h"
#include "formats/format.h"
#include "formats/keras/keras.h"
#include "formats/numpy/header.h"
#include "formats/numpy/numpy.h"
#include "formats/python_objects/children.h"
#include "formats/safetensors/safetensors.h"
#include "formats/torch/layouts.h"
#include "io/cursor.h"

namespace anyweights::torch {
namespace {

constexpr std::uint64_t kShortestNestedFile = 64;

// What looking into a file counts for, against `Limits::objects`, and how many of its bytes count
// as one more.
constexpr std::uint64_t kCostOfANestedFile = 64;
constexpr std::uint64_t kNestedBytesPerObject = 4096;

// Keras 3 pickles getattr(Class, "_unpickle_model")(BytesIO), and Keras 2 a call with an array.
bool is_keras_loader(const Value::Record& call) {
  const auto* method = record_of(call.callable, "builtins.getattr");
  return (method != nullptr && text_of(item(method->arguments, 1)) == "_unpickle_model") ||
         call.type().ends_with(".pickle_utils.deserialize_model_from_bytecode");
}

// The bytes that a node stands for, or null.
BytesPtr file_in(const Value* node) {
  if (const auto* call = as<Value::Record>(node); call != nullptr && is_keras_loader(*call)) {
    node = item(call->arguments, 0);
    if (const auto* array = as<Value::Array>(node)) return array->tensor->data;
  }
  if (const auto* buffer = record_of(node, "_io.BytesIO")) node = item(buffer->state, 0);
  const auto* blob = as<Value::Blob>(node);
  return blob != nullptr && blob->kind != Value::Blob::Kind::text ? blob->data : nullptr;
}

bool may_be_file(const Value& node) {
  const BytesPtr bytes = file_in(&node);
  return bytes && bytes->size() >= kShortestNestedFile && bytes->absence() == nullptr;
}

class NestedFiles {
 public:
  // These pickles have been audited as the bytes that they were.
  NestedFiles(Arena& arena, const OpenOptions& options)
      : arena_(arena), options_(options), rebuilder_(arena, nullptr) {}

  // Returns whether any was opened.
  bool open_under(const Value* root) {
    bool any = false;
    for (std::vector<const Value*> roots = {root}; !roots.empty();) {
      const std::vector<const Value*> nodes = python::find_nodes(roots.back(), may_be_file);
      roots.pop_back();
      for (const Value* node : nodes) {
        const BytesPtr bytes = file_in(node);
        if (!bytes) continue;
        const auto [known, fresh] = opened_.try_emplace(bytes);
        if (fresh) known->second = with_tensors({arena_.file(), bytes});
        if (known->second == nullptr) continue;
        arena_.charge(items_of(known->second).size() + entries_of(known->second).size());
        const_cast<Value*>(node)->content = known->second->content;  // The arena is ours to change.
        if (fresh) roots.push_back(node);
        any = true;
      }
    }
    return any;
  }

  std::set<Note>& notes() { return rebuilder_.notes(); }

 private:
  // Null unless it is whole, and may hold tensors.
  const Value* with_tensors(const Source& source) {
    const auto is_promising = [](const Value& node) {
      return node.as<Value::Array>() != nullptr || may_be_file(node);
    };
    try {
      const std::size_t passed_over = rebuilder_.passed_over().size();
      const Value* root = read(ModelFile::alone(source));
      if (root == nullptr || rebuilder_.passed_over().size() > passed_over) return nullptr;
      return python::find_nodes(root, is_promising).empty() ? nullptr : root;
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io || error.kind() == Error::Kind::limit) throw;
      return nullptr;
    }
  }

  Value* read(const ModelFile& file) {
    if (looks_like_zip(file.head)) return read_archive(file);
    for (const Format& format : {keras::hdf5_format(), safetensors::format()}) {
      if (!format.probe_file(file)) continue;
      charge_for(*file.bytes);
      return as_dict(format.read_file(file, options_));
    }
    const bool is_array = file.head.starts_with(numpy::kMagic);
    if (!is_array && !pickle::starts_with_protocol(file.head)) return nullptr;
    charge_for(*file.bytes);
    if (is_array) return numpy::read_arrays(file, rebuilder_);
    if (looks_like_legacy_stream(file.head)) return read_legacy_stream(file, rebuilder_);
    const std::size_t first = arena_.nodes().size();
    Cursor cursor(file, "a nested pickle");
    Value* root = rebuilder_.unpickle(cursor);
    rebuilder_.rebuild_from(first);
    return cursor.remaining() == 0 ? root : nullptr;
  }

  Value* read_archive(const Source& zip) {
    charge_for(*zip.bytes);
    const Archive::Members members = read_zip(zip, arena_.limits());
    for (const auto& member : members)
      arena_.charge(1 + (member.second->size() / kNestedBytesPerObject));
    const Archive archive(zip.name, members);
    if (find_top_folder(archive, "constants.pkl")) return read_script_zip(archive, rebuilder_);
    if (find_top_folder(archive, "data.pkl")) return read_saved_zip(archive, rebuilder_);
    if (numpy::archive_format().probe_directory(archive)) {
      return numpy::read_members(archive, rebuilder_);
    }
    const Format keras = keras::format();
    return keras.probe_directory(archive) ? as_dict(keras.read_directory(archive, options_))
                                          : nullptr;
  }

  void charge_for(const Bytes& file) {
    arena_.charge(kCostOfANestedFile + (file.size() / kNestedBytesPerObject));
  }

  Value* as_dict(Checkpoint model) {
    if (!model.faults.empty()) return nullptr;
    Value::Map map;
    for (Tensor& tensor : model.tensors) {
      Value* name = arena_.make(tensor.name);
      map.entries.emplace_back(name, arena_.make(array_of(std::move(tensor))));
    }
    return arena_.make(std::move(map));
  }

  Arena& arena_;
  const OpenOptions& options_;
  Rebuilder rebuilder_;
  std::map<BytesPtr, const Value*> opened_;
};

}  // namespace

void open_nested_files(const Value* root, Arena& arena, const OpenOptions& options,
                       std::set<Note>& notes) {
  const auto is_blob = [](const Value& node) { return node.as<Value::Blob>() != nullptr; };
  if (std::ranges::none_of(arena.nodes(), is_blob)) return;
  NestedFiles files(arena, options);
  if (!files.open_under(root)) return;
  notes.merge(files.notes());
  notes.emplace("nested_files",
                "some of its bytes are whole files, such as a pickle or a Keras model. They are "
                "read as the tensors and values in them, and no longer as bytes.",
                true);
}

}  // namespace anyweights::torch
