#pragma once

#include <optional>
#include <vector>

#include "formats/format.h"
#include "formats/tensorflow/graph.h"

namespace anyweights::tensorflow {

/// Reports each operator that may do more than compute. The ordinary saver, and tables that are
/// filled from the model's own assets, touch files but are not reported.
void scan_graph(const std::vector<Body>& bodies, const std::optional<protobuf::Message>& meta_graph,
                const OpenOptions& options);

/// Reports what Keras would run because of keras_metadata.pb.
void scan_keras_metadata(const protobuf::Message& metadata, const OpenOptions& options);

}  // namespace anyweights::tensorflow
