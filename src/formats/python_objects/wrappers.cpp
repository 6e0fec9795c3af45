#include "formats/python_objects/wrappers.h"

#include "anyweights/error_messages.h"
#include "codecs/pickle/pickle.h"
#include "core/names.h"
#include "formats/python_objects/arrays.h"
#include "formats/python_objects/element_type.h"

namespace anyweights::python {
namespace {

// Each takes (function, arguments, state, ...), which is what NumPy would have pickled.
constexpr std::string_view kDeferringFunctions =
    "jax._src.array._reconstruct_array jax._src.device_array.reconstruct_device_array "
    "jax.interpreters.xla.reconstruct_device_array dill._dill._create_array "
    "dill.dill._create_array";

std::optional<Value::Content> deferred_array(const Value::Record& call) {
  Value* function = item(call.arguments, 0);
  Value* arguments = item(call.arguments, 1);
  if (!has_word(kDeferringFunctions, call.type()) || !symbol_of(function).starts_with("numpy.") ||
      as<Value::List>(arguments) == nullptr) {
    return std::nullopt;
  }
  return Value::Record{
      .callable = function, .arguments = arguments, .state = item(call.arguments, 2)};
}

// A tensor is convert_to_tensor(array), and a variable partial(ResourceVariable, initial_value=)().
std::optional<Value::Content> tensorflow_array(const Value::Record& call) {
  const Value* array = nullptr;
  if (call.type() == "tensorflow.python.framework.ops.convert_to_tensor") {
    array = item(call.arguments, 0);
  } else if (const auto* partial = record_of(call.callable, "functools.partial");
             partial != nullptr && symbol_of(item(partial->state, 0)).starts_with("tensorflow.")) {
    array = member(item(partial->state, 2), "initial_value");
  }
  return as<Value::Array>(array) != nullptr ? std::optional(array->content) : std::nullopt;
}

// The state is (version, shape, dtype, fortran, data, mask, fill value).
std::optional<Value::Content> masked_array(const Value::Record& call, Arena& arena,
                                           std::set<Note>& notes) {
  const auto state = items_of(call.state);
  if (call.type() != "numpy.ma.core._mareconstruct" || state.size() != 7) return std::nullopt;
  const auto shape = counts_of(state[1]);
  const auto type = pickled_type(state[2], arena);
  const BytesPtr data = pickle::bytes_in(state[4]);
  const BytesPtr mask = pickle::bytes_in(state[5]);
  if (!shape || !type || type->kind != ElementType::Kind::number) return std::nullopt;
  ArrayMaker maker(arena, notes);
  ElementType flag(ElementType::Kind::number, "b1", 1);
  flag.dtype = DType::BOOL;
  if (!data || !mask || data->size() != maker.size_of(*type, *shape) ||
      mask->size() != maker.size_of(flag, *shape)) {
    throw damaged(arena.file(), "a masked array in it has a shape that does not fit its data");
  }
  arena.charge((text_of(state[4]).size() + text_of(state[5]).size()) / 64);
  const auto attribute = [&](const char* name, Value::Content content) {
    return std::pair(arena.make(std::string(name)), arena.make(std::move(content)));
  };
  const bool fortran = is_true(state[3]);
  const Value::Map attributes{
      .entries = {attribute("data", maker.make(*type, *shape, fortran, data)),
                  attribute("mask", maker.make(flag, *shape, fortran, mask)),
                  {arena.make(std::string("fill_value")), state[6]}}};
  notes.emplace("masked_arrays",
                "a masked array is read as NAME.data and NAME.mask, which is true where the data "
                "means nothing.");
  return Value::Record{.callable = arena.make(Value::Symbol{"numpy.ma.MaskedArray"}),
                       .arguments = arena.tuple({}),
                       .state = arena.make(attributes)};
}

}  // namespace

bool unwrap_array(Value& node, Arena& arena, std::set<Note>& notes) {
  const auto* call = node.as<Value::Record>();
  if (call == nullptr) return false;
  std::optional<Value::Content> content = deferred_array(*call);
  if (!content) content = tensorflow_array(*call);
  if (!content) content = masked_array(*call, arena, notes);
  if (content) node.content = std::move(*content);
  return content.has_value();
}

}  // namespace anyweights::python
