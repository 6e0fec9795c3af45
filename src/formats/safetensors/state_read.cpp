#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <unordered_set>

#include "codecs/base64.h"
#include "codecs/json.h"
#include "codecs/pickle/builtins.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "formats/python_objects/flatten.h"
#include "formats/safetensors/state.h"

namespace anyweights::safetensors {
namespace {

Error unfit(const std::string& detail) { return {Error::Kind::corrupt, detail + "."}; }
Error malformed() { return unfit("it is malformed"); }

template <class Kind, class Names>
std::optional<Kind> kind_of(std::string_view type, const Names& names) {
  const auto found = std::ranges::find(names, type);
  if (found == names.end()) return std::nullopt;
  return static_cast<Kind>(found - names.begin());
}

class NamedTensors {
 public:
  explicit NamedTensors(std::span<Tensor> tensors) {
    for (Tensor& tensor : tensors) by_name_.emplace(tensor.name, &tensor);
  }

  Tensor& at(std::string_view name) const {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) throw unfit("it needs tensor " + quote(name) + ", which is gone");
    return *found->second;
  }

 private:
  std::unordered_map<std::string_view, Tensor*> by_name_;
};

struct Tie {
  Tensor* copy;
  const Tensor* first;
};

std::vector<Tie> read_ties(const Metadata& metadata, const NamedTensors& tensors) {
  std::vector<Tie> ties;
  const std::string* text = metadata.find(kTiesKey);
  if (text == nullptr) return ties;
  const Json json({std::string(kTiesKey), own_bytes(*text)}, {});
  for (const auto& [name, first] : json.members()) {
    const Tie tie{&tensors.at(name), &tensors.at(first.text().value_or(""))};
    if (tie.copy->dtype != tie.first->dtype || tie.copy->shape != tie.first->shape) {
      throw unfit("tensor " + quote(name) + " has another dtype or shape than it records");
    }
    ties.push_back(tie);
  }
  return ties;
}

class Decoder {
 public:
  Decoder(Checkpoint& checkpoint, Arena& arena)
      : checkpoint_(checkpoint), tensors_(checkpoint.tensors), arena_(arena) {}

  const Value* decode(const Json& table) {
    const std::vector<Json> listed = table.items();
    if (listed.empty()) throw malformed();
    while (nodes_.size() < listed.size()) nodes_.push_back(arena_.make(Value::None{}));
    for (std::size_t i = 0; i < listed.size(); ++i) {
      nodes_[i]->content =
          listed[i].is_object() ? content_of(listed[i]) : plain(listed[i])->content;
    }
    for (const Value* node : nodes_) {
      check_record(node->as<Value::Record>());
      if (const auto* map = node->as<Value::Map>()) pickle::charge_for_keys(*map, arena_);
    }
    check_coverage(*nodes_.front());
    return nodes_.front();
  }

  // The file gives them, and they need not be the paths of the arrays.
  std::shared_ptr<const StateNames> names_for(const std::shared_ptr<const Value>& state) {
    names_.state = state;
    return std::make_shared<StateNames>(std::move(names_));
  }

 private:
  Value* plain(const Json& json) {
    if (!json.exists() || json.is_list() || json.is_object()) throw malformed();
    return json.to_value(arena_);
  }

  Value* slot(const Json& json) {
    if (!json.is_list()) return plain(json);
    arena_.charge(1);
    const std::vector<Json> items = json.items();
    const auto number = items.size() == 1 ? items.front().count() : std::nullopt;
    if (!number || *number >= nodes_.size()) throw malformed();
    return nodes_[*number];
  }

  Value* optional_slot(const Json& json) { return json.exists() ? slot(json) : nullptr; }

  std::vector<Value*> slots(const Json& list) {
    if (!list.is_list()) throw malformed();
    std::vector<Value*> values;
    for (const Json& item : list.items()) values.push_back(slot(item));
    return values;
  }

  static std::string_view text(const Json& json) {
    if (const auto found = json.text()) return *found;
    throw malformed();
  }

  static std::string bytes(const Json& node) {
    if (auto decoded = from_base64(text(node["base64"]))) return std::move(*decoded);
    throw malformed();
  }

  static double real(std::string_view text) {
    double value = 0;
    if (std::from_chars(text.begin(), text.end(), value).ec != std::errc{}) throw malformed();
    return value;
  }

