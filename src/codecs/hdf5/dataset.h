#pragma once

#include "codecs/hdf5/hdf5.h"
#include "codecs/hdf5/header.h"

namespace anyweights::hdf5 {

/// Finds where the values lie, and reads none of them.
Dataset read_dataset(File& file, const Header& header);

}  // namespace anyweights::hdf5
