#include "formats/safetensors/aliases.h"

#include <unordered_map>

#include "anyweights/json_writer.h"
#include "codecs/json.h"
#include "core/limits.h"
#include "core/text.h"

namespace anyweights::safetensors {

std::string encode_aliases(const Aliases& aliases) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object();
  for (const auto& [alias, stored] : aliases) json.key(alias).text(stored);
  return json.end_object().take();
}

void restore_aliases(Checkpoint& checkpoint, const Limits& limits) {
  const std::string* text = checkpoint.metadata.find(kAliasesKey);
  if (text == nullptr) return;
  const std::string where = "the metadata " + quote(kAliasesKey);
  Arena arena(where, limits);
  const Value* aliases = nullptr;
  try {
    aliases = read_json({where, own_bytes(*text)}, arena);
  } catch (const Error& error) {
    checkpoint.notes.add("aliases_ignored", error.what());
  }

  std::unordered_map<std::string, std::size_t> places;
  for (const Tensor& tensor : checkpoint.tensors) places.emplace(tensor.name, places.size());
  std::vector<std::string> unfit;
  for (const auto& [key, value] : entries_of(aliases)) {
    const std::string alias(text_of(key));
    const auto stored = places.find(std::string(text_of(value)));
    if (as<std::string>(value) == nullptr || stored == places.end() || places.contains(alias)) {
      unfit.push_back(alias);
      continue;
    }
    Tensor tensor = checkpoint.tensors[stored->second];
    arena.charge(tensor.shape.size());
    tensor.name = alias;
    places.emplace(alias, checkpoint.tensors.size());
    checkpoint.tensors.push_back(std::move(tensor));
    check_tensor_limit(where, checkpoint.tensors.size(), limits);
  }
  if (!unfit.empty()) {
    checkpoint.notes.add(
        "aliases_ignored",
        where + " does not fit the tensors, and is ignored for " + quote_some(unfit) + ".");
  }
}

}  // namespace anyweights::safetensors
