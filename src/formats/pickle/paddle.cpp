#include "formats/pickle/paddle.h"

#include <algorithm>
#include <set>

#include "anyweights/error_messages.h"
#include "anyweights/text.h"
#include "core/checked.h"
#include "core/limits.h"
#include "core/names.h"
#include "io/paths.h"
#include "views/joined.h"

namespace anyweights::pickle {
namespace {

constexpr std::string_view kParameterNamesKey = "StructuredToParameterName@@";
constexpr std::string_view kSlicesKey = "UnpackBigParamInfor@@";

// Outside of a state dict, Paddle pickles a tensor as a call of tuple((name, array)). No other
// pickler calls that class.
bool is_from_paddle(const Value& root, Arena& arena) {
  if (member(&root, kParameterNamesKey) != nullptr || member(&root, kSlicesKey) != nullptr ||
      has_word(".pdparams .pdopt .pdtensor", extension_of(arena.file()))) {
    return true;
  }
  const auto is_named_array = [](const Value& node) {
    return items_of(&node).size() == 2 && as<std::string>(item(&node, 0)) != nullptr &&
           as<Value::Array>(item(&node, 1)) != nullptr;
  };
  // The arguments of the call are the node before its result.
  const auto is_call = [&](const Value& arguments, const Value& result) {
    return items_of(&arguments).size() == 1 && is_named_array(result) &&
           std::ranges::equal(items_of(item(&arguments, 0)), items_of(&result));
  };
  return std::ranges::adjacent_find(arena.nodes(), is_call) != arena.nodes().end();
}

// With protocols 2 and 3, an array of over a gigabyte is {"OriginShape": ..., "slices": [keys]}.
Value::Array joined_slices(const Value& root, const Value* description, Arena& arena) {
  const auto shape = counts_of(member(description, "OriginShape"));
  Tensor whole;
  std::vector<BytesPtr> slices;
  Checked size = 0;
  bool fits = shape.has_value();
  for (const Value* key : items_of(member(description, "slices"))) {
    arena.charge(1 + (entries_of(&root).size() / 64));
    const auto* slice = as<Value::Array>(root.find(text_of(key)));
    fits = fits && slice != nullptr && (slices.empty() || slice->tensor->dtype == whole.dtype);
    if (!fits) break;
    whole.dtype = slice->tensor->dtype;
    slices.push_back(slice->tensor->data);
    size = checked_add(size, slices.back()->size());
  }
  if (!fits || !shape || slices.empty() || !size || byte_count(whole.dtype, *shape) != size) {
    throw damaged(arena.file(), "the slices of a large Paddle tensor do not make it up");
  }
  check_rank_limit(arena.file(), shape->size(), arena.limits());
  whole.shape = *shape;
  whole.data = joined(std::move(slices));
  return {std::make_shared<Tensor>(std::move(whole)), Value::Array::Kind::numpy_array};
}

void join_large_arrays(Value& root, Arena& arena) {
  auto* dict = root.as<Value::Map>();
  const Value* sliced = member(&root, kSlicesKey);
  if (dict == nullptr || sliced == nullptr || sliced == &root) return;
  std::set<std::string_view> used = {kSlicesKey};
  for (const auto& [name, description] : entries_of(sliced)) {
    dict->entries.emplace_back(name, arena.make(joined_slices(root, description, arena)));
    for (const Value* key : items_of(member(description, "slices"))) {
      if (used.insert(text_of(key)).second) continue;
      throw damaged(arena.file(), "it uses the slice " + quote(text_of(key)) + " twice");
    }
  }
  std::erase_if(dict->entries,
                [&](const auto& entry) { return used.contains(text_of(entry.first)); });
}

}  // namespace

void follow_paddle(Value& root, Arena& arena) {
  if (!is_from_paddle(root, arena)) return;
  join_large_arrays(root, arena);
  for (Value& node : arena.nodes()) {
    auto* array = node.as<Value::Array>();
    if (array == nullptr || array->tensor->dtype != DType::U16) continue;
    const Tensor& stored = *array->tensor;
    array->tensor = std::make_shared<Tensor>(Tensor{{}, DType::BF16, stored.shape, stored.data});
  }
}

}  // namespace anyweights::pickle
