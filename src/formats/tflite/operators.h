#pragma once

#include <string>

#include "codecs/flatbuffer.h"
#include "formats/format.h"

namespace anyweights::tflite {

/// The name of an entry in a model's list of operator codes. Reports it unless it is built in.
std::string read_operator(const flatbuffer::Table& code, const OpenOptions& options);

}  // namespace anyweights::tflite
