// The slots of the tables in TFLite's schema.fbs that are read.
#pragma once

#include <cstdint>

namespace anyweights::tflite::slot {

namespace model {
enum : std::uint8_t { kCodes = 1, kSubgraphs = 2, kDescription = 3, kBuffers = 4, kMetadata = 6 };
}
namespace code {
enum : std::uint8_t { kOldBuiltin = 0, kCustom = 1, kBuiltin = 3 };
}
namespace subgraph {
enum : std::uint8_t { kTensors = 0, kInputs = 1, kOutputs = 2, kOperators = 3 };
}
namespace operation {
enum : std::uint8_t { kCode = 0 };
}
namespace tensor {
enum : std::uint8_t {
  kShape = 0,
  kType = 1,
  kBuffer = 2,
  kName = 3,
  kQuantization = 4,
  kSparsity = 6,
  kShapeSignature = 7,
  kExternalBuffer = 10,
};
}
namespace buffer {
enum : std::uint8_t { kData = 0, kOffset = 1, kSize = 2 };
}
namespace metadata {
enum : std::uint8_t { kName = 0, kBuffer = 1 };
}
namespace quantization {
enum : std::uint8_t { kScale = 2, kZeroPoint = 3, kDetailsType = 4, kDetails = 5, kAxis = 6 };
}
namespace blockwise {
enum : std::uint8_t { kScales = 0, kZeroPoints = 1, kBlockSize = 2, kBlockShape = 3 };
}
namespace sparsity {
enum : std::uint8_t { kTraversalOrder = 0, kBlockMap = 1, kLevels = 2 };
}
namespace level {
enum : std::uint8_t { kFormat = 0, kDenseSize = 1, kSegments = 3, kIndices = 5 };
}

}  // namespace anyweights::tflite::slot
