// From Python objects to files.

#include <unordered_map>

#include "bindings.h"
#include "core/arena.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "formats/common/writing.h"
#include "formats/python_objects/flatten.h"
#include "formats/safetensors/safetensors.h"
#include "io/memory.h"
#include "jobs/save.h"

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

// Makes `Value` nodes of Python objects, so that they are saved as those of a file would be.
// `describe` gives a tag for each object, and then its parts.
class Mirror {
 public:
  explicit Mirror(nb::handle describe) : describe_(describe) {}

  Checkpoint checkpoint(nb::handle root) { return python::flatten(arena_, mirror(root)); }

 private:
  Value* mirror(nb::handle given) {
    if (const auto found = nodes_.find(given.ptr()); found != nodes_.end()) return found->second;
    if (++depth_ > arena_->limits().depth) throw misuse("the state is nested too deeply to save");
    Value* node = nodes_[given.ptr()] = arena_->make(Value::None{});
    alive_.append(given);
    node->content = content_of(nb::cast<nb::tuple>(describe_(given)));
    --depth_;
    return node;
  }

  Value* optional(nb::handle given) { return given.is_none() ? nullptr : mirror(given); }

  template <class Kind>
  static Kind kind(nb::handle number) {
    return static_cast<Kind>(nb::cast<int>(number));
  }

  static std::string bytes(nb::handle given) { return from_python(nb::cast<nb::bytes>(given)); }

  Value::Content content_of(const nb::tuple& parts) {
    const auto tag = nb::cast<std::string>(parts[0]);
    if (tag == "text") return bytes(parts[1]);
    if (tag == "bool") return nb::cast<bool>(parts[1]);
    if (tag == "int") return nb::cast<std::int64_t>(parts[1]);
    if (tag == "float") return nb::cast<double>(parts[1]);
    if (tag == "big") return Value::BigInteger{bytes(parts[1])};
    if (tag == "symbol") return Value::Symbol{bytes(parts[1])};
    if (tag == "blob")
      return Value::Blob{kind<Value::Blob::Kind>(parts[1]), own_bytes(bytes(parts[2]))};
    if (tag == "array") {
      return Value::Array{std::make_shared<Tensor>(nb::cast<Tensor>(parts[2])),
                          kind<Value::Array::Kind>(parts[1]), nb::cast<bool>(parts[3])};
    }
    if (tag == "list") {
      Value::List list{kind<Value::List::Kind>(parts[1])};
      for (const nb::handle item : nb::cast<nb::list>(parts[2])) list.items.push_back(mirror(item));
      return list;
    }
    if (tag == "map") {
      Value::Map map{kind<Value::Map::Kind>(parts[1]), {}, optional(parts[3])};
      for (const auto [key, entry] : nb::cast<nb::dict>(parts[2])) {
        map.entries.emplace_back(mirror(key), mirror(entry));
      }
      return map;
    }
    if (tag == "record") {
      return Value::Record{mirror(parts[1]),   mirror(parts[2]),   optional(parts[3]),
                           optional(parts[4]), optional(parts[5]), optional(parts[6])};
    }
    return Value::None{};
  }

  nb::handle describe_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>("the state", Limits{});
  std::unordered_map<PyObject*, Value*> nodes_;
  nb::list alive_;  // So that no address in `nodes_` is used again.
  std::uint64_t depth_ = 0;
};

void make_options(SaveOptions* self, std::string format, const std::string& max_shard_size,
                  bool tied_once, bool force, bool sync, bool dry_run, unsigned threads,
                  bool checksum) {
  const std::uint64_t shard_size = max_shard_size.empty() ? 0 : parse_size(max_shard_size);
  new (self) SaveOptions{
      std::move(format),      shard_size, tied_once ? Tied::once : Tied::copy, force, sync, dry_run,
      interruptible(threads), checksum};
}

nb::tuple save_state(nb::handle root, nb::handle describe, const Texts& metadata,
                     const nb::bytes& path, const SaveOptions& options) {
  Checkpoint checkpoint = Mirror(describe).checkpoint(root);
  checkpoint.metadata = metadata_from(metadata);
  const Target target = resolve_target(from_python(path), options, false);
  const Output output =
      without_gil([&] { return plan_saving(std::move(checkpoint), target, options); });
  const std::vector<SavedFile> files = without_gil([&] { return write_output(output, options); });
  return nb::make_tuple(paths_of(files), output.notes);
}

// As the reference library writes it, whatever keys the metadata has.
OutputFile lay_out_verbatim(const std::string& path, const nb::dict& tensors,
                            const Texts& metadata) {
  const Checkpoint checkpoint = checkpoint_from(tensors, metadata);
  const Format format = safetensors::format();
  SaveCheck check(format);
  std::vector<const Tensor*> listed;
  for (const Tensor& tensor : checkpoint.tensors) {
    check.admit(tensor);
    listed.push_back(&tensor);
  }
  return safetensors::lay_out_file(path, listed, checkpoint.metadata);
}

void save_safetensors(const nb::dict& tensors, const Texts& metadata, const nb::bytes& path,
                      const SaveOptions& options) {
  Output output;
  output.files.push_back(lay_out_verbatim(from_python(path), tensors, metadata));
  without_gil([&] { write_output(output, options); });
}

nb::bytes serialize(const nb::dict& tensors, const Texts& metadata) {
  const OutputFile file = lay_out_verbatim("the data", tensors, metadata);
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
           "sync"_a, "dry_run"_a, "threads"_a, "checksum"_a);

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

  module.def("save", save_state, "root"_a.none(), "describe"_a, "metadata"_a.none(), "path"_a,
             "options"_a);
  module.def("save_safetensors", save_safetensors, "tensors"_a, "metadata"_a.none(), "path"_a,
             "options"_a);
  module.def("serialize", serialize, "tensors"_a, "metadata"_a.none());
}

}  // namespace anyweights::bindings
