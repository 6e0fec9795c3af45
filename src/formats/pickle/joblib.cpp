#include "formats/pickle/joblib.h"

#include "formats/numpy/numpy.h"
#include "formats/python_objects/arrays.h"
#include "io/compression.h"

namespace anyweights::pickle {
namespace {

constexpr std::uint64_t kAlignment = 16;

// What opening a file counts for, against `Limits::objects`.
constexpr std::uint64_t kCostOfASidecar = 256;

// The name of a class of joblib's, which scikit-learn once had a copy of. Otherwise nothing.
std::string_view joblib_class(std::string_view type) {
  constexpr std::string_view kCopy = "sklearn.externals.";
  if (type.starts_with(kCopy)) type.remove_prefix(kCopy.size());
  return type.starts_with("joblib.numpy_pickle") ? type.substr(type.rfind('.') + 1) : "";
}

}  // namespace

void JoblibArrays::unwrap(Value& object) {
  if (unwrapped_.contains(&object)) throw rebuilder_.misdescribed("an array");
  const auto* record = object.as<Value::Record>();
  if (record == nullptr) return;
  const std::string_view type = joblib_class(record->type());
  if (type == "NumpyArrayWrapper") {
    object.content = inline_array(record->state);
  } else if (type == "NDArrayWrapper") {
    object.content = saved_array(record->state);
  } else if (type == "ZNDArrayWrapper") {
    object.content = compressed_array(record->state);
  } else {
    return;
  }
  unwrapped_.insert(&object);
}

Value::Content JoblibArrays::inline_array(const Value* state) {
  Arena& arena = rebuilder_.arena();
  const auto type = python::pickled_type(member(state, "dtype"), arena);
  const auto shape = counts_of(member(state, "shape"));
  if (!type || !shape) throw rebuilder_.misdescribed("the dtype or shape of an array");
  if (type->kind == python::ElementType::Kind::object) return rebuilder_.unpickle(cursor_)->content;

  // Since version 1.2: the length of the padding, then the padding.
  const Value* alignment = member(state, "numpy_array_alignment_bytes");
  if (alignment != nullptr && as<Value::None>(alignment) == nullptr) {
    const auto padding = cursor_.number<std::uint8_t>();
    if (padding > kAlignment) throw rebuilder_.misdescribed("the padding before an array");
    cursor_.skip(padding);
  }
  python::ArrayMaker maker(arena, rebuilder_.notes());
  const BytesPtr data = cursor_.lazy(maker.size_of(*type, *shape));
  return maker.make(*type, *shape, text_of(member(state, "order")) == "F", data);
}

Source JoblibArrays::sidecar(const Value* state) {
  const std::string name(text_of(member(state, "filename")));
  if (name.empty()) throw rebuilder_.misdescribed("the file of an array");
  rebuilder_.arena().charge(kCostOfASidecar);
  Source source = file_.neighbour(name);
  sidecars_.push_back(source.name);
  return source;
}

Value::Content JoblibArrays::saved_array(const Value* state) {
  return numpy::read_arrays(sidecar(state), rebuilder_)->content;
}

// The wrapper has all that NumPy would have pickled, but for the data at the end of the state.
Value::Content JoblibArrays::compressed_array(const Value* state) {
  Arena& arena = rebuilder_.arena();
  const auto known = items_of(member(state, "state"));
  if (known.size() != 4) throw rebuilder_.misdescribed("a compressed array");
  std::vector<Value*> whole(known.begin(), known.end());
  const Source packed = sidecar(state);
  UnpackBudget& budget = allowances_[packed.name];
  budget = budget.entering(packed, arena.limits());
  whole.push_back(
      arena.make(Value::Blob{.data = decompress(packed, arena.limits(), budget).bytes}));
  return Value::Record{.callable = arena.make(Value::Symbol{"numpy.core.multiarray._reconstruct"}),
                       .arguments = arena.tuple({}),
                       .state = arena.tuple(std::move(whole))};
}

}  // namespace anyweights::pickle
