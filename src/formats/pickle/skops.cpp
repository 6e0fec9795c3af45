#include "formats/pickle/skops.h"

#include <map>
#include <set>
#include <string>

#include "anyweights/error_messages.h"
#include "codecs/json.h"
#include "codecs/zip.h"
#include "core/names.h"
#include "core/numbers.h"
#include "formats/numpy/numpy.h"
#include "formats/python_objects/known_names.h"
#include "io/paths.h"

namespace anyweights::pickle {
namespace {

constexpr const char* kSchema = "schema.json";

std::string text_at(const Json& node, std::string_view key) {
  return std::string(node[key].text().value_or(""));
}

std::string class_of(const Json& node) {
  return join_name(text_at(node, "__module__"), text_at(node, "__class__"));
}

// Every node counts, wherever it stands and whether or not it is read. `Json` bounds the depth.
void report_imports(const Json& node, const OpenOptions& options) {
  for (const Json& below : node.items()) report_imports(below, options);
  for (const auto& [key, below] : node.members()) report_imports(below, options);
  if (!node["__loader__"].text()) return;
  std::string name = class_of(node);
  const bool is_method = text_at(node, "__loader__") == "MethodNode";
  if (is_method) name = join_name(name, text_at(node["content"], "func"));
  const python::Standing standing =
      is_method ? python::Standing::unknown : python::standing_of(name);
  if (standing == python::Standing::data) return;
  const bool is_known = standing == python::Standing::framework;
  report_finding(options, {is_known ? Finding::Kind::framework_code : Finding::Kind::code,
                           std::move(name), "named by its schema"});
}

class SchemaReader {
 public:
  SchemaReader(const Directory& directory, torch::Rebuilder& rebuilder)
      : directory_(directory), rebuilder_(rebuilder), arena_(rebuilder.arena()) {}

  // As in skops, the first node with an id stands for all that have it.
  Value* read(const Json& node) {
    if (!node["__loader__"].text()) return node.exists() ? read_plain(node) : nullptr;
    Value* value = arena_.make(Value::None{});
    if (const auto id = node["__id__"].count()) {
      const auto [known, fresh] = by_id_.try_emplace(*id, value);
      if (!fresh) return known->second;
    }
    value->content = content_of(node, text_at(node, "__loader__"));
    return value;
  }

 private:
  using ListKind = Value::List::Kind;

  Value::Content content_of(const Json& node, const std::string& loader) {
    const Json content = node["content"];
    if (loader == "JsonNode") {
      const Source text{directory_.name(), own_bytes(text_at(node, "content"))};
      return read_json(text, arena_)->content;
    }
    if (loader == "DictNode") return dict_of(content, node["key_types"]);
    if (loader == "DefaultDictNode") return dict_of(content["main"]["content"], {});
    if (loader == "ListNode") return list_of(content, ListKind::list);
    if (loader == "TupleNode") return list_of(content, ListKind::tuple);
    if (loader == "SetNode") return list_of(content, ListKind::set);
    if (has_word("TypeNode FunctionNode", loader)) return Value::Symbol{class_of(node)};
    if (has_word("BytesNode BytearrayNode", loader)) {
      using enum Value::Blob::Kind;
      return Value::Blob{loader == "BytesNode" ? bytes : bytearray, file_of(node).bytes};
    }
    if (loader == "NdArrayNode") return array_of(node);
    Value::Record record{arena_.make(Value::Symbol{class_of(node)}), arena_.tuple({})};
    if (loader == "SparseMatrixNode") {
      const Source file = file_of(node);
      record.state =
          numpy::read_members(Archive(file.name, read_zip(file, arena_.limits())), rebuilder_);
    } else if (loader != "DTypeNode") {  // That holds an array only to show its type.
      Value* arguments = read(node["__reduce__"]["args"]);
      if (as<Value::List>(arguments) != nullptr) record.arguments = arguments;
      record.state = read(content);
    }
    return record;
  }

  Value::Content array_of(const Json& node) {
    if (text_at(node, "type") == "json") return list_of(node["content"], ListKind::list);
    Value::Content content = numpy::read_arrays(file_of(node), rebuilder_)->content;
    auto* array = std::get_if<Value::Array>(&content);
    if (array != nullptr && array->tensor->shape.empty() && class_of(node) != "numpy.ndarray") {
      array->kind = Value::Array::Kind::numpy_scalar;
    }
    return content;
  }

  // Some nodes keep their parts in plain JSON.
  Value* read_plain(const Json& node) {
    if (node.is_list()) return arena_.make(list_of(node, ListKind::list));
    return node.is_object() ? arena_.make(dict_of(node, {})) : node.to_value(arena_);
  }

  Value::List list_of(const Json& items, ListKind kind) {
    Value::List list{kind};
    for (const Json& each : items.items()) list.items.push_back(read(each));
    return list;
  }

  // The keys of JSON are text, so their types are listed on the side.
  Value::Map dict_of(const Json& entries, const Json& key_types) {
    const std::vector<Json> types = key_types["content"].items();
    Value::Map map;
    for (const auto& [key, entry] : entries.members()) {
      const std::size_t place = map.entries.size();
      const auto number = place < types.size() && class_of(types[place]) == "builtins.int"
                              ? parse_whole<std::int64_t>(key)
                              : std::nullopt;
      map.entries.emplace_back(number ? arena_.make(*number) : arena_.make(std::string(key)),
                               read(entry));
    }
    return map;
  }

  // Each member is one object's, so no member is worked on twice.
  Source file_of(const Json& node) {
    const std::string name = text_at(node, "file");
    if (!files_.insert(name).second) throw rebuilder_.misdescribed("the member of an array");
    return directory_.open(name);
  }

  const Directory& directory_;
  torch::Rebuilder& rebuilder_;
  Arena& arena_;
  std::map<std::uint64_t, Value*> by_id_;
  std::set<std::string> files_;
};

}  // namespace

// Other archives have a member of that name too, and only what it holds tells them apart.
bool is_skops(const Directory& directory) {
  if (dynamic_cast<const Archive*>(&directory) == nullptr || !directory.contains(kSchema)) {
    return false;
  }
  try {
    const Source schema = directory.open(kSchema);
    return read_string(*schema.bytes, 0, kHeadBytes).find("\"__loader__\"") != std::string::npos ||
           Json(schema, {})["__loader__"].exists();
  } catch (const Error& error) {
    return error.kind() == Error::Kind::limit || extension_of(directory.name()) == ".skops";
  }
}

Value* read_skops(const Directory& directory, const OpenOptions& options,
                  torch::Rebuilder& rebuilder) {
  const Source source = directory.open(kSchema);
  const Json schema(source, options.limits);
  source.bytes->verify();
  if (options.on_finding) report_imports(schema, options);
  if (!schema["__loader__"].text()) throw damaged(source.name, "it describes no object");
  return SchemaReader(directory, rebuilder).read(schema);
}

}  // namespace anyweights::pickle
