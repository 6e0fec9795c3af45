// Lazy tensors, and the memory that they are read into or made from.

#include <array>
#include <deque>

#include "anyweights/error_messages.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

int lend_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Buffer& buffer = *nb::inst_ptr<Buffer>(self);
  return PyBuffer_FillInfo(view, self, buffer.data.get(), static_cast<Py_ssize_t>(buffer.size), 0,
                           flags);
}

Tensor sliced(const Tensor& tensor,
              const std::vector<std::tuple<std::uint64_t, std::uint64_t, std::int64_t>>& steps,
              Shape shape) {
  std::vector<Range> ranges;
  ranges.reserve(steps.size());
  for (const auto& [start, count, step] : steps) ranges.push_back({start, count, step});
  Tensor part = slice(tensor, ranges);
  if (element_count(shape) != element_count(part.shape))
    throw misuse("the shape does not fit the slice");
  part.shape = std::move(shape);
  return part;
}

// The same tensor, read through a mapping of its file if there can be one.
Tensor through_mapping(Tensor tensor) {
  if (const std::optional<Buffer> mapping = tensor.data->map()) {
    tensor.data = borrow_bytes(mapping->span(), mapping->data);
  }
  return tensor;
}

// Its bytes, with the last dimension counted in bytes; or flat, if a row is not whole blocks.
Tensor as_bytes(const Tensor& tensor) {
  const DTypeInfo& type = info(tensor.dtype);
  Shape shape = tensor.shape;
  if (shape.empty() || shape.back() % type.block_elements != 0) {
    shape = {tensor.data->size()};
  } else {
    shape.back() = shape.back() / type.block_elements * type.block_bytes;
  }
  return {tensor.name, DType::U8, std::move(shape), tensor.data};
}

Tensor from_memory(std::uintptr_t address, std::string_view dtype, const Shape& shape,
                   const std::vector<std::int64_t>& strides, nb::handle /*owner*/) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): this is how frameworks give their memory.
  return borrow_array(reinterpret_cast<const std::byte*>(address), dtype_from(dtype), shape,
                      strides);
}

Tensor from_span(std::uintptr_t address, std::size_t size, std::string_view dtype, Shape shape) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): this is how the safetensors API gives memory.
  const auto* start = reinterpret_cast<const std::byte*>(address);
  return {{}, dtype_from(dtype), std::move(shape), borrow_bytes({start, size})};
}

// Tied tensors give the very same object.
nb::list fetch(const std::vector<Tensor>& tensors, bool mapped, bool verify, unsigned threads) {
  const Execution execution = interruptible(threads);
  std::vector<Buffer> buffers = without_gil(
      [&] { return mapped ? map(tensors, execution, verify) : load(tensors, execution, verify); });
  const std::vector<std::size_t> ties = find_ties(tensors);
  nb::list objects;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    objects.append(ties[i] == i ? nb::cast(std::move(buffers[i])) : nb::object(objects[ties[i]]));
  }
  return objects;
}

void read_part(const Tensor& tensor, std::uint64_t offset, nb::handle out, unsigned threads) {
  const Borrowed memory(out, true);
  const Execution execution = interruptible(threads);
  without_gil([&] { read(tensor, offset, memory.span(), execution); });
}

void fill(const std::vector<Tensor>& tensors, const std::vector<nb::object>& targets,
          unsigned threads) {
  std::deque<Borrowed> borrowed;
  std::vector<std::span<std::byte>> memories;
  memories.reserve(targets.size());
  for (const nb::object& target : targets)
    memories.push_back(borrowed.emplace_back(target, true).span());
  const Execution execution = interruptible(threads);
  without_gil([&] { read_into(tensors, memories, execution); });
}

using Runs = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

Tensor take_share(const Tensor& tensor, const std::vector<Runs>& runs) {
  std::vector<std::vector<Range>> ranges(runs.size());
  for (std::size_t axis = 0; axis < runs.size(); ++axis) {
    for (const auto& [start, count] : runs[axis]) ranges[axis].push_back({start, count});
  }
  return share_of(tensor, ranges);
}

std::optional<Tensor> try_cast(const Tensor& tensor, std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (dtype == tensor.dtype) return tensor;
  if (!dtype || !is_cast_target(*dtype) || !is_cast_target(tensor.dtype)) return {};
  return cast(tensor, *dtype);
}

std::map<std::string, Tensor> quantization_of(const Tensor& tensor) {
  std::map<std::string, Tensor> parameters;
  if (!tensor.quantization) return parameters;
  for (const Tensor& parameter : tensor.quantization->parameters) {
    parameters.emplace(parameter.name, parameter);
  }
  return parameters;
}

}  // namespace

void bind_tensors(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(lend_buffer)}, {}}};
  nb::class_<Buffer>(module, "Buffer", nb::type_slots(slots.data()))
      .def("__len__", [](const Buffer& buffer) { return buffer.size; });

  nb::class_<Tensor>(module, "Tensor")
      .def_ro("name", &Tensor::name)
      .def_ro("shape", &Tensor::shape)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return info(tensor.dtype).name; })
      .def_prop_ro("nbytes", [](const Tensor& tensor) { return tensor.data->size(); })
      .def_prop_ro("is_mappable",
                   [](const Tensor& tensor) {
                     return !tensor.data->traits().remote && tensor.data->location().has_value();
                   })
      .def_prop_ro("quantization", quantization_of)
      .def_prop_ro("is_meta",
                   [](const Tensor& tensor) {
                     const Error* absence = tensor.data->absence();
                     return absence != nullptr && absence->code() == "meta_tensor";
                   })
      .def("sliced", sliced)
      .def("through_mapping", through_mapping)
      .def("as_bytes", as_bytes)
      .def("unpacked", unpack_f4)
      .def("packed", pack_f4, nb::keep_alive<0, 1>())
      .def("quantized", with_scales, "scale"_a, "zero_point"_a, "axis"_a.none(),
           nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>())
      .def("read_into", read_part)
      .def("verify", [](const Tensor& tensor) {
        without_gil([&] { reading_tensor(tensor.name, [&] { tensor.data->verify(); }); });
      });

  module.def("from_memory", from_memory, nb::keep_alive<0, 5>());
  module.def("from_span", from_span);
  module.def("fetch", fetch);
  module.def("fill", fill);
  module.def("take_share", take_share);
  module.def("try_cast", try_cast);
  module.def("find_ties", [](const std::vector<Tensor>& tensors) { return find_ties(tensors); });

  nb::dict dtypes;
  for (const DTypeInfo& type : all_dtypes())
    dtypes[nb::cast(type.name)] = nb::cast(type.array_name);
  module.attr("array_names") = dtypes;
}

}  // namespace anyweights::bindings
