#include "formats/python_objects/children.h"

#include <fmt/format.h>

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/arena.h"
#include "core/bytes.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::python {
namespace {

using Role = Child::Role;

constexpr std::size_t kLongestKey = 1024;
constexpr std::size_t kLongestTupleKey = 16;

std::optional<std::string> scalar_text(const Value& key) {
  if (const auto* text = key.as<std::string>()) return as_utf8(*text);
  if (const auto* number = key.as<std::int64_t>()) return std::to_string(*number);
  if (const auto* flag = key.as<bool>()) return *flag ? "True" : "False";
  if (key.as<Value::None>() != nullptr) return "None";
  if (const auto* symbol = key.as<Value::Symbol>()) return as_utf8(symbol->name);
  if (const auto* blob = key.as<Value::Blob>())
    return as_utf8(read_string(*blob->data, 0, kLongestKey));
  if (const auto* real = key.as<double>()) return real_text(*real);
  return std::nullopt;
}

// A key with no natural name, such as an object, is known by its place in the map.
std::string key_text(const Value& key, std::size_t place) {
  if (auto text = scalar_text(key)) return std::move(*text);
  const auto items = items_of(&key);
  if (items.empty() || items.size() > kLongestTupleKey) return std::to_string(place);
  std::string text;
  for (const Value* part : items) {
    text += (text.empty() ? "(" : ", ") + scalar_text(*part).value_or("?");
  }
  return text + ")";
}

void add_entries(std::vector<Child>& children, const Value* map, Role role) {
  std::size_t place = 0;
  for (const auto& [key, value] : entries_of(map)) {
    const std::string name = key_text(*key, place++);
    children.push_back({name, value, role});
    if (has_references(*key) || key->as<Value::Array>() != nullptr) {
      children.push_back({name + ".key", key, Role::aside});
    }
  }
}

void add_items(std::vector<Child>& children, const Value* list, Role role) {
  std::size_t place = 0;
  for (const Value* value : items_of(list))
    children.push_back({std::to_string(place++), value, role});
}

// State is a dict of attributes, a pair of such dicts for a class with slots, or anything at all.
void add_state(std::vector<Child>& children, const Value* state, Role role) {
  if (state == nullptr) return;
  const auto parts = items_of(state);
  if (parts.size() == 2 && as<Value::Map>(parts[1]) != nullptr &&
      (as<Value::Map>(parts[0]) != nullptr || as<Value::None>(parts[0]) != nullptr)) {
    for (const Value* part : parts) add_entries(children, part, role);
  } else if (as<Value::Map>(state) != nullptr) {
    add_entries(children, state, role);
  } else if (as<Value::List>(state) != nullptr) {
    add_items(children, state, role);
  } else {
    children.push_back({std::nullopt, state, role});
  }
}

// The `__dict__` of a torch module, or null. Some are pickled as a call that is given it.
const Value* module_attributes(const Value::Record& record) {
  const std::string_view type = record.type();
  const Value* attributes = record.state;
  if (type == "torch.fx.graph_module.reduce_graph_module") attributes = item(record.arguments, 0);
  if (type == "torch_utils.persistence._reconstruct_persistent_obj") {
    attributes = member(item(record.arguments, 0), "state");
  }
  const bool is_module = as<Value::Map>(member(attributes, "_parameters")) != nullptr &&
                         as<Value::Map>(member(attributes, "_modules")) != nullptr;
  return is_module ? attributes : nullptr;
}

// What `torch.compile` wrapped, or null.
const Value* compiled_module(const Value::Record& record) {
  const bool is_wrapper = record.type() == "torch._dynamo.eval_frame.OptimizedModule";
  return is_wrapper ? item(record.arguments, 0) : nullptr;
}

void add_module(std::vector<Child>& children, const Value* state) {
  add_entries(children, member(state, "_parameters"), Role::content);

  std::unordered_set<std::string_view> transient;
  for (const Value* name : items_of(member(state, "_non_persistent_buffers_set"))) {
    transient.insert(text_of(name));
  }
  for (const auto& [key, value] : entries_of(member(state, "_buffers"))) {
    const Role role = transient.contains(text_of(key)) ? Role::transient : Role::content;
    children.push_back({key_text(*key, children.size()), value, role});
  }

  add_entries(children, member(state, "_modules"), Role::submodule);
  for (const auto& [key, value] : entries_of(state)) {
    const std::string_view name = text_of(key);
    if (name == "_parameters" || name == "_buffers" || name == "_modules") continue;
    children.push_back({key_text(*key, children.size()), value, Role::aside});
  }
}

// Classes often pickle one thing twice, as items and as attributes, so only the first counts fully.
void add_record(std::vector<Child>& children, const Value::Record& record) {
  if (const Value* attributes = module_attributes(record)) {
    add_module(children, attributes);
    if (attributes != record.state) add_state(children, record.state, Role::aside);
  } else if (const Value* original = compiled_module(record)) {
    children.push_back({"_orig_mod", original, Role::submodule});
    add_state(children, record.state, Role::aside);
  } else {
    const bool scripted = record.type().starts_with("__torch__.");
    add_entries(children, record.entries, Role::content);
    add_items(children, record.items, Role::content);
    add_state(children, record.state, children.empty() || scripted ? Role::content : Role::aside);
  }
  const Role role = children.empty() ? Role::content : Role::aside;
  add_items(children, record.arguments, role);
  add_entries(children, record.keywords, role);
  if (record.type().empty()) children.push_back({"function", record.callable, Role::aside});
}

}  // namespace

