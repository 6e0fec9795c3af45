#pragma once

#include "formats/format.h"

namespace anyweights::tensorflow {

Format checkpoint_format();
Format graph_format();
Format saved_model_format();

}  // namespace anyweights::tensorflow
