#pragma once

#include <string>

#include "anyweights/files.h"
#include "formats/common/revision.h"

namespace anyweights::tensorflow {

/// Makes the checksums of a checkpoint fit the new values in `revision`. `table` is the path of a
/// V2 index, or of one V1 file.
void reseal(const std::string& table, const Limits& limits, Revision& revision);

}  // namespace anyweights::tensorflow
