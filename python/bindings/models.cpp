// Opening files.

#include <algorithm>

#include "bindings.h"
#include "formats/safetensors/safetensors.h"
#include "io/file.h"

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

std::optional<nb::dict> metadata_of(const Model& model) {
  const Metadata& metadata = model.checkpoint().metadata;
  if (!metadata.declared && metadata.entries.empty()) return std::nullopt;
  nb::dict entries;
  for (const auto& [key, text, typed] : metadata.entries) entries[nb::cast(key)] = nb::cast(text);
  return entries;
}

Model open_model(const nb::bytes& path, const Limits& limits, const Selection& selection) {
  const std::string name = from_python(path);
  return without_gil([&] {
    Checkpoint checkpoint = open(name, {limits});
    checkpoint.require_weights();
    return Model(spell_out_quantization(select(std::move(checkpoint), selection)));
  });
}

Model open_safetensors(const nb::bytes& path) {
  const std::string name = from_python(path);
  return without_gil([&] { return Model(safetensors::read_as_stored(open_file(name), {})); });
}

Model parse_safetensors(nb::handle data) {
  const auto memory = std::make_shared<Borrowed>(data, false);
  const Source source{"the data", borrow_bytes(memory->span(), memory)};
  return without_gil([&] { return Model(safetensors::read_as_stored(source, {})); });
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
  for (const Tensor& tensor : checkpoint_.tensors) sorted_.push_back(&tensor);
  if (!std::ranges::is_sorted(sorted_, {}, name_of)) std::ranges::sort(sorted_, {}, name_of);
}

const Tensor* Model::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, name_of);
  return found != sorted_.end() && (*found)->name == name ? *found : nullptr;
}

void bind_models(nb::module_& module) {
  nb::class_<Limits>(module, "Limits").def("__init__", make_limits);
  nb::class_<Selection>(module, "Selection").def("__init__", make_selection);

  nb::class_<Model>(module, "Model")
      .def("__len__", [](const Model& model) { return model.sorted().size(); })
      .def("names", names_of, "sorted"_a)
      .def("find", &Model::find, nb::rv_policy::copy)
      .def("tensors", [](const Model& model) { return model.checkpoint().tensors; })
      .def_prop_ro("metadata", metadata_of)
      .def_prop_ro("format", [](const Model& model) { return model.checkpoint().format; })
      .def_prop_ro("notes", [](const Model& model) { return model.checkpoint().notes; });

  module.def("open", open_model);
  module.def("open_safetensors", open_safetensors);
  module.def("parse_safetensors", parse_safetensors);
}

}  // namespace anyweights::bindings
