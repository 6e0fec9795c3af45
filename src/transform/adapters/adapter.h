// An adapter as its file has it, whoever wrote that: PEFT, MLX, diffusers, kohya or llama.cpp.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights::adapters {

/// What changes one layer of the base.
struct Module {
  std::string path;
  /// By their roles, which adapter.cpp lists: "down", "up", "alpha", and so on.
  std::map<std::string_view, Tensor> parts{};

  /// Null if it has none.
  const Tensor* find(std::string_view role) const;
  /// The name of one of its tensors.
  const std::string& key() const { return parts.begin()->second.name; }
};

struct Adapter {
  explicit Adapter(Checkpoint opened);

  Checkpoint file;
  std::vector<Module> modules;
  /// Tensors that take the place of the base's.
  std::vector<Tensor> whole;
};

/// Whether some tensor has the name of an adapter's factor.
bool has_factors(const Checkpoint& model);

/// Given a folder, this opens the adapter even if the base model lies there too.
Checkpoint open_adapter(const std::string& path, const OpenOptions& options);

/// The rank of a module's factors, or 0 if it has none. That of experts is the sum of theirs.
std::uint64_t rank_of(const Module& module);

}  // namespace anyweights::adapters
