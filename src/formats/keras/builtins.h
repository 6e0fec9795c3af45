// What Keras 1, 2 and 3 bring with them that only computes on tensors.
#pragma once

#include <string_view>

namespace anyweights::keras {

/// An empty `module` is one that the file does not give, as before Keras 3.
bool is_plain_class(std::string_view module, std::string_view name);
bool is_plain_function(std::string_view module, std::string_view name);

/// A name under `tf.`, as a TFOpLambda layer gives it.
bool is_plain_tensorflow_function(std::string_view name);

}  // namespace anyweights::keras
