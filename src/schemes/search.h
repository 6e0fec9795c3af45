// Finding the quantized weights of a model, and putting their real numbers in their place.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "schemes/layer.h"

namespace anyweights {

/// What a model remembers through a selection, which may drop a scale or change a name.
struct SchemeRecord {
  /// The data of the tensors that are codes or scales.
  std::set<BytesPtr> stored;
  /// Set if the model is quantized, but its codes and scales could not be identified.
  std::optional<Error> refusal{};
  /// By their data, the tensors that have been decoded.
  std::map<BytesPtr, schemes::Weight> decoded{};
};

namespace schemes {

struct Found {
  std::vector<Weight> weights;
  /// Scales for quantizing activations, which a dequantized model does not need.
  std::vector<Tensor> activation_scales;
};

bool is_activation_scale(std::string_view name);

/// Reads the config and a few small tensors, and only of a model that has narrow types. Throws if
/// the model is quantized in a way that no scheme knows.
Found find_weights(const Checkpoint& model);

/// The model's record, which is made if it has none. Where `find_weights` would throw, the record
/// holds that error instead.
std::shared_ptr<const SchemeRecord> record_of(const Checkpoint& model);

/// Gives each quantized weight its plain name and its real numbers, and takes the scheme out of the
/// config. They are of `dtype`, or else of the type that the model computes in.
Checkpoint decode(Checkpoint model, std::optional<DType> dtype = {},
                  bool keeps_activation_scales = false);

/// Decodes both for a comparison, unless they store the same weights in tensors of the same names.
/// A weight gets the type that the model computes in if its namesake has that, and else F32.
std::pair<Checkpoint, Checkpoint> decode_both(Checkpoint a, Checkpoint b);

/// Whether the config names this type.
bool computes_in(const Checkpoint& model, DType dtype);

/// What `tensor` was decoded from, or null.
const Weight* origin_of(const Checkpoint& model, const Tensor& tensor);

}  // namespace schemes
}  // namespace anyweights
