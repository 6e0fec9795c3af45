// A setting converts fields of config.json to GGUF keys, and back. Keys are given without the
// architecture's prefix.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"
#include "llm/config.h"
#include "llm/fields.h"

namespace anyweights::llm {

using Counts = std::vector<std::uint64_t>;
using Flags = std::vector<bool>;

/// The settings of a GGUF that is being made.
struct Header {
  std::string prefix;
  /// Its only tensors are those that hold settings.
  Checkpoint model{};
  /// The fields that restoring config.json needs, and that llama.cpp has no key for.
  Fields kept{};

  void set_count(std::string_view key, std::uint64_t value);
  void set_real(std::string_view key, double value);
  void set_flag(std::string_view key, bool value);
  void set_text(std::string_view key, std::string_view text);
  void set_counts(std::string_view key, const Counts& values);
  void set_flags(std::string_view key, const Flags& values);
  /// One number if all layers agree.
  void set_by_layer(std::string_view key, const Counts& values);
  void add_vector(std::string_view name, const std::vector<float>& values);
};

/// The settings of a GGUF that is being read, which must outlive this.
class Stored {
 public:
  explicit Stored(const Checkpoint& model);

  const Checkpoint& model() const { return model_; }
  std::string whole_key(std::string_view key) const { return prefix_ + std::string(key); }

  /// These throw if there is such a key, and it holds something else.
  std::optional<std::uint64_t> count(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::string_view text(std::string_view key) const;
  /// Reads a list, or one number as a list of one. Empty if there is no such key.
  Counts counts(std::string_view key) const;
  /// A number for each layer, which is zero if there is no such key.
  Counts by_layer(std::string_view key) const;
  std::uint64_t layers() const;

  bool has_tensor(std::string_view name) const { return tensor(name) != nullptr; }
  const Tensor* tensor(std::string_view name) const;
  /// The first dimension of a tensor: 1 for a vector, and 0 if there is no such tensor.
  std::uint64_t rows(std::string_view name) const;
  /// What `Header::kept` had.
  Json kept(std::string_view field) const { return kept_[field]; }

 private:
  const Checkpoint& model_;
  std::string prefix_;
  Json kept_;
};

struct Setting {
  /// Throws if llama.cpp would not compute what transformers does. Either of the two may be absent.
  std::function<void(const Config&, Header&)> write;
  std::function<void(const Stored&, Fields&)> restore{};
};

using Settings = std::vector<Setting>;

Settings operator+(Settings first, const Settings& second);

// Each of these is one key for one field.
Setting count(std::string_view key, std::string_view field);
Setting count_or_zero(std::string_view key, std::string_view field);
Setting count_or_null(std::string_view key, std::string_view field);
/// `usual` is what llama.cpp takes if the key is absent.
Setting real(std::string_view key, std::string_view field, std::optional<double> usual = {});
Setting real_or_null(std::string_view key, std::string_view field);
Setting flag(std::string_view key, std::string_view field);

Setting fixed_count(std::string_view key, std::uint64_t value);
Setting fixed_flag(std::string_view key, bool value);

/// Fields that only the way back needs, as a list of words.
Setting kept(std::string_view fields);

/// A flag that has no key. It is restored as true if the name of some tensor has this ending.
Setting shown_by(std::string_view field, std::string_view ending);

}  // namespace anyweights::llm
