#include "formats/format.h"
#include "formats/keras/keras.h"

namespace anyweights {

std::vector<Format> keras_and_mobile_formats() { return {keras::format(), keras::hdf5_format()}; }

}  // namespace anyweights
