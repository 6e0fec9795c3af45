// The way back from values to the bytes that store them.
//
// Values that lie in a file as they are need none: `Bytes::location` says where they are. A reader
// that decodes values wraps them in `reversible`, and so says how other values would be stored.
#pragma once

#include <functional>
#include <vector>

#include "anyweights/bytes.h"

namespace anyweights {

/// Bytes that hold some or all of a run of values.
struct StoredRun {
  using Encode = std::function<BytesPtr(const BytesPtr& values)>;

  BytesPtr stored;
  /// What must stand for `stored`, given other values of the same size. Null if only the present
  /// ones fit. The result may have another size only if `stored` is whole protobuf fields.
  Encode encode{};
};

/// The same bytes as `values`, which remember how they are stored.
BytesPtr reversible(const BytesPtr& values, StoredRun run);

/// The same for several runs, which are not listed until they are needed.
BytesPtr reversible(const BytesPtr& values, std::function<std::vector<StoredRun>()> runs);

/// Follows `values` back as far as it can. Each run that can be encoded has a location.
std::vector<StoredRun> stored_runs_of(const BytesPtr& values);

}  // namespace anyweights
