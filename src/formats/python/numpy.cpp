#include "formats/python/numpy.h"

#include <algorithm>
#include <array>

#include "codecs/pickle/pickle.h"
#include "core/errors.h"
#include "views/elementwise.h"
#include "views/strided.h"

namespace anyweights::python {
namespace {

using enum DType;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", BOOL},
    {"u1", U8},
    {"i1", I8},
    {"u2", U16},
    {"i2", I16},
    {"u4", U32},
    {"i4", I32},
    {"u8", U64},
    {"i8", I64},
    {"f2", F16},
    {"f4", F32},
    {"f8", F64},
    {"c8", C64},
    {"c16", C128},
});

struct Description {
  Value::Array::Kind kind = Value::Array::Kind::numpy_array;
  const Value* dtype = nullptr;
  const Value* data = nullptr;
  std::optional<Shape> shape{};
  bool fortran = false;
};

// dtype("f4", ...), with the byte order in its state. The types of ml_dtypes are given as a class.
std::optional<DType> dtype_of(const Value::Record& dtype) {
  const Value* first = item(dtype.arguments, 0);
  const auto* known = std::ranges::find(kTypeCodes, text_of(first), &TypeCode::code);
  if (known != kTypeCodes.end()) return known->dtype;
  constexpr std::string_view kPackage = "ml_dtypes.";
  if (!symbol_of(first).starts_with(kPackage)) return std::nullopt;
  const std::optional<DType> found = parse_dtype(symbol_of(first).substr(kPackage.size()));
  return found && info(*found).block_elements == 1 ? found : std::nullopt;
}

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
                       .fortran = text_of(arguments[3]) == "F"};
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

void rebuild_numpy(Value& node, Arena& arena) {
  const auto* record = node.as<Value::Record>();
  const auto array = record != nullptr ? describe(*record) : std::nullopt;
  const auto* dtype_record = array ? record_of(array->dtype, "numpy.dtype") : nullptr;
  const auto dtype = dtype_record != nullptr ? dtype_of(*dtype_record) : std::nullopt;
  if (!array || !dtype) return;

  BytesPtr data = pickle::bytes_in(array->data);
  if (!data || !array->shape || byte_count(*dtype, *array->shape) != data->size()) {
    throw damaged(arena.file(), "a NumPy array in it has a shape that does not fit its data");
  }
  if (array->shape->size() > arena.limits().rank) {
    throw over_limit(arena.file(), "a NumPy array has too many dimensions", arena.limits(),
                     &Limits::rank);
  }
  arena.charge(text_of(array->data).size() / 64);  // A Python 2 string was copied.
  if (text_of(item(dtype_record->state, 1)) == ">") data = byte_swapped(data, *dtype);

  std::optional<Layout> layout =
      array->fortran ? Layout::column_major(*array->shape) : Layout::row_major(*array->shape);
  if (text_of(item(record->arguments, 3)) == "K") {
    layout = reordered(*layout, item(record->arguments, 4));
    if (!layout) throw damaged(arena.file(), "a NumPy array in it has a bad order of axes");
  }
  const Tensor tensor{{}, *dtype, layout->shape, strided(data, info(*dtype).block_bytes, *layout)};
  node.content = Value::Array{std::make_shared<Tensor>(tensor), array->kind};
}

}  // namespace anyweights::python
