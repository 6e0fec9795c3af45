// The datasets of one HDF5 file as tensors, with what Keras says of them in attributes.
#pragma once

#include "formats/format.h"

namespace anyweights::keras {

constexpr std::string_view kKerasName = "keras";
constexpr std::string_view kHdf5Name = "hdf5";

Checkpoint read_weights(const Source& source, const OpenOptions& options);

}  // namespace anyweights::keras
