// From the `Value` graph of a file to Python objects. Only containers, numbers and text are made
// here; for everything else, a `Builder` on the Python side is asked. Nothing is imported by name.

#include <deque>
#include <unordered_map>

#include "anyweights/error_messages.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

using ListKind = Value::List::Kind;

// Hashing a tuple visits a shared part once for each use, and recurses with no limit.
constexpr std::uint64_t kHeaviestKey = 4096;

nb::object checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

nb::object decode(std::string_view text) {
  PyObject* exact = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass");
  if (exact != nullptr) return nb::steal(exact);
  PyErr_Clear();
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

std::span<Value* const> items_of(const Value& node) {
  const auto* list = node.as<Value::List>();
  return list != nullptr ? list->items : std::span<Value* const>();
}

// What can change is made empty and filled later, which unties cycles and keeps the stack flat.
class Converter {
 public:
  Converter(const Model& model, nb::handle builder, const Limits& limits)
      : model_(model), checkpoint_(model.checkpoint()), builder_(builder), limits_(limits) {}

  nb::object run() {
    make_arrays();
    nb::object root = convert(checkpoint_.state.get(), 0).object;
    for (; !unfilled_.empty(); unfilled_.pop_front()) fill(*unfilled_.front());
    for (const auto& [object, attributes] : attributes_)
      builder_.attr("set_attributes")(object, attributes);
    return root;
  }

 private:
  struct Made {
    nb::object object;
    std::uint64_t weight = 1;
  };

  void make_arrays() {
    std::unordered_map<const Bytes*, std::string_view> names;
    for (const Tensor& tensor : checkpoint_.tensors)
      names.try_emplace(tensor.data.get(), tensor.name);
    const std::vector<const Value*> nodes = arrays_under(*checkpoint_.state);
    nb::list requests;
    for (const Value* node : nodes) {
      const Value::Array& array = *node->as<Value::Array>();
      Tensor tensor = model_.loaded_as(*array.tensor);
      tensor.name = names[tensor.data.get()];
      requests.append(
          nb::make_tuple(std::move(tensor), static_cast<int>(array.kind), array.requires_grad));
    }
    const nb::object arrays = builder_.attr("arrays")(requests);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      made_[nodes[i]] = {arrays[i]};
      unfilled_.push_back(nodes[i]);
    }
  }

  const Made& convert(const Value* node, std::uint64_t depth) {
    if (const auto found = made_.find(node); found != made_.end()) return found->second;
    if (depth > limits_.depth) {
      throw over_limit(checkpoint_.path, "its tuples are nested too deeply", limits_,
                       &Limits::depth);
    }
    Made made = std::visit([&](const auto& content) { return Made{make(content, *node, depth)}; },
                           node->content);
    if (nb::isinstance<nb::tuple>(made.object)) {
      for (const Value* part : items_of(*node))
        made.weight = std::min(made.weight + made_[part].weight, kHeaviestKey);
    }
    return made_[node] = std::move(made);
  }

  nb::object value(const Value* node, std::uint64_t depth = 0) {
    return node != nullptr ? convert(node, depth).object : nb::none();
  }

  nb::object key(const Value* node, std::uint64_t depth = 0) {
    const Made& made = convert(node, depth);
    if (made.weight < kHeaviestKey && PyObject_Hash(made.object.ptr()) != -1) return made.object;
    PyErr_Clear();
    throw damaged(checkpoint_.path, "a dict or a set in it has a key that cannot be one");
  }

  nb::object later(const Value& node, nb::object object) {
    unfilled_.push_back(&node);
    return object;
  }

  template <class Scalar>
  nb::object make(const Scalar& content, const Value& /*node*/, std::uint64_t /*depth*/) {
    if constexpr (std::is_arithmetic_v<Scalar>) {
      return nb::cast(content);
    } else if constexpr (std::is_same_v<Scalar, std::string>) {
      return decode(content);
    } else if constexpr (std::is_same_v<Scalar, Value::BigInteger>) {
      return builder_.attr("integer")(nb::bytes(content.bytes.data(), content.bytes.size()));
    } else if constexpr (std::is_same_v<Scalar, Value::Symbol>) {
      return builder_.attr("symbol")(decode(content.name));
    } else {
      return nb::none();  // An `Array` has been made already.
    }
  }

  static nb::object make(const Value::Blob& blob, const Value& /*node*/, std::uint64_t /*depth*/) {
    std::string data(blob.data->size(), '\0');
    without_gil([&] { blob.data->read(0, std::as_writable_bytes(std::span(data))); });
    if (blob.kind == Value::Blob::Kind::text) return decode(data);
    if (blob.kind == Value::Blob::Kind::bytes) return nb::bytes(data.data(), data.size());
    return nb::bytearray(data.data(), data.size());
  }

  nb::object make(const Value::List& list, const Value& node, std::uint64_t depth) {
    if (list.kind == ListKind::list) return later(node, nb::list());
    if (list.kind == ListKind::set) return later(node, nb::set());
    const bool frozen = list.kind == ListKind::frozenset;
    nb::list items;
    for (const Value* part : list.items)
      items.append(frozen ? key(part, depth + 1) : value(part, depth + 1));
    return checked(frozen ? PyFrozenSet_New(items.ptr()) : PyList_AsTuple(items.ptr()));
  }

  nb::object make(const Value::Map& map, const Value& node, std::uint64_t /*depth*/) {
    return later(node, builder_.attr("mapping")(static_cast<int>(map.kind)));
  }

  nb::object make(const Value::Record& record, const Value& node, std::uint64_t depth) {
    const nb::object type = decode(record.type());
    if (record.state == nullptr &&
        PySequence_Contains(builder_.attr("plain_types").ptr(), type.ptr()) == 1) {
      nb::object plain = builder_.attr("plain")(type, value(record.arguments, depth + 1));
      if (!plain.is_none()) return plain;
    }
    return later(node, builder_.attr("record")(type));
  }

  void fill(const Value& node) {
    const nb::object object = made_.at(&node).object;
    for (const Value* part : items_of(node)) {
      if (nb::isinstance<nb::list>(object)) {
        nb::borrow<nb::list>(object).append(value(part));
      } else {
        nb::borrow<nb::set>(object).add(key(part));
      }
    }
    const Value* attributes = nullptr;
    if (const auto* map = node.as<Value::Map>()) {
      for (const auto& [name, entry] : map->entries) object[key(name)] = value(entry);
      attributes = map->attributes;
    }
    if (const auto* array = node.as<Value::Array>()) attributes = array->attributes;
    if (attributes != nullptr) attributes_.emplace_back(object, value(attributes));
    if (const auto* record = node.as<Value::Record>()) {
      object.attr("args") = value(record->arguments);
      object.attr("kwargs") = value(record->keywords);
      object.attr("state") = value(record->state);
      object.attr("items") = value(record->items);
      object.attr("entries") = value(record->entries);
    }
  }

  const Model& model_;
  const Checkpoint& checkpoint_;
  nb::handle builder_;
  const Limits& limits_;
  std::unordered_map<const Value*, Made> made_;
  std::deque<const Value*> unfilled_;
  std::vector<std::pair<nb::object, nb::object>> attributes_;
};

std::optional<std::string> fault_of(const Model& model, unsigned threads) {
  const Execution execution = interruptible(threads);
  const auto fault = without_gil([&] { return fault_of_state(model.original(), execution); });
  return fault ? std::optional(to_python(*fault)) : std::nullopt;
}

}  // namespace

void bind_state(nb::module_& module) {
  module.def("fault_of_state", fault_of);
  module.def("has_state", [](const Model& model) { return model.checkpoint().state != nullptr; });
  module.def("build_state", [](const Model& model, nb::handle builder, const Limits& limits) {
    if (!model.checkpoint().state) throw misuse("the model has nothing but tensors");
    return Converter(model, builder, limits).run();
  });
}

}  // namespace anyweights::bindings
