#include "formats/coreml/coreml.h"
#include "formats/format.h"
#include "formats/keras/keras.h"
#include "formats/tflite/tflite.h"

namespace anyweights {

std::vector<Format> keras_and_mobile_formats() {
  return {keras::format(), keras::hdf5_format(), tflite::format(), coreml::format()};
}

}  // namespace anyweights
