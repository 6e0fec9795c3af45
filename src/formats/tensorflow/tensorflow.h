#pragma once

#include "formats/format.h"

namespace anyweights::tensorflow {

Format checkpoint_format();
Format graph_format();
Format saved_model_format();

PatchHooks checkpoint_patch_hooks();
PatchHooks saved_model_patch_hooks();

}  // namespace anyweights::tensorflow
