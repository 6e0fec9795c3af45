// The two layouts of a checkpoint. Both start from a sorted table whose first key is empty.
#pragma once

#include "codecs/sorted_table.h"
#include "formats/common/collector.h"
#include "formats/format.h"

namespace anyweights::tensorflow {

/// V2: the table of PREFIX.index points into the files PREFIX.data-*.
void read_bundle(const ModelFile& index, const SortedTable& table, Collector& collector);

/// V1: the values are in the table itself, and perhaps in those of further shards.
void read_legacy(const ModelFile& file, SortedTable table, Collector& collector);

}  // namespace anyweights::tensorflow
