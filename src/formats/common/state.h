// What readers and writers share about `Checkpoint::state`.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/value.h"

namespace anyweights {

/// How a state finds its tensors in `Checkpoint::tensors`.
struct StateNames {
  /// These names say nothing of any other state.
  std::weak_ptr<const Value> state;
  /// The arrays that have a name, and that name.
  std::vector<std::pair<const Value*, std::string>> arrays{};
  /// Each further name that the state gives an array, and its name in `arrays`.
  std::vector<std::pair<std::string, std::string>> ties{};
};

/// The code of the note on a state that does not fit its tensors.
constexpr const char* kStateIgnored = "state_ignored";

/// Equal for tensors that are one and the same. It refers to the tensor.
using TensorIdentity = std::tuple<const Bytes*, DType, const Shape&, const Quantization*>;

inline TensorIdentity identity_of(const Tensor& tensor) {
  return {tensor.data.get(), tensor.dtype, tensor.shape, tensor.quantization.get()};
}

/// Finds the first of some tensors that is the same as a given one. They must outlive it.
class TensorPlaces {
 public:
  explicit TensorPlaces(std::span<const Tensor> tensors);

  /// The index of the first tensor that is the same as `tensor`.
  std::optional<std::size_t> find(const Tensor& tensor) const;
  /// The same for one that must be there.
  std::size_t at(const Tensor& tensor) const;

 private:
  std::map<TensorIdentity, std::size_t> places_;
};

/// Whether `state` is a dict from names to tensors, and says nothing that they do not.
bool is_flat(const Value& state);

/// "left out 2 values besides the tensors: 'epoch', 'lr'."
Note note_on_extras(std::span<const std::string> extras);

/// The note for a writer that gives up the state, for a `reason` that follows "because".
Note note_on_lost_state(const Checkpoint& checkpoint, std::string_view reason);

}  // namespace anyweights