  Value::Content content_of(const Json& node) {
    const std::string_view type = text(node["type"]);
    if (const auto kind = kind_of<Value::Array::Kind>(type, kArrayTypes)) return array(*kind, node);
    if (const auto kind = kind_of<Value::Map::Kind>(type, kMapTypes)) return map(*kind, node);
    if (const auto kind = kind_of<Value::List::Kind>(type, kListTypes)) {
      return Value::List{*kind, slots(node["items"])};
    }
    if (type == "text") return bytes(node);
    if (const auto kind = kind_of<Value::Blob::Kind>(type, kBlobTypes)) {
      return Value::Blob{*kind, own_bytes(bytes(node))};
    }
    if (type == "float") return real(text(node["value"]));
    if (type == "integer") return Value::BigInteger{bytes(node)};
    if (type == "symbol") return Value::Symbol{std::string(text(node["name"]))};
    if (type != "record") throw unfit("it has a node of the unknown type " + quote(type));
    return Value::Record{slot(node["callable"]),          slot(node["arguments"]),
                         optional_slot(node["keywords"]), optional_slot(node["state"]),
                         optional_slot(node["items"]),    optional_slot(node["entries"])};
  }

  Value::Map map(Value::Map::Kind kind, const Json& node) {
    const std::vector<Value*> parts = slots(node["entries"]);
    if (parts.size() % 2 != 0) throw malformed();
    Value::Map map{kind, {}, optional_slot(node["attributes"])};
    for (std::size_t i = 0; i < parts.size(); i += 2)
      map.entries.emplace_back(parts[i], parts[i + 1]);
    return map;
  }

  Value::Array array(Value::Array::Kind kind, const Json& node) {
    const Tensor& tensor = tensors_.at(text(node["name"]));
    const std::vector<Json> shape = node["shape"].items();
    if (text(node["dtype"]) != info(tensor.dtype).name ||
        !std::ranges::equal(shape, tensor.shape, std::equal_to{}, &Json::count)) {
      throw unfit("tensor " + quote(tensor.name) + " has another dtype or shape than it records");
    }
    return {std::make_shared<Tensor>(tensor), kind, node["requires_grad"].flag().value_or(false),
            optional_slot(node["attributes"])};
  }

  static void check_record(const Value::Record* record) {
    if (record == nullptr) return;
    if (as<Value::List>(record->arguments) == nullptr ||
        (record->items != nullptr && as<Value::List>(record->items) == nullptr) ||
        (record->entries != nullptr && as<Value::Map>(record->entries) == nullptr)) {
      throw malformed();
    }
  }

  // A tensor that the state has no place for would be hidden from whoever loads the state.
  void check_coverage(const Value& root) {
    std::unordered_set<std::string_view> placed;
    for (const Value* node : arrays_under(root)) {
      const std::string& name = node->as<Value::Array>()->tensor->name;
      placed.insert(name);
      names_.arrays.emplace_back(node, name);
    }
    for (const auto& [copy, first] : read_ties(checkpoint_.metadata, tensors_)) {
      if (!placed.contains(first->name) || !placed.insert(copy->name).second) throw malformed();
      names_.ties.emplace_back(copy->name, first->name);
    }
    for (const Tensor& tensor : checkpoint_.tensors) {
      if (!placed.contains(tensor.name)) throw unfit("it has no place for " + quote(tensor.name));
    }
  }

  Checkpoint& checkpoint_;
  NamedTensors tensors_;
  Arena& arena_;
  std::vector<Value*> nodes_;
  StateNames names_;
};

}  // namespace

void restore_state(Checkpoint& checkpoint, const Limits& limits) {
  const std::string* text = checkpoint.metadata.find(kStateKey);
  if (text == nullptr) return;
  try {
    const auto arena = std::make_shared<Arena>(std::string(kStateKey), limits);
    const Json table({arena->file(), own_bytes(*text)}, limits);
    Decoder decoder(checkpoint, *arena);
    Checkpoint nested = python::flatten(*arena, {arena, decoder.decode(table)});
    checkpoint.state = std::move(nested.state);
    checkpoint.state_names = decoder.names_for(checkpoint.state);
    checkpoint.extras = std::move(nested.extras);
    checkpoint.weights_root = std::move(nested.weights_root);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    checkpoint.notes.add_loss(
        kStateIgnored,
        "the state in its metadata is ignored, and the tensors are flat: " + error.message());
  }
}

}  // namespace anyweights::safetensors
