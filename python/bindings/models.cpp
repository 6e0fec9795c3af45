// Opening files.

#include <algorithm>

#include "anyweights/suggest.h"
#include "anyweights/text.h"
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

BytesPtr borrowed_from(nb::handle data) {
  const auto memory = std::make_shared<Borrowed>(data, false);
  return borrow_bytes(memory->span(), memory);
}

// A scale is spelled out last, so that no cast rounds it.
Model as_loaded(Checkpoint model, const Selection& selection, bool as_reals,
                std::optional<DType> dtype) {
  model.require_weights();
  if (as_reals)
    model = dtype ? dequantize_for(std::move(model), *dtype) : dequantize(std::move(model));
  std::optional<CastModel> cast;
  if (dtype) cast = cast_model(select(model, selection), *dtype);
  model = plain_tensors(std::move(model), selection);
  model.folder.reset();  // Nothing more reads its files, which would stay open.
  if (!cast) return Model(std::move(model));
  cast->model.folder.reset();
  cast->model = spell_out_quantization(std::move(cast->model));
  return {std::move(*cast), std::move(model)};
}

// With `content`, the path is only a name.
Model open_model(const nb::bytes& path, const Limits& limits, Selection selection, bool as_reals,
                 const std::string& variant, const std::optional<std::string>& dtype_name,
                 nb::handle content, const std::vector<nb::bytes>& lora) {
  std::vector<Lora> adapters;
  adapters.reserve(lora.size());
  for (const nb::bytes& text : lora) adapters.push_back(Lora::parse(from_python(text)));
  const std::string name = from_python(path);
  const auto dtype = dtype_name ? std::optional(dtype_from(*dtype_name)) : std::nullopt;
  const BytesPtr bytes = content.is_none() ? nullptr : borrowed_from(content);
  return without_gil([&] {
    const OpenOptions options = opening(limits, variant);
    Checkpoint model = bytes ? open(bytes, name, options) : open(name, options);
    model = apply_adapters_under(std::move(model), selection, adapters, options, dtype);
    return as_loaded(std::move(model), selection, as_reals, dtype);
  });
}

Model open_safetensors(const nb::bytes& path) {
  const std::string name = from_python(path);
  return without_gil([&] { return Model(safetensors::open_verbatim(name, opening())); });
}

Model parse_safetensors(nb::handle data) {
  const BytesPtr bytes = borrowed_from(data);
  return without_gil([&] { return Model(safetensors::open_verbatim(bytes, "the data")); });
}

void save_buffer(nb::handle data, const nb::bytes& path, bool force, bool dry_run) {
  const BytesPtr bytes = borrowed_from(data);
  const std::string name = from_python(path);
  const SaveOptions options{.force = force, .dry_run = dry_run, .execution = interruptible(0)};
  without_gil([&] { save_bytes(bytes, name, options); });
}

std::vector<std::string_view> written_extensions() {
  std::vector<std::string_view> all;
  for (const FormatInfo& format : formats()) {
    if (format.writable) all.insert(all.end(), format.extensions.begin(), format.extensions.end());
  }
  return all;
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

Model::Model(CastModel cast, Checkpoint original) : Model(std::move(cast.model)) {
  report_ = std::move(cast.report);
  for (const Tensor& tensor : original.tensors) {
    const Tensor* changed = find(tensor.name);
    if (changed != nullptr && changed->dtype != tensor.dtype) {
      casts_.try_emplace({tensor.data, tensor.dtype, tensor.shape}, *changed);
    }
  }
  original_ = std::move(original);
}

Tensor Model::loaded_as(const Tensor& array) const {
  if (casts_.empty()) return array;
  const auto found = casts_.find({array.data, array.dtype, array.shape});
  return found != casts_.end() ? found->second : array;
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
      .def("cast_report", &Model::cast_report)
      .def_prop_ro("metadata", metadata_of)
      .def_prop_ro("format", [](const Model& model) { return model.checkpoint().format; })
      .def_prop_ro("notes", [](const Model& model) { return to_python(model.checkpoint().notes); })
      .def_prop_ro("note_codes",
                   [](const Model& model) { return codes_of(model.checkpoint().notes); });

  module.def("open", open_model, "path"_a, "limits"_a, "selection"_a, "dequantize"_a,
             "variant"_a = "", "dtype"_a = nb::none(), "content"_a = nb::none(),
             "lora"_a = nb::list());
  module.def("written_extensions", written_extensions);
  module.def("without_secrets", [](const nb::bytes& path) {
    return path_to_python(without_secrets(from_python(path)));
  });
  module.def("save_bytes", save_buffer, "data"_a, "path"_a, "force"_a, "dry_run"_a);
  module.def("printable", printable);
  module.def("open_safetensors", open_safetensors);
  module.def("parse_safetensors", parse_safetensors);
}

}  // namespace anyweights::bindings
