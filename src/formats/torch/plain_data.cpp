#include "formats/torch/plain_data.h"

#include <algorithm>
#include <array>

#include "core/names.h"
#include "formats/python_objects/children.h"

namespace anyweights::torch {
namespace {

using Arguments = std::span<Value* const>;

bool is_integer(const Value* value) { return as<std::int64_t>(value) != nullptr; }

bool makes_size(Arguments arguments) {
  return arguments.size() == 1 && as<Value::List>(arguments[0]) != nullptr &&
         std::ranges::all_of(items_of(arguments[0]), is_integer);
}

bool makes_device(Arguments arguments) {
  return !arguments.empty() && has_word("cpu cuda meta mps xpu xla hpu", text_of(arguments[0])) &&
         (arguments.size() == 1 || (arguments.size() == 2 && count_of(arguments[1])));
}

bool makes_complex(Arguments arguments) {
  return arguments.size() == 2 && as<double>(arguments[0]) != nullptr &&
         as<double>(arguments[1]) != nullptr;
}

struct PlainType {
  std::string_view name;
  bool (*takes)(Arguments);
};

constexpr auto kPlainTypes = std::to_array<PlainType>({
    {"torch.Size", makes_size},
    {"torch.device", makes_device},
    {"builtins.complex", makes_complex},
});

// The parts that hold something, under the names that Python's `Record` gives them.
std::vector<std::pair<std::string, Value*>> parts_of(const Value::Record& record) {
  std::vector<std::pair<std::string, Value*>> parts = {{"args", record.arguments},
                                                       {"kwargs", record.keywords},
                                                       {"state", record.state},
                                                       {"items", record.items},
                                                       {"entries", record.entries}};
  std::erase_if(parts, [](const auto& part) {
    const Value* value = part.second;
    const bool is_container = as<Value::List>(value) != nullptr || as<Value::Map>(value) != nullptr;
    return value == nullptr || (is_container && !python::has_references(*value));
  });
  return parts;
}

class StateDict {
 public:
  explicit StateDict(Arena& arena) : arena_(arena) {}

  void add(const Value& module, const std::string& prefix) {
    using Role = python::Child::Role;
    if (std::ranges::count(path_, &module) > 0 || path_.size() >= arena_.limits().depth) return;
    path_.push_back(&module);
    for (const auto& [key, value, role] : python::children_of(module)) {
      if (role == Role::aside || role == Role::transient) continue;
      const std::string name = join_name(prefix, key.value_or(""));
      arena_.charge(1 + (name.size() / 16));
      if (python::is_module(*value)) {
        add(*value, name);
      } else if (value->as<Value::Array>() != nullptr) {
        map_.entries.emplace_back(arena_.make(names_.claim(name)), arena_.make(value->content));
      }
    }
    path_.pop_back();
  }

  Value* take() { return arena_.make(std::move(map_)); }

 private:
  Arena& arena_;
  Value::Map map_;
  DistinctNames names_;
  std::vector<const Value*> path_;
};

}  // namespace

std::optional<std::string_view> plain_type_of(const Value::Record& record) {
  const auto* type = std::ranges::find(kPlainTypes, record.type(), &PlainType::name);
  const bool plain = type != kPlainTypes.end() && type->takes(items_of(record.arguments)) &&
                     parts_of(record).size() == 1 &&
                     as<Value::List>(record.arguments)->kind == Value::List::Kind::tuple;
  return plain ? std::optional(type->name) : std::nullopt;
}

const Value* as_plain_data(const Value& node, Arena& arena) {
  if (python::is_module(node)) {
    StateDict state_dict(arena);
    state_dict.add(node, "");
    return state_dict.take();
  }
  const Value::Record& record = *node.as<Value::Record>();
  const auto parts = parts_of(record);
  if (parts.size() == 1) {
    const Value* only = parts.front().second;
    if (only == record.items || (only != record.keywords && as<Value::Map>(only) != nullptr)) {
      return only;
    }
  }
  Value::Map map;
  map.entries.emplace_back(arena.make(std::string("type")), arena.make(std::string(record.type())));
  for (const auto& [name, part] : parts) map.entries.emplace_back(arena.make(name), part);
  return arena.make(std::move(map));
}

}  // namespace anyweights::torch
