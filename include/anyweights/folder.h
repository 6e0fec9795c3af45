// What lies beside a model's weights.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/limits.h"

namespace anyweights {

class Folder;

/// The config, the tokenizer and the other files of a model's folder, as they were when it was
/// opened. A plain value, whose files are read on demand. Names are relative paths.
class ModelFolder {
 public:
  /// An empty one, for a model that is made in memory.
  ModelFolder() = default;
  explicit ModelFolder(std::shared_ptr<const Folder> source) : source_(std::move(source)) {}

  /// Null if there is no such file.
  BytesPtr find(const std::string& name) const;

  /// Adds or replaces a file, in this value alone. `write` puts it beside the weights.
  void set(const std::string& name, BytesPtr content);

  /// Leaves a file out, in this value alone. `write` also removes it from where it writes.
  void erase(const std::string& name);
  const std::set<std::string>& erased() const { return erased_; }

  /// What has been `set`.
  const std::map<std::string, BytesPtr>& changes() const { return changes_; }

  /// For the library: where the other files lie. May be null.
  const Folder* source() const { return source_.get(); }

 private:
  std::shared_ptr<const Folder> source_;
  std::map<std::string, BytesPtr> changes_;
  std::set<std::string> erased_;
};

/// What a model's config.json, or a pipeline's model_index.json, says that it is.
struct Architecture {
  std::string name;                  ///< "LlamaForCausalLM". Empty if nothing says.
  std::uint64_t context_length = 0;  ///< 0 if nothing says.
};

Architecture architecture_of(const ModelFolder& folder, const Limits& limits = {});

}  // namespace anyweights