std::vector<Child> children_of(const Value& node) {
  std::vector<Child> children;
  add_items(children, &node, Role::content);
  add_entries(children, &node, Role::content);
  if (const auto* map = node.as<Value::Map>()) add_state(children, map->attributes, Role::aside);
  if (const auto* array = node.as<Value::Array>())
    add_state(children, array->attributes, Role::aside);
  if (const auto* record = node.as<Value::Record>()) add_record(children, *record);
  return children;
}

std::vector<const Value*> references_of(const Value& node) {
  std::vector<const Value*> references(items_of(&node).begin(), items_of(&node).end());
  for (const auto& [key, value] : entries_of(&node))
    references.insert(references.end(), {key, value});
  if (const auto* map = node.as<Value::Map>()) references.push_back(map->attributes);
  if (const auto* array = node.as<Value::Array>()) references.push_back(array->attributes);
  if (const auto* record = node.as<Value::Record>()) {
    references = {record->arguments, record->keywords, record->state, record->items,
                  record->entries};
    if (record->type().empty()) references.push_back(record->callable);
  }
  std::erase(references, nullptr);
  return references;
}

bool has_references(const Value& node) {
  return !items_of(&node).empty() || !entries_of(&node).empty() || !references_of(node).empty();
}

bool is_module(const Value& node) {
  const auto* record = node.as<Value::Record>();
  return record != nullptr &&
         (module_attributes(*record) != nullptr || compiled_module(*record) != nullptr ||
          record->type().starts_with("__torch__."));
}

std::vector<const Value*> find_nodes(const Value* root, IsWanted is_wanted) {
  std::vector<const Value*> found;
  Nodes seen = {root};
  for (std::vector<const Value*> pending = {root}; !pending.empty();) {
    const Value* node = pending.back();
    pending.pop_back();
    if (is_wanted(*node)) found.push_back(node);
    for (const Value* next : references_of(*node)) {
      if ((is_wanted(*next) || has_references(*next)) && seen.insert(next).second) {
        pending.push_back(next);
      }
    }
  }
  return found;
}

Nodes find_holders(const Value* root, IsWanted is_wanted) {
  std::unordered_map<const Value*, std::vector<const Value*>> parents = {{root, {}}};
  std::vector<const Value*> pending = {root};
  std::vector<const Value*> found;
  while (!pending.empty()) {
    const Value* node = pending.back();
    pending.pop_back();
    if (is_wanted(*node)) found.push_back(node);
    for (const Value* child : references_of(*node)) {
      if (!is_wanted(*child) && !has_references(*child)) continue;
      const auto [entry, fresh] = parents.try_emplace(child);
      entry->second.push_back(node);
      if (fresh) pending.push_back(child);
    }
  }
  Nodes holders(found.begin(), found.end());
  while (!found.empty()) {
    const Value* node = found.back();
    found.pop_back();
    for (const Value* parent : parents[node]) {
      if (holders.insert(parent).second) found.push_back(parent);
    }
  }
  return holders;
}

}  // namespace anyweights::python

namespace anyweights {

std::vector<const Value*> arrays_under(const Value& root) {
  std::vector<const Value*> arrays;
  std::unordered_set<const Value*> seen = {&root};
  for (std::deque<const Value*> pending = {&root}; !pending.empty(); pending.pop_front()) {
    if (pending.front()->as<Value::Array>() != nullptr) arrays.push_back(pending.front());
    for (const Value* next : python::references_of(*pending.front())) {
      if (seen.insert(next).second) pending.push_back(next);
    }
  }
  return arrays;
}

}  // namespace anyweights
