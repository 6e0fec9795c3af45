#include "formats/torch/rebuilder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "codecs/pickle/pickle.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/python_objects/numpy.h"
#include "formats/python_objects/wrappers.h"
#include "formats/torch/layouts.h"
#include "formats/torch/sparse.h"
#include "kernels/cast.h"
#include "views/affine.h"
#include "views/elementwise.h"

namespace anyweights::torch {
namespace {

Value::Array trainable_if(const Value* flag, Value::Array array) {
  array.requires_grad = is_true(flag);
  return array;
}

template <class T>
Tensor tensor_of(DType dtype, Shape shape, const std::vector<T>& values) {
  return {{}, dtype, std::move(shape), bytes_of(std::span(values))};
}

// Before torch 0.4 there were no scalars, and an empty tensor had no dimensions.
Tensor with_old_emptiness(Tensor tensor) {
  if (!tensor.shape.empty() || tensor.data->absence() == nullptr) return tensor;
  return {{}, tensor.dtype, {0}, own_bytes({})};
}

}  // namespace

Value* Rebuilder::unpickle(Cursor& cursor, pickle::Hooks hooks) {
  if (audit_ != nullptr) hooks.watch = audit_->watcher();
  return pickle::read(cursor, arena_, hooks);
}

void Rebuilder::pass_over_rest(Cursor& cursor, std::string_view subject) {
  constexpr std::uint64_t kMostPadding = 64;
  constexpr std::string_view kPadding(" \r\n\0", 4);
  const BytesPtr rest = cursor.lazy(cursor.remaining());
  if (rest->size() <= kMostPadding &&
      read_string(*rest, 0, kMostPadding).find_first_not_of(kPadding) == std::string::npos) {
    return;
  }
  const std::string note =
      fmt::format("{} follow {}, and are not read.", human_bytes(rest->size()), subject);
  notes_.emplace("trailing_bytes", note);
  passed_over_.push_back({fmt::format("what follows {}", subject), rest});
  if (audit_ != nullptr) audit_->passed_over(rest, note);
}

void Rebuilder::rebuild_from(std::size_t first, bool big_endian) {
  const bool outer = std::exchange(big_endian_, big_endian);
  const std::size_t end = arena_.nodes().size();
  for (std::size_t i = first; i < end; ++i) rebuild(&arena_.nodes()[i]);
  big_endian_ = outer;
}

void Rebuilder::rebuild(Value* node) {
  if (as<Record>(node) == nullptr) return;
  if (++depth_ > arena_.limits().depth) {
    throw over_limit(arena_.file(), "a tensor is made of too many others", arena_.limits(),
                     &Limits::depth);
  }
  if (Content content = interpret(Record(*node->as<Record>()))) {
    node->content = std::move(*content);
  } else if (python::rebuild_numpy(*node, arena_, notes_) ||
             python::unwrap_array(*node, arena_, notes_)) {
    rebuild(node);  // It may have become another record, as an array of one object does.
  }
  --depth_;
}

Rebuilder::Content Rebuilder::interpret(const Record& call) {
  struct Rule {
    std::string_view function;
    Content (Rebuilder::*apply)(const Record&);
  };
  static constexpr auto kRules = std::to_array<Rule>({
      {"torch._utils._rebuild_tensor_v2", &Rebuilder::plain_tensor},
      {"torch._utils._rebuild_tensor_v3", &Rebuilder::typed_tensor},
      {"torch._utils._rebuild_tensor", &Rebuilder::bare_tensor},
      {"torch._utils._rebuild_qtensor", &Rebuilder::quantized_tensor},
      {"torch._utils._rebuild_sparse_tensor", &Rebuilder::sparse_tensor},
      {"torch._utils._rebuild_sparse_csr_tensor", &Rebuilder::sparse_tensor},
      {"torch._utils._rebuild_meta_tensor_no_storage", &Rebuilder::meta_tensor},
      {"torch._utils._rebuild_device_tensor_from_cpu_tensor", &Rebuilder::device_tensor},
      {"torch._utils._rebuild_device_tensor_from_numpy", &Rebuilder::device_tensor},
      {"torch._utils._rebuild_xla_tensor", &Rebuilder::device_tensor},
      {"torch._utils._rebuild_parameter", &Rebuilder::parameter},
      {"torch._utils._rebuild_parameter_with_state", &Rebuilder::parameter},
      {"torch.nn.parameter.Parameter", &Rebuilder::variable},
      {"torch.autograd.variable.Variable", &Rebuilder::variable},
      {"torch._tensor._rebuild_from_type_v2", &Rebuilder::subclass},
      {"torch._tensor._rebuild_from_type", &Rebuilder::subclass},
      {"torch.tensor._rebuild_from_type", &Rebuilder::subclass},
      {"torch.storage._load_from_bytes", &Rebuilder::embedded_file},
  });
  const std::string_view function = call.type();
  const auto* rule = std::ranges::find(kRules, function, &Rule::function);
  if (rule != kRules.end()) return (this->*rule->apply)(call);
  if (function.starts_with("torch.jit._pickle.")) return first_argument(call);
  if (is_tensor_class(function) && items_of(call.state).size() == 4) {
    return bare_tensor({call.callable, call.state});
  }
  return std::nullopt;
}

// Arguments

Error Rebuilder::misdescribed(std::string_view what) const {
  return damaged(arena_.file(), fmt::format("it describes {} wrongly", what));
}

StorageType Rebuilder::storage_type_of(const Value* symbol) const {
  if (const auto type = storage_type(symbol_of(symbol))) return *type;
  throw unsupported(arena_.file(), "has a storage of the unknown class " + quote(symbol_of(symbol)),
                    "a newer version of anyweights may know it.");
}

const Tensor& Rebuilder::tensor_in(Value* node) {
  rebuild(node);
  const auto* array = as<Value::Array>(node);
  if (array == nullptr) throw misdescribed("the data of a tensor");
  return *array->tensor;
}

Shape Rebuilder::shape_in(const Value* node) const {
  if (const auto* size = record_of(node, "torch.Size")) node = item(size->arguments, 0);
  check_rank_limit(arena_.file(), items_of(node).size(), arena_.limits());
  const std::optional<Shape> shape = counts_of(node);
  if (!shape) throw misdescribed("the shape or strides of a tensor");
  return *shape;
}

// Scales or zero points: a number, a list of numbers or a tensor.
Tensor Rebuilder::parameters_in(Value* node) {
  const bool listed = as<Value::List>(node) != nullptr;
  std::vector<double> reals;
  std::vector<std::int64_t> integers;
  const std::span<Value* const> numbers = listed ? items_of(node) : std::span(&node, 1);
  arena_.charge(numbers.size());
  for (const Value* number : numbers) {
    if (const auto* real = as<double>(number)) reals.push_back(*real);
    if (const auto* integer = as<std::int64_t>(number)) integers.push_back(*integer);
  }
  const Shape shape = listed ? Shape{numbers.size()} : Shape{};
  if (reals.size() == numbers.size()) return tensor_of(DType::F64, shape, reals);
  if (integers.size() == numbers.size()) return tensor_of(DType::I64, shape, integers);
  return tensor_in(node);
}

// `arguments` start with a storage, an offset, a shape and strides.
Tensor Rebuilder::window_in(const Value* arguments, std::optional<DType> dtype,
                            const Value* flags) {
  const Tensor& storage = tensor_in(item(arguments, 0));
  const auto offset = count_of(item(arguments, 1));
  if (!offset || storage.shape.size() != 1) throw misdescribed("the storage of a tensor");
  const Shape strides = shape_in(item(arguments, 3));
  return windows_.open(
      storage.data,
      {.dtype = dtype.value_or(storage.dtype),
       .layout = {shape_in(item(arguments, 2)), {strides.begin(), strides.end()}, *offset},
       // A typed storage has been swapped already. An untyped one could not be.
       .big_endian = big_endian_ && storage.dtype == DType::U8,
       .conjugate = is_true(member(flags, "conj")),
       .negative = is_true(member(flags, "neg"))});
}

// The functions

// (storage, offset, size, stride, requires_grad, hooks[, flags])
Rebuilder::Content Rebuilder::plain_tensor(const Record& call) {
  const Tensor tensor = window_in(call.arguments, std::nullopt, item(call.arguments, 6));
  return trainable_if(item(call.arguments, 4), array_of(tensor));
}

// (storage, offset, size, stride, requires_grad, hooks, dtype[, flags])
Rebuilder::Content Rebuilder::typed_tensor(const Record& call) {
  const std::string_view name = symbol_of(item(call.arguments, 6));
  const DType dtype = dtype_of_symbol(name);
  if (dtype == DType::UNKNOWN) {
    const Error reason =
        unsupported(arena_.file(), "gives it the unsupported dtype " + quote(name));
    return array_of(absent_tensor(dtype, shape_in(item(call.arguments, 2)), reason));
  }
  const Tensor tensor = window_in(call.arguments, dtype, item(call.arguments, 7));
  return trainable_if(item(call.arguments, 4), array_of(tensor));
}

// (storage, offset, size, stride)
Rebuilder::Content Rebuilder::bare_tensor(const Record& call) {
  if (as<Value::None>(item(call.arguments, 0)) != nullptr) return std::nullopt;
  const Tensor tensor = window_in(call.arguments, std::nullopt, nullptr);
  const bool empty_storage = tensor_in(item(call.arguments, 0)).shape[0] == 0;
  return array_of(empty_storage ? with_old_emptiness(tensor) : tensor);
}

// (storage, offset, size, stride, (scheme, scale, zero point[, axis]), ...)
Rebuilder::Content Rebuilder::quantized_tensor(const Record& call) {
  Tensor tensor = window_in(call.arguments, std::nullopt, nullptr);
  const Value* scheme = item(call.arguments, 4);
  const Affine affine{parameters_in(item(scheme, 1)), parameters_in(item(scheme, 2)),
                      count_of(item(scheme, 3))};
  if (!affine.fits(tensor.shape)) throw misdescribed("the scales of a quantized tensor");
  // torch applies a single scale as a float, and scales along an axis as they are.
  return array_of(with_affine(std::move(tensor), affine, affine.axis ? DType::F64 : DType::F32));
}

// From Python: (layout, (indices..., values, size[, coalesced])).
// From TorchScript: (layout number, size, requires_grad, indices..., values, hooks).
Rebuilder::Content Rebuilder::sparse_tensor(const Record& call) {
  const Value* given = item(call.arguments, 0);
  const auto number = count_of(given);
  std::string_view layout = symbol_of(given);
  if (const auto* named = record_of(given, "torch.serialization._get_layout")) {
    layout = text_of(item(named->arguments, 0));
  }
  if (number == 1U) layout = "torch.sparse_coo";
  if (number == 2U) layout = "torch.sparse_csr";

  const Value* parts = number ? call.arguments : item(call.arguments, 1);
  std::size_t next = number ? 3 : 0;
  std::vector<Tensor> indices = {tensor_in(item(parts, next++))};
  if (layout != "torch.sparse_coo") indices.push_back(tensor_in(item(parts, next++)));
  const Tensor& values = tensor_in(item(parts, next++));
  notes_.emplace("sparse_made_dense", "it holds sparse tensors, which are read as dense ones.");
  return array_of(
      densify(layout, indices, values, shape_in(item(parts, number ? 1 : next)), arena_));
}

// (dtype, size, stride, requires_grad)
Rebuilder::Content Rebuilder::meta_tensor(const Record& call) {
  return array_of(valueless_tensor(dtype_of_symbol(symbol_of(item(call.arguments, 0))),
                                   shape_in(item(call.arguments, 1)), arena_.file()));
}

// (data, dtype, device, requires_grad). NumPy has no bfloat16, so the data may be wider.
Rebuilder::Content Rebuilder::device_tensor(const Record& call) {
  Tensor tensor = tensor_in(item(call.arguments, 0));
  const DType dtype = dtype_of_symbol(symbol_of(item(call.arguments, 1)));
  if (dtype != tensor.dtype) {
    if (!kernels::is_castable(dtype) || !kernels::is_castable(tensor.dtype)) {
      throw misdescribed("the dtype of a tensor");
    }
    tensor.data = cast_view(tensor.data, tensor.dtype, dtype);
    tensor.dtype = dtype;
  }
  return trainable_if(item(call.arguments, 3), array_of(std::move(tensor)));
}

// (data, requires_grad, hooks[, attributes]). The data may be of a class that stays a record.
Rebuilder::Content Rebuilder::parameter(const Record& call) {
  Value* data = item(call.arguments, 0);
  rebuild(data);
  const auto* array = as<Value::Array>(data);
  if (array == nullptr) return first_argument(call);
  return Value::Array{array->tensor, Value::Array::Kind::parameter,
                      is_true(item(call.arguments, 1)), item(call.arguments, 3)};
}

// Before torch 0.4.1: (data[, requires_grad]), or else a state of (data, grad, hooks,
// requires_grad).
Rebuilder::Content Rebuilder::variable(const Record& call) {
  const bool in_state = items_of(call.arguments).empty();
  Value* data = item(in_state ? call.state : call.arguments, 0);
  rebuild(data);
  const auto* array = as<Value::Array>(data);
  if (array == nullptr) return std::nullopt;
  const Value* flag = in_state ? item(call.state, 3) : item(call.arguments, 1);
  using enum Value::Array::Kind;
  return Value::Array{array->tensor, call.type().ends_with("Parameter") ? parameter : tensor,
                      flag == nullptr || is_true(flag)};
}

// (function, class, arguments, attributes). A wrapper such as DTensor has no data of its own, so it
// stays a record, and the tensors in its attributes come out under their own names.
Rebuilder::Content Rebuilder::subclass(const Record& call) {
  if (items_of(call.arguments).size() != 4 || as<Value::List>(item(call.arguments, 2)) == nullptr) {
    throw misdescribed("a subclass of Tensor");
  }
  Value* attributes = item(call.arguments, 3);
  Value* inner = arena_.make(Record{item(call.arguments, 0), item(call.arguments, 2)});
  rebuild(inner);
  if (const auto* array = inner->as<Value::Array>()) {
    return Value::Array{array->tensor, array->kind, array->requires_grad, attributes};
  }
  notes_.emplace("subclass_in_parts", "tensors of the class " +
                                          quote(symbol_of(item(call.arguments, 1))) +
                                          " are read as the parts that they are made of.");
  return Record{.callable = item(call.arguments, 1),
                .arguments = item(call.arguments, 2),
                .state = attributes};
}

// `pickle.dumps(storage)` wraps a whole legacy file in bytes.
Rebuilder::Content Rebuilder::embedded_file(const Record& call) {
  const BytesPtr file = pickle::bytes_in(item(call.arguments, 0));
  if (!file) throw misdescribed("an embedded storage");
  arena_.charge(file->size() / 1024);
  return read_legacy_stream({arena_.file(), file}, *this)->content;
}

// For functions that give their argument back, as TorchScript's type tags do.
Rebuilder::Content Rebuilder::first_argument(const Record& call) {
  Value* argument = item(call.arguments, 0);
  if (argument == nullptr) return std::nullopt;
  rebuild(argument);
  arena_.charge(items_of(argument).size() + entries_of(argument).size() +
                (text_of(argument).size() / 64));
  return argument->content;
}

}  // namespace anyweights::torch
