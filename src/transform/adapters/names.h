// Matches an adapter's keys to the tensors of a base. An adapter names a weight by its module path
// in memory, or as kohya does, with underscores for dots. The base's file may have other wrappers
// around the same path. Underscores cannot be turned back into dots, so the base's names are
// flattened instead.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"
#include "transform/vocabulary.h"

namespace anyweights::adapters {

class BaseNames {
 public:
  BaseNames(std::span<const Tensor> tensors, std::string model_type);

  /// The index of the tensor that an adapter calls `key`. Throws if there are several.
  std::optional<std::size_t> find(const std::string& key) const;

  const std::string& model_type() const { return model_type_; }

 private:
  struct Entry {
    std::string_view network;  // Of a pipeline. Empty if the name does not say.
    std::size_t index;
  };

  std::string plain(std::string_view name) const;

  std::string model_type_;
  std::vector<std::string> names_;
  std::vector<std::size_t> ties_;
  std::map<std::string, std::size_t> exact_;
  std::multimap<std::string, Entry> flat_;
};

/// `key` as the model itself would have it, without what PEFT puts around its modules.
std::string without_peft_wrappers(std::string key);

}  // namespace anyweights::adapters
