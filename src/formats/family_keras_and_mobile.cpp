#include "formats/format.h"

namespace anyweights {

std::vector<Format> keras_and_mobile_formats() { return {}; }

}  // namespace anyweights
