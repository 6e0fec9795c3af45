// The numbers of the fields that we read, from onnx.proto.
#pragma once

#include <cstdint>

namespace anyweights::onnx::field {

using Number = std::uint32_t;

namespace model {
constexpr Number kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kGraph = 7, kOpsets = 8,
                 kMetadata = 14, kTrainingInfo = 20, kFunctions = 25;
}
namespace opset {
constexpr Number kDomain = 1, kVersion = 2;
}
namespace entry {
constexpr Number kKey = 1, kValue = 2;
}
namespace training {
constexpr Number kInitialization = 1, kAlgorithm = 2;
}
namespace function {
constexpr Number kName = 1, kNodes = 7, kDomain = 10, kDefaults = 11;
}
namespace graph {
constexpr Number kNodes = 1, kInitializers = 5, kInputs = 11, kOutputs = 12,
                 kSparseInitializers = 15;
}
namespace node {
constexpr Number kInputs = 1, kOutputs = 2, kName = 3, kType = 4, kAttributes = 5, kDomain = 7;
}
namespace attribute {
constexpr Number kName = 1, kFloat = 2, kInteger = 3, kText = 4, kTensor = 5, kGraph = 6,
                 kFloats = 7, kIntegers = 8, kTexts = 9, kTensors = 10, kGraphs = 11, kType = 20,
                 kReference = 21, kSparseTensor = 22, kSparseTensors = 23;
}
namespace tensor {
constexpr Number kDimensions = 1, kType = 2, kSegment = 3, kFloats = 4, kInt32s = 5, kInt64s = 7,
                 kName = 8, kRawData = 9, kDoubles = 10, kUint64s = 11, kExternalData = 13,
                 kDataLocation = 14;
}
namespace sparse {
constexpr Number kValues = 1, kIndices = 2, kDimensions = 3;
}
namespace value {
constexpr Number kName = 1, kType = 2;
}
namespace type {
constexpr Number kTensor = 1, kSequence = 4, kMap = 5, kSparseTensor = 8, kOptional = 9;
constexpr Number kElement = 1, kShape = 2;  // Of kTensor.
}  // namespace type
namespace shape {
constexpr Number kDimensions = 1;
constexpr Number kSize = 1, kSymbol = 2;  // Of each dimension.
}  // namespace shape

}  // namespace anyweights::onnx::field
