#include "formats/format.h"
#include "formats/numpy/numpy.h"
#include "formats/pickle/formats.h"
#include "formats/tensorrt/tensorrt.h"

namespace anyweights {

std::vector<Format> python_formats() {
  return {
      numpy::array_format(),    //
      numpy::archive_format(),  //
      tensorrt::format(),       //
      pickle::plain_format(),   //
      pickle::joblib_format(),
  };
}

}  // namespace anyweights
