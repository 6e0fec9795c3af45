// Opening files.

#include <algorithm>

#include "anyweights/suggest.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

std::string_view name_of(const Tensor* tensor) { return tensor->name; }

nb::list names_of(const Model& model, bool sorted) {
  const std::vector<Tensor>& tensors = model.checkpoint().tensors;
  nb::list names;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    names.append(sorted ? model.sorted()[i]->name : tensors[i].name);
  return names;
}

// Tokens are often parts of characters.
nb::object text_to_python(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object typed_to_python(const TypedValue& value) {
  nb::list items;
  const auto append = [&]<class T>(const T& item) {
    if constexpr (std::is_same_v<T, TypedValue>) {
      items.append(typed_to_python(item));
    } else if constexpr (std::is_same_v<T, std::string>) {
      items.append(text_to_python(item));
    } else {
      value.dtype == DType::BOOL ? items.append(item != 0) : items.append(item);
    }
  };
  std::visit([&](const auto& values) { std::ranges::for_each(values, append); }, value.items);
  return value.is_list ? nb::object(items) : nb::object(items[0]);
}

std::optional<nb::dict> metadata_of(const Model& model) {
  const Metadata& metadata = model.checkpoint().metadata;
  if (!metadata.declared && metadata.entries.empty()) return std::nullopt;
  nb::dict entries;
  for (const auto& [key, text, typed] : metadata.entries) {
    entries[text_to_python(key)] = typed ? typed_to_python(*typed) : text_to_python(text);
  }
  return entries;
}

Model open_model(const nb::bytes& path, const Limits& limits, const Selection& selection,
                 bool as_reals) {
  const std::string name = from_python(path);
  return without_gil([&] {
    Checkpoint checkpoint = open(name, opening(limits));
    checkpoint.require_weights();
    checkpoint.folder.reset();  // Nothing here reads its files, which would stay open.
    return Model(plain_tensors(std::move(checkpoint), selection, as_reals));
  });
}

Model open_safetensors(const nb::bytes& path) {
  const std::string name = from_python(path);
  return without_gil([&] { return Model(safetensors::open_verbatim(name, opening())); });
}

Model parse_safetensors(nb::handle data) {
  const auto memory = std::make_shared<Borrowed>(data, false);
  const BytesPtr bytes = borrow_bytes(memory->span(), memory);
  return without_gil([&] { return Model(safetensors::open_verbatim(bytes, "the data")); });
}

void make_limits(Limits* self, const std::map<std::string, std::uint64_t>& settings) {
  Limits limits;
  for (const auto& [name, value] : settings) limits.set(name, value);
  new (self) Limits(limits);
}

void make_selection(Selection* self, std::string root, std::vector<std::string> select,
                    std::vector<std::string> exclude,
                    const std::vector<std::pair<std::string, std::string>>& rename) {
  new (self) Selection{std::move(root), std::move(select), std::move(exclude)};
  for (const auto& [pattern, text] : rename) self->rename.push_back({pattern, text});
}

}  // namespace

Model::Model(Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {
  sorted_.reserve(checkpoint_.tensors.size());
  for (Tensor& tensor : checkpoint_.tensors) {
    if (info(tensor.dtype).kind == DTypeInfo::Kind::quantized) {
      blocks_[tensor.name] = tensor;
      tensor = cast(tensor, DType::F32);
    }
    sorted_.push_back(&tensor);
  }
  if (!std::ranges::is_sorted(sorted_, {}, name_of)) std::ranges::sort(sorted_, {}, name_of);
}

const Tensor* Model::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, name_of);
  return found != sorted_.end() && (*found)->name == name ? *found : nullptr;
}

const Tensor* Model::find_stored(std::string_view name) const {
  const auto found = blocks_.find(name);
  return found != blocks_.end() ? &found->second : find(name);
}

void bind_models(nb::module_& module) {
  nb::class_<Limits>(module, "Limits").def("__init__", make_limits);
  nb::class_<Selection>(module, "Selection").def("__init__", make_selection);

  nb::class_<Model>(module, "Model")
      .def("__len__", [](const Model& model) { return model.sorted().size(); })
      .def("names", names_of, "sorted"_a)
      .def("find", &Model::find, nb::rv_policy::copy)
      .def("find_stored", &Model::find_stored, nb::rv_policy::copy)
      .def("did_you_mean",
           [](const Model& model, std::string_view name) {
             return did_you_mean(name, model.sorted(), {}, name_of);
           })
      .def("tensors", [](const Model& model) { return model.checkpoint().tensors; })
      .def_prop_ro("metadata", metadata_of)
      .def_prop_ro("format", [](const Model& model) { return model.checkpoint().format; })
      .def_prop_ro("notes", [](const Model& model) { return to_python(model.checkpoint().notes); })
      .def_prop_ro("note_codes",
                   [](const Model& model) { return codes_of(model.checkpoint().notes); });

  module.def("open", open_model);
  module.def("without_secrets", [](const nb::bytes& path) {
    return path_to_python(without_secrets(from_python(path)));
  });
  module.def("open_safetensors", open_safetensors);
  module.def("parse_safetensors", parse_safetensors);
}

}  // namespace anyweights::bindings
