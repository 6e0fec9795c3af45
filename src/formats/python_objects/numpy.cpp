#include "formats/python_objects/numpy.h"

#include <algorithm>

#include "codecs/pickle/pickle.h"
#include "core/errors.h"
#include "formats/python_objects/arrays.h"

namespace anyweights::python {
namespace {

struct Description {
  Value::Array::Kind kind = Value::Array::Kind::numpy_array;
  const Value* dtype = nullptr;
  const Value* data = nullptr;
  std::optional<Shape> shape{};
  bool fortran = false;
  const Value* axes = nullptr;
};

std::optional<Description> describe(const Value::Record& record) {
  std::string_view function = record.type();
  if (!function.starts_with("numpy.core.") && !function.starts_with("numpy._core.")) {
    return std::nullopt;
  }
  function.remove_prefix(function.rfind('.') + 1);
  const auto arguments = items_of(record.arguments);
  if (function == "_reconstruct" && items_of(record.state).size() >= 4) {
    const auto state = items_of(record.state).last(4);  // A version may come first.
    return Description{.dtype = state[1],
                       .data = state[3],
                       .shape = counts_of(state[0]),
                       .fortran = is_true(state[2])};
  }
  if (function == "scalar" && arguments.size() == 2) {
    return Description{Value::Array::Kind::numpy_scalar, arguments[0], arguments[1], Shape{}};
  }
  if (function == "_frombuffer" && arguments.size() >= 4) {
    return Description{.dtype = arguments[1],
                       .data = arguments[0],
                       .shape = counts_of(arguments[2]),
                       .fortran = text_of(arguments[3]) == "F",
                       .axes = text_of(arguments[3]) == "K" ? item(record.arguments, 4) : nullptr};
  }
  return std::nullopt;
}

// Protocol 5 keeps any order of axes: _frombuffer(data, dtype, shape in memory, "K", axes).
std::optional<Layout> reordered(const Layout& stored, const Value* axes) {
  const std::optional<Shape> order = counts_of(axes);
  Shape identity(stored.shape.size());
  for (std::size_t i = 0; i < identity.size(); ++i) identity[i] = i;
  if (!order || !std::ranges::is_permutation(*order, identity)) return std::nullopt;
  Layout layout;
  for (const std::uint64_t axis : *order) {
    layout.shape.push_back(stored.shape[axis]);
    layout.strides.push_back(stored.strides[axis]);
  }
  return layout;
}

}  // namespace

bool rebuild_numpy(Value& node, Arena& arena, std::set<Note>& notes) {
  const auto* record = node.as<Value::Record>();
  const auto array = record != nullptr ? describe(*record) : std::nullopt;
  const auto type = array ? pickled_type(array->dtype, arena) : std::nullopt;
  // The unit of a time lies in its dtype, which the record keeps.
  if (!array || !type || type->kind == ElementType::Kind::time) return false;

  const auto misfit = [&] {
    return damaged(arena.file(), "a NumPy array in it has a shape that does not fit its data");
  };
  if (!array->shape) throw misfit();
  const Shape& shape = *array->shape;
  ArrayMaker maker(arena, notes);
  const std::uint64_t size = maker.size_of(*type, shape);
  const bool scalar = array->kind == Value::Array::Kind::numpy_scalar;
  if (type->kind == ElementType::Kind::object) {
    if (scalar) return false;
    const auto* objects = as<Value::List>(array->data);
    if (objects == nullptr || objects->items.size() != element_count(shape)) throw misfit();
    node.content = maker.nest(shape, objects->items);  // The list is row-major in any case.
    return true;
  }

  const BytesPtr data = pickle::bytes_in(array->data);
  if (size == 0 && scalar) return false;  // An empty string.
  if (!data || data->size() != size) throw misfit();
  arena.charge(text_of(array->data).size() / 64);  // A Python 2 string was copied.
  std::optional<Layout> layout =
      array->fortran ? Layout::column_major(shape) : Layout::row_major(shape);
  if (array->axes != nullptr) layout = reordered(*layout, array->axes);
  if (!layout) throw damaged(arena.file(), "a NumPy array in it has a bad order of axes");
  node.content = maker.make(*type, *layout, data);
  if (auto* made = node.as<Value::Array>()) made->kind = array->kind;
  return true;
}

}  // namespace anyweights::python
