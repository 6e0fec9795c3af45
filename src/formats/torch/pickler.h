// The pickle of a checkpoint, in the part of the language that `torch.load(weights_only=True)`
// takes. Every name in it comes from a list of ours, and none from a file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyweights/note.h"
#include "anyweights/value.h"

namespace anyweights::torch {

struct Pickled {
  std::string pickle;
  /// Each is the storage whose key is its index. Tied tensors share one.
  std::vector<const Tensor*> storages;
  /// For people: what the pickle could not hold as it was.
  Notes notes;
};

/// `state` must be bound to `tensors`. It may have tensors that get no storage: those that
/// only the attributes of another lead to.
Pickled pickle_state(const Value& state, std::span<const Tensor> tensors);

/// A dict from names to tensors.
Pickled pickle_tensors(std::span<const Tensor> tensors);

}  // namespace anyweights::torch
