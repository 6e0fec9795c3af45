#include "anyweights/checkpoint.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

const std::string* Metadata::find(std::string_view key) const {
  const auto entry = std::ranges::find(entries, key, &Entry::key);
  return entry == entries.end() ? nullptr : &entry->text;
}

void Metadata::set(std::string_view key, std::string text) {
  set({std::string(key), std::move(text)});
}

void Metadata::set(Entry entry) {
  const auto found = std::ranges::find(entries, entry.key, &Entry::key);
  (found == entries.end() ? entries.emplace_back() : *found) = std::move(entry);
}

void Metadata::erase(std::string_view key) {
  std::erase_if(entries, [&](const Entry& entry) { return entry.key == key; });
}

const Tensor& Checkpoint::at(std::string_view name) const {
  const auto tensor = std::ranges::find(tensors, name, &Tensor::name);
  if (tensor != tensors.end()) return *tensor;
  throw misuse(printable(path) + " has no tensor " + quote(name),
               did_you_mean(name, tensors, {}, &Tensor::name));
}

Tensor& Checkpoint::at(std::string_view name) {
  return const_cast<Tensor&>(std::as_const(*this).at(name));
}

void Checkpoint::require_weights() const {
  if (sealed) throw Error(*sealed);
}

std::vector<std::size_t> find_ties(std::span<const Tensor> tensors) {
  std::map<std::tuple<const Bytes*, DType, const Shape&>, std::size_t> first_use;
  std::vector<std::size_t> ties(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    // Most tensors are the only owner of their data, and need no lookup.
    const bool alone = tensor.data.use_count() == 1 || tensor.data->size() == 0;
    ties[i] = alone ? i
                    : first_use.try_emplace({tensor.data.get(), tensor.dtype, tensor.shape}, i)
                          .first->second;
  }
  return ties;
}

}  // namespace anyweights
