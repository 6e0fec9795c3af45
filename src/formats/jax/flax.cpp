#include <re2/re2.h>

#include <algorithm>

#include "codecs/msgpack.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/common/collector.h"
#include "formats/common/non_models.h"
#include "formats/jax/jax.h"
#include "formats/python_objects/flatten.h"
#include "formats/torch/storages.h"
#include "views/joined.h"

namespace anyweights::jax {
namespace {

constexpr std::string_view kFlax = "flax";
constexpr std::string_view kChunkedKey = "__msgpack_chunked_array__";

// Flax's extension types.
constexpr std::int8_t kArray = 1;
constexpr std::int8_t kComplex = 2;
constexpr std::int8_t kScalar = 3;

bool starts_with_keyed_map(std::string_view head) {
  static const RE2 start(R"(^(?:[\x81-\x8f]|\xde\C{2}|\xdf\C{4})[\xa0-\xbf\xd9\xda])", RE2::Latin1);
  return RE2::PartialMatch({head.data(), head.size()}, start);
}

// An array is an extension that holds a list of three, of which the first is a list.
bool looks_like_flax(const ModelFile& file) {
  static const RE2 array(R"((?:\xc7\C|\xc8\C{2}|\xc9\C{4}|\xd8)[\x01\x03]\x93[\x90-\x9f])",
                         RE2::Latin1);
  return starts_with_keyed_map(file.head) &&
         (RE2::PartialMatch(file.head, array) || file.head.find(kChunkedKey) != std::string::npos);
}

Value* extension_value(std::int8_t type, const Source& content, Arena& arena) {
  if (type != kArray && type != kScalar && type != kComplex)
    throw unsupported(content.name, "has an extension type that Flax does not write");
  Cursor cursor(content, "one of its arrays");
  Value* fields = msgpack::read(cursor, arena);
  if (type == kComplex) {
    if (items_of(fields).size() != 2) throw damaged(content.name, "it describes a number wrongly");
    return arena.make(Value::Record{arena.make(Value::Symbol{"builtins.complex"}),
                                    arena.tuple({item(fields, 0), item(fields, 1)})});
  }
  check_rank_limit(content.name, items_of(item(fields, 0)).size(), arena.limits());
  const auto shape = counts_of(item(fields, 0));
  const std::string_view name = text_of(item(fields, 1));
  const auto* values = as<Value::Blob>(item(fields, 2));
  if (!shape || values == nullptr) throw damaged(content.name, "it describes an array wrongly");
  Tensor tensor{{}, dtype_named(name), *shape, values->data};
  if (tensor.dtype == DType::UNKNOWN) {
    tensor = torch::absent_tensor(
        tensor.dtype, *shape,
        unsupported(content.name, "gives it the unsupported dtype " + quote(name)));
  } else if (const Checked size = byte_count(tensor.dtype, *shape); size != values->data->size()) {
    throw wrong_size(content.name, values->data->size(), size.value_or(~std::uint64_t{0}));
  }
  using Kind = Value::Array::Kind;
  return arena.make(
      Value::Array{std::make_shared<Tensor>(std::move(tensor)),
                   type == kScalar && shape->empty() ? Kind::numpy_scalar : Kind::numpy_array});
}

// Flax saves a large array flat and in chunks. Both the chunks and the shape are dicts with the
// keys "0", "1", and so on.
void join_chunks(Value& node, const Arena& arena) {
  const auto wrong = [&] { return damaged(arena.file(), "it describes a large array wrongly"); };
  const auto in_order = [&](std::string_view key) {
    std::vector<const Value*> values;
    for (const auto& [index, value] : entries_of(member(&node, key))) {
      if (text_of(index) != std::to_string(values.size())) throw wrong();
      values.push_back(value);
    }
    return values;
  };
  Tensor whole;
  for (const Value* dimension : in_order("shape"))
    whole.shape.push_back(count_of(dimension).value_or(~std::uint64_t{0}));
  check_rank_limit(arena.file(), whole.shape.size(), arena.limits());
  std::vector<BytesPtr> parts;
  for (const Value* chunk : in_order("chunks")) {
    const auto* array = as<Value::Array>(chunk);
    if (array == nullptr || (!parts.empty() && array->tensor->dtype != whole.dtype)) throw wrong();
    whole.dtype = array->tensor->dtype;
    parts.push_back(array->tensor->data);
  }
  if (parts.empty()) throw wrong();
  whole.data = joined(std::move(parts));
  if (whole.dtype != DType::UNKNOWN && byte_count(whole.dtype, whole.shape) != whole.data->size())
    throw wrong();
  node.content =
      Value::Array{std::make_shared<Tensor>(std::move(whole)), Value::Array::Kind::numpy_array};
}

Checkpoint read_flax(const ModelFile& file, const OpenOptions& options) {
  if (!starts_with_keyed_map(file.head)) throw misnamed(file, "a checkpoint in Flax's msgpack");
  const auto arena = std::make_shared<Arena>(file.name, options.limits);
  Cursor cursor(file, "its tree");
  const Value* root = msgpack::read(cursor, *arena, [&](std::int8_t type, const Source& content) {
    return extension_value(type, content, *arena);
  });
  for (Value& node : arena->nodes()) {
    if (is_true(member(&node, kChunkedKey))) join_chunks(node, *arena);
  }
  Checkpoint model = python::flatten(*arena, {arena, root});
  model.format = kFlax;
  model.metadata.set("format", "flax");
  if (cursor.remaining() > 0) {
    model.notes.add("trailing_bytes",
                    human_bytes(cursor.remaining()) + " follow its tree, and are not read.");
    model.unread.push_back({"what follows its tree", cursor.lazy(cursor.remaining())});
  }
  return model;
}

// Ignores a .msgpack that lies beside other weights, since repositories keep it as a second copy.
ShardHooks::Names unless_beside_others(const Directory& /*directory*/, ShardHooks::Names members) {
  const auto is_flax = [](const std::string& name) { return extension_of(name) == ".msgpack"; };
  const auto is_other = [&](const auto& name) {
    return has_model_extension(name) && !is_flax(name);
  };
  if (std::ranges::any_of(members, is_other)) std::erase_if(members, is_flax);
  return members;
}

}  // namespace

DType dtype_named(std::string_view name) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (!name.empty() && type.array_name == name && type.block_elements == 1) return type.dtype;
  }
  return DType::UNKNOWN;
}

Format flax_format() {
  return {.info = {kFlax, "Flax's msgpack", {".msgpack"}},
          .probe_file = looks_like_flax,
          .read_file = read_flax,
          .shards = {.without_parts = unless_beside_others}};
}

}  // namespace anyweights::jax
