#include "codecs/pickle/builtins.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <variant>

#include "codecs/pickle/pickle.h"
#include "core/bytes.h"
#include "core/names.h"
#include "views/latin1.h"

namespace anyweights::pickle {
namespace {

using Arguments = std::span<Value* const>;
using ListKind = Value::List::Kind;
using MapKind = Value::Map::Kind;
using BlobKind = Value::Blob::Kind;

// A copy of this many bytes counts as one object against the limit.
constexpr std::uint64_t kBytesPerObject = 1024;

constexpr std::uint64_t kKeyBytesPerObject = 16;

std::uint64_t key_bytes(const Value* key) {
  constexpr std::size_t kMostParts = 16;
  const auto bytes_of_part = [](const Value* part) {
    return as<Value::Blob>(part) != nullptr
               ? std::min(as<Value::Blob>(part)->data->size(), kBytesPerObject)
               : text_of(part).size() + symbol_of(part).size();
  };
  std::uint64_t bytes = bytes_of_part(key);
  if (items_of(key).size() > kMostParts) return bytes;
  for (const Value* part : items_of(key)) bytes += bytes_of_part(part);
  return bytes;
}

// Each builder returns null if the arguments are not the usual ones, and the call stays a record.

template <MapKind kind>
Value* build_map(Arguments arguments, Arena& arena) {
  Value::Map map{kind};
  if (arguments.size() > 1) return nullptr;
  if (arguments.size() == 1) {
    const Value* source = arguments[0];
    if (as<Value::Map>(source) == nullptr && as<Value::List>(source) == nullptr) return nullptr;
    arena.charge(entries_of(source).size() + items_of(source).size());
    map.entries.assign(entries_of(source).begin(), entries_of(source).end());
    for (const Value* pair : items_of(source)) {
      if (items_of(pair).size() != 2) return nullptr;
      map.entries.emplace_back(item(pair, 0), item(pair, 1));
    }
  }
  return arena.make(std::move(map));
}

Value* build_defaultdict(Arguments arguments, Arena& arena) {
  return arguments.size() <= 1 ? arena.make(Value::Map{}) : nullptr;
}

template <ListKind kind>
Value* build_list(Arguments arguments, Arena& arena) {
  if (arguments.empty()) return arena.make(Value::List{kind});
  const auto* source = as<Value::List>(arguments[0]);
  if (source == nullptr) return nullptr;
  arena.charge(source->items.size());
  return arena.make(Value::List{kind, source->items});
}

// bytes(), bytes(other) or bytes(text, "latin1")
template <BlobKind kind>
Value* build_blob(Arguments arguments, Arena& arena) {
  if (arguments.empty()) return arena.make(Value::Blob{kind, own_bytes({})});
  arena.charge(text_of(arguments[0]).size() / 64);
  const auto* blob = as<Value::Blob>(arguments[0]);
  BytesPtr data = blob != nullptr ? blob->data : bytes_in(arguments[0]);
  if (data && arguments.size() > 1) {
    const std::string_view encoding = text_of(arguments[1]);
    if (encoding != "latin1" && encoding != "latin-1") return nullptr;
    arena.charge(data->size() / kBytesPerObject);
    data = latin1_from_utf8(data);
  }
  return data ? arena.make(Value::Blob{kind, std::move(data)}) : nullptr;
}

// _reconstructor(class, base, what the base holds) is how protocols 0 and 1 make an instance.
Value* build_instance(Arguments arguments, Arena& arena) {
  if (arguments.size() != 3) return nullptr;
  Value::Record record{arguments[0], arena.tuple({})};
  Value* content = arguments[2];
  if (as<Value::Map>(content) != nullptr) {
    record.entries = content;
  } else if (symbol_of(arguments[1]) == "builtins.list" && as<Value::List>(content) != nullptr) {
    record.items = content;
  } else if (as<Value::None>(content) == nullptr) {
    record.arguments = arena.tuple({content});
  }
  return arena.make(record);
}

// __newobj__(class, arguments...)
Value* build_new_object(Arguments arguments, Arena& arena) {
  if (arguments.empty()) return nullptr;
  arena.charge(arguments.size());
  return arena.make(
      Value::Record{arguments[0], arena.tuple({arguments.begin() + 1, arguments.end()})});
}

// dill asks for Python's own types by name.
Value* build_dill_type(Arguments arguments, Arena& arena) {
  const std::string_view name = arguments.size() == 1 ? text_of(arguments[0]) : "";
  if (!has_word("bytearray bytes dict frozenset list set tuple", name)) return nullptr;
  return arena.make(Value::Symbol{join_name("builtins", name)});
}

// An older dill named a function as _get_attr(_import_module(module), name).
Value* build_dill_attribute(Arguments arguments, Arena& arena) {
  const auto* import = arguments.size() == 2 ? as<Value::Record>(arguments[0]) : nullptr;
  if (import == nullptr ||
      !has_word("dill._dill._import_module dill.dill._import_module", import->type())) {
    return nullptr;
  }
  const std::string_view module = text_of(item(import->arguments, 0));
  const std::string_view name = text_of(arguments[1]);
  if (!module.starts_with("numpy.") || name.empty()) return nullptr;
  arena.charge((module.size() + name.size()) / kKeyBytesPerObject);
  return arena.make(Value::Symbol{join_name(module, name)});
}

struct Builder {
  std::string_view name;
  Value* (*build)(Arguments, Arena&);
};

constexpr auto kBuilders = std::to_array<Builder>({
    {"collections.OrderedDict", build_map<MapKind::ordered>},
    {"collections.Counter", build_map<MapKind::counter>},
    {"collections.defaultdict", build_defaultdict},
    {"builtins.dict", build_map<MapKind::dict>},
    {"builtins.list", build_list<ListKind::list>},
    {"builtins.tuple", build_list<ListKind::tuple>},
    {"builtins.set", build_list<ListKind::set>},
    {"builtins.frozenset", build_list<ListKind::frozenset>},
    {"builtins.bytes", build_blob<BlobKind::bytes>},
    {"builtins.bytearray", build_blob<BlobKind::bytearray>},
    {"_codecs.encode", build_blob<BlobKind::bytes>},
    {"copyreg._reconstructor", build_instance},
    {"copyreg.__newobj__", build_new_object},
    {"dill._dill._load_type", build_dill_type},
    {"dill.dill._load_type", build_dill_type},
    {"dill._dill._get_attr", build_dill_attribute},
    {"dill.dill._get_attr", build_dill_attribute},
});

}  // namespace

Value* record_call(Value* callable, Value* arguments, Arena& arena) {
  const auto* builder = std::ranges::find(kBuilders, symbol_of(callable), &Builder::name);
  Value* built = builder != kBuilders.end() ? builder->build(items_of(arguments), arena) : nullptr;
  return built != nullptr ? built : arena.make(Value::Record{callable, arguments});
}

void charge_for_keys(const Value::Map& map, Arena& arena) {
  for (const auto& entry : map.entries) {
    arena.charge(key_bytes(entry.first) / kKeyBytesPerObject);
  }
}

void drop_overwritten(Value::Map& map, Arena& arena) {
  charge_for_keys(map, arena);
  if (map.entries.size() < 2) return;
  std::unordered_map<std::variant<std::string_view, const Value*>, std::size_t> places;
  std::map<std::int64_t, std::size_t> numbered;  // Chosen numbers would collide in a hash table.
  std::size_t kept = 0;
  const auto place_of = [&](const Value* key) {
    if (const auto* number = key->as<std::int64_t>())
      return numbered.try_emplace(numbered.end(), *number, kept)->second;
    if (const auto* text = key->as<std::string>())
      return places.try_emplace(std::string_view(*text), kept).first->second;
    return places.try_emplace(key, kept).first->second;
  };
  for (const auto& [key, value] : map.entries) {
    const std::size_t place = place_of(key);
    if (place == kept) map.entries[kept++].first = key;
    map.entries[place].second = value;
  }
  map.entries.resize(kept);
}

BytesPtr bytes_in(const Value* value) {
  if (const auto* text = as<std::string>(value)) return own_bytes(*text);
  const auto* blob = as<Value::Blob>(value);
  return blob != nullptr && blob->kind != BlobKind::text ? blob->data : nullptr;
}

}  // namespace anyweights::pickle
