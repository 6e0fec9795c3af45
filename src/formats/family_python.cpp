#include "formats/format.h"

namespace anyweights {

std::vector<Format> python_formats() { return {}; }

}  // namespace anyweights
