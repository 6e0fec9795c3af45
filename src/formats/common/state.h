// `Checkpoint::state` on its way to a writer.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "anyweights/checkpoint.h"
#include "anyweights/value.h"

namespace anyweights {

/// Finds a tensor of the state, which has no name, among the named ones. They must outlive it.
class TensorPlaces {
 public:
  explicit TensorPlaces(std::span<const Tensor> tensors);

  /// The index of the first tensor that is the same as `tensor`.
  std::optional<std::size_t> find(const Tensor& tensor) const;
  /// The same for one that must be there.
  std::size_t at(const Tensor& tensor) const;

 private:
  using Key = std::tuple<const Bytes*, DType, const Shape&, const Quantization*>;
  std::map<Key, std::size_t> places_;
};

/// Whether `state` is a dict from names to tensors, and says nothing that they do not.
bool is_flat(const Value& state);

/// Puts the model's present tensors into its state, which was made around `opened`: they may have
/// been cast since. A quantized one becomes a record of its parts. If a tensor has come or gone, or
/// the state is a pickled module, which stands for its state dict, the state is dropped.
void settle_state(Checkpoint& model, std::span<const Tensor> opened);

/// "left out 2 values besides the tensors: 'epoch', 'lr'."
Note note_on_extras(std::span<const std::string> extras);

/// The note for a writer that gives up the state, for a `reason` that follows "because".
Note note_on_lost_state(const Checkpoint& checkpoint, std::string_view reason);

}  // namespace anyweights
