// From Python objects to files.

#include <unordered_map>

#include "bindings.h"
#include "core/arena.h"
#include "core/errors.h"
#include "formats/python/flatten.h"
#include "formats/save.h"
#include "io/memory.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

// Sorted, so that equal dicts give equal files.
using Texts = std::optional<std::map<std::string, std::string>>;

Metadata metadata_from(const Texts& texts) {
  Metadata metadata;
  if (!texts) return metadata;
  metadata.declared = true;
  for (const auto& [key, text] : *texts) metadata.entries.push_back({key, text});
  return metadata;
}

Checkpoint checkpoint_from(const nb::dict& tensors, const Texts& metadata) {
  Checkpoint checkpoint;
  checkpoint.metadata = metadata_from(metadata);
  checkpoint.tensors.reserve(tensors.size());
  for (const auto [name, tensor] : tensors) {
    checkpoint.tensors.push_back(nb::cast<Tensor>(tensor));
    checkpoint.tensors.back().name = nb::cast<std::string>(name);
  }
  return checkpoint;
}

nb::list paths_of(const std::vector<SavedFile>& files) {
  nb::list paths;
  for (const SavedFile& file : files) paths.append(path_to_python(file.path));
  return paths;
}

// Mirrors dicts, lists and tuples as `Value` nodes, so that names follow the same rule as in a
// file.
class Mirror {
 public:
  explicit Mirror(nb::handle simplify) : simplify_(simplify) {}

  nb::tuple flatten(nb::handle root) {
    Checkpoint checkpoint = python::flatten(arena_, mirror(root, 0));
    nb::dict tensors;
    for (Tensor& tensor : checkpoint.tensors) {
      const nb::object name = nb::cast(tensor.name);
      tensors[name] = nb::cast(std::move(tensor));
    }
    return nb::make_tuple(tensors, checkpoint.extras);
  }

 private:
  Value* mirror(nb::handle given, std::uint64_t depth) {
    if (const auto found = nodes_.find(given.ptr()); found != nodes_.end()) return found->second;
    if (depth > arena_->limits().depth) throw misuse("the state is nested too deeply to save");
    Value* node = nodes_[given.ptr()] = arena_->make(Value::None{});
    alive_.append(given);
    const nb::object object = simplify_(given);
    if (nb::isinstance<Tensor>(object)) {
      node->content = Value::Array{std::make_shared<Tensor>(nb::cast<Tensor>(object))};
    } else if (nb::isinstance<nb::dict>(object)) {
      Value::Map map;
      for (const auto [key, entry] : nb::borrow<nb::dict>(object)) {
        map.entries.emplace_back(mirror(key, depth + 1), mirror(entry, depth + 1));
      }
      node->content = std::move(map);
    } else if (nb::isinstance<nb::list>(object)) {
      Value::List list;
      for (const nb::handle part : object) list.items.push_back(mirror(part, depth + 1));
      node->content = std::move(list);
    } else {
      node->content = nb::cast<std::string>(object);
    }
    return node;
  }

  nb::handle simplify_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>("the state", Limits{});
  std::unordered_map<PyObject*, Value*> nodes_;
  nb::list alive_;  // So that no address in `nodes_` is used again.
};

void make_options(SaveOptions* self, std::string format, const std::string& max_shard_size,
                  bool tied_once, bool force, bool sync, bool dry_run, unsigned threads) {
  const std::uint64_t shard_size = max_shard_size.empty() ? 0 : parse_size(max_shard_size);
  new (self) SaveOptions{
      std::move(format),     shard_size, tied_once ? Tied::once : Tied::copy, force, sync, dry_run,
      interruptible(threads)};
}

nb::list save_tensors(const nb::dict& tensors, const Texts& metadata, const nb::bytes& path,
                      const SaveOptions& options) {
  const Checkpoint checkpoint = checkpoint_from(tensors, metadata);
  const std::string name = from_python(path);
  return paths_of(without_gil([&] { return save(checkpoint, name, options); }));
}

nb::bytes serialize(const nb::dict& tensors, const Texts& metadata) {
  const Checkpoint checkpoint = checkpoint_from(tensors, metadata);
  const Target target = resolve_target("the data", {.format = "safetensors"}, false);
  const OutputFile file = lay_out(checkpoint, target, {}).files.front();
  nb::bytes result(static_cast<const void*>(nullptr), file.size());
  const std::span memory(static_cast<std::byte*>(const_cast<void*>(result.data())), result.size());
  const Execution execution = interruptible(0);
  without_gil([&] {
    prefer_huge_pages(memory);
    for (const OutputFile::Part& part : file.parts) {
      read({part.tensor.value_or(""), DType::U8, {}, part.data}, 0,
           memory.subspan(part.offset, part.data->size()), execution);
    }
  });
  return result;
}

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<SaveOptions>(module, "SaveOptions")
      .def("__init__", make_options, "format"_a, "max_shard_size"_a, "tied_once"_a, "force"_a,
           "sync"_a, "dry_run"_a, "threads"_a);

  nb::class_<Writer>(module, "Writer")
      .def("__init__",
           [](Writer* self, const nb::bytes& path, const SaveOptions& options) {
             new (self) Writer(from_python(path), options);
           })
      .def("add",
           [](Writer& writer, std::string name, Tensor tensor) {
             tensor.name = std::move(name);
             without_gil([&] { writer.add(tensor); });
           })
      .def(
          "finish",
          [](Writer& writer, const Texts& metadata) {
            return paths_of(without_gil([&] { return writer.finish(metadata_from(metadata)); }));
          },
          "metadata"_a.none());

  module.def(
      "flatten",
      [](nb::handle root, nb::handle simplify) { return Mirror(simplify).flatten(root); },
      "root"_a.none(), "simplify"_a);
  module.def("save", save_tensors, "tensors"_a, "metadata"_a.none(), "path"_a, "options"_a);
  module.def("serialize", serialize, "tensors"_a, "metadata"_a.none());
}

}  // namespace anyweights::bindings
