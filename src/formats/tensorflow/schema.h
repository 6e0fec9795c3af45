// The numbers of the fields that we read, from TensorFlow's .proto files.
#pragma once

#include <cstdint>

namespace anyweights::tensorflow::field {

using Number = std::uint32_t;

namespace entry {  // Of any map.
constexpr Number kKey = 1, kValue = 2;
}
namespace shape {
constexpr Number kDimensions = 2, kUnknownRank = 3;
constexpr Number kSize = 1;  // Of each dimension.
}  // namespace shape
namespace tensor {
constexpr Number kType = 1, kShape = 2, kContent = 4, kFloats = 5, kDoubles = 6, kInts = 7,
                 kStrings = 8, kComplex64s = 9, kInt64s = 10, kBools = 11, kComplex128s = 12,
                 kHalves = 13, kUint32s = 16, kUint64s = 17, kFloat8s = 18;
}
namespace slice {
constexpr Number kExtents = 1;
constexpr Number kStart = 1, kLength = 2;  // Of each extent.
}  // namespace slice

// A V2 checkpoint.
namespace bundle_header {
constexpr Number kShards = 1, kEndianness = 2, kVersion = 3;
constexpr Number kOldestReader = 2;  // Of kVersion.
}  // namespace bundle_header
namespace bundle_entry {
constexpr Number kType = 1, kShape = 2, kShard = 3, kOffset = 4, kSize = 5, kCrc = 6, kSlices = 7;
}

// A V1 checkpoint.
namespace saved_slices {
constexpr Number kMeta = 1, kData = 2;
constexpr Number kTensors = 1;  // Of kMeta.
constexpr Number kValues = 3;   // Of kData.
}  // namespace saved_slices
namespace slice_meta {
constexpr Number kName = 1, kShape = 2, kType = 3, kSlices = 4;
}

// A graph.
namespace graph {
constexpr Number kNodes = 1, kLibrary = 2, kVersions = 4;
constexpr Number kFunctions = 1;  // Of kLibrary.
constexpr Number kProducer = 1;   // Of kVersions.
}  // namespace graph
namespace function {
constexpr Number kSignature = 1, kNodes = 3;
constexpr Number kName = 1, kArguments = 2;  // Of kSignature. An argument has a kName too.
}  // namespace function
namespace node {
constexpr Number kName = 1, kOperator = 2, kInputs = 3, kAttributes = 5;
}
namespace attribute {
constexpr Number kList = 1, kText = 2, kType = 6, kShape = 7, kTensor = 8, kPlaceholder = 9,
                 kFunction = 10;
constexpr Number kFunctions = 9;                // Of kList.
constexpr Number kCallee = 1, kAttributes = 2;  // Of each function.
}  // namespace attribute

// A SavedModel.
namespace saved_model {
constexpr Number kVersion = 1, kMetaGraphs = 2;
}
namespace meta_graph {
constexpr Number kInfo = 1, kGraph = 2, kSaver = 3, kCollections = 4, kSignatures = 5, kAssets = 6,
                 kObjectGraph = 7;
constexpr Number kRelease = 5;  // Of kInfo.
}  // namespace meta_graph
namespace saver {
constexpr Number kFileName = 1, kSave = 2, kRestore = 3;
}
namespace collection {
constexpr Number kNodes = 1, kMessages = 5;
constexpr Number kItems = 1;    // Of either.
constexpr Number kPayload = 2;  // Of each message.
}  // namespace collection
namespace signature {
constexpr Number kInputs = 1, kOutputs = 2;
}
namespace tensor_info {
constexpr Number kName = 1, kType = 2, kShape = 3, kSparse = 4, kComposite = 5;
constexpr Number kComponents = 2;  // Of kComposite.
}  // namespace tensor_info
namespace asset {
constexpr Number kTensor = 1, kFileName = 2;
}
namespace object_graph {
constexpr Number kObjects = 1, kFunctions = 2;
constexpr Number kBoundInputs = 2;  // Of each function.
}  // namespace object_graph
namespace object {
constexpr Number kUserObject = 4, kAsset = 5, kSaveables = 11, kCapturedTensor = 12;
constexpr Number kMetadata = 3;  // Of kUserObject.
}  // namespace object
namespace keras_metadata {
constexpr Number kObjects = 1;
constexpr Number kMetadata = 5;  // Of each object.
}  // namespace keras_metadata

}  // namespace anyweights::tensorflow::field
