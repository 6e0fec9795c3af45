// From Python objects to files.

#include <deque>
#include <unordered_map>

#include "anyweights/error_messages.h"
#include "bindings.h"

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

// Makes `Value` nodes of Python objects, so that they are saved as those of a file would be.
// `describe` gives a tag for each object, and then its parts.
class StateMaker {
 public:
  explicit StateMaker(nb::handle describe) : describe_(describe) {}

  std::shared_ptr<const Value> make(nb::handle root) { return {values_, node_for(root)}; }

 private:
  Value* node_for(nb::handle given) {
    if (const auto found = nodes_.find(given.ptr()); found != nodes_.end()) return found->second;
    if (++depth_ > Limits{}.depth) throw misuse("the state is nested too deeply to save");
    Value* node = nodes_[given.ptr()] = &values_->emplace_back();
    if (values_->size() > Limits{}.objects) {
      throw over_limit("the state", "it has too many objects", {}, &Limits::objects);
    }
    alive_.append(given);
    node->content = content_of(nb::cast<nb::tuple>(describe_(given)));
    --depth_;
    return node;
  }

  Value* optional(nb::handle given) { return given.is_none() ? nullptr : node_for(given); }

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
      for (const nb::handle item : nb::cast<nb::list>(parts[2]))
        list.items.push_back(node_for(item));
      return list;
    }
    if (tag == "map") {
      Value::Map map{kind<Value::Map::Kind>(parts[1]), {}, optional(parts[3])};
      for (const auto [key, entry] : nb::cast<nb::dict>(parts[2])) {
        map.entries.emplace_back(node_for(key), node_for(entry));
      }
      return map;
    }
    if (tag == "record") {
      return Value::Record{node_for(parts[1]), node_for(parts[2]), optional(parts[3]),
                           optional(parts[4]), optional(parts[5]), optional(parts[6])};
    }
    return Value::None{};
  }

  nb::handle describe_;
  std::shared_ptr<std::deque<Value>> values_ = std::make_shared<std::deque<Value>>();
  std::unordered_map<PyObject*, Value*> nodes_;
  nb::list alive_;  // So that no address in `nodes_` is used again.
  std::uint64_t depth_ = 0;
};

ConvertReport save_state(nb::handle root, nb::handle describe, const Texts& metadata,
                         const nb::bytes& path, const ConvertOptions& given) {
  Checkpoint model = from_state(StateMaker(describe).make(root));
  model.metadata = metadata_from(metadata);
  ConvertOptions options = for_one_call(given);
  options.weights_alone = true;
  const std::string name = from_python(path);
  return without_gil([&] { return write(std::move(model), name, options); });
}

void save_safetensors(const nb::dict& tensors, const Texts& metadata, const nb::bytes& path,
                      const ConvertOptions& given) {
  const Checkpoint model = checkpoint_from(tensors, metadata);
  const SaveOptions options = for_one_call(given).save;
  const std::string name = from_python(path);
  without_gil([&] { safetensors::save_verbatim(model, name, options); });
}

nb::bytes serialize(const nb::dict& tensors, const Texts& metadata) {
  const BytesPtr file = safetensors::serialize_verbatim(checkpoint_from(tensors, metadata));
  nb::bytes result(static_cast<const void*>(nullptr), file->size());
  const std::span memory(static_cast<std::byte*>(const_cast<void*>(result.data())), result.size());
  const Tensor whole{"the file", DType::U8, {file->size()}, file};
  const Execution execution = interruptible(0);
  without_gil([&] { read_into({&whole, 1}, {&memory, 1}, execution); });
  return result;
}

// It keeps the notes on losses, which `Writer` only passes on.
class NotingWriter {
 public:
  NotingWriter(const nb::bytes& path, const ConvertOptions& options)
      : writer_(from_python(path), noting(for_one_call(options).save)) {}

  void add(std::string name, Tensor tensor) {
    tensor.name = std::move(name);
    without_gil([&] { writer_.add(tensor); });
  }

  nb::tuple finish(const Texts& metadata) {
    nb::list paths;
    for (const SavedFile& file :
         without_gil([&] { return writer_.finish(metadata_from(metadata)); })) {
      paths.append(path_to_python(file.path));
    }
    return nb::make_tuple(paths, *losses_);
  }

 private:
  SaveOptions noting(SaveOptions options) const {
    options.on_note = [losses = losses_](const Note& note) {
      if (note.is_loss()) losses->push_back(to_python(note));
    };
    return options;
  }

  std::shared_ptr<std::vector<std::string>> losses_ = std::make_shared<std::vector<std::string>>();
  Writer writer_;
};

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<NotingWriter>(module, "Writer")
      .def(nb::init<const nb::bytes&, const ConvertOptions&>())
      .def("add", &NotingWriter::add)
      .def("finish", &NotingWriter::finish, "metadata"_a.none());

  module.def("save", save_state, "root"_a.none(), "describe"_a, "metadata"_a.none(), "path"_a,
             "options"_a);
  module.def("save_safetensors", save_safetensors, "tensors"_a, "metadata"_a.none(), "path"_a,
             "options"_a);
  module.def("serialize", serialize, "tensors"_a, "metadata"_a.none());
}

}  // namespace anyweights::bindings
