// The fields of Core ML's .proto files that are read. Those of the layers are in layers.cpp.
#pragma once

#include <cstdint>

namespace anyweights::coreml::field {

namespace entry {  // Of any map.
enum : std::uint8_t { kKey = 1, kValue = 2 };
}

// Model.proto and FeatureTypes.proto
namespace model {
enum : std::uint8_t { kVersion = 1, kDescription = 2, kIsUpdatable = 10, kFirstType = 200 };
}
namespace description {
enum : std::uint8_t { kInputs = 1, kOutputs = 10, kFunctions = 20, kMetadata = 100 };
}
namespace signature {
enum : std::uint8_t { kInputs = 2, kOutputs = 3 };
}
namespace metadata {
enum : std::uint8_t { kSummary = 1, kVersion = 2, kAuthor = 3, kLicense = 4, kUserDefined = 100 };
}
namespace feature {
enum : std::uint8_t { kName = 1, kType = 3 };
}
namespace feature_type {
enum : std::uint8_t { kImage = 4, kArray = 5 };
}
namespace array {
enum : std::uint8_t { kShape = 1, kDataType = 2 };
}
namespace image {
enum : std::uint8_t { kWidth = 1, kHeight = 2 };
}
namespace pipeline {
enum : std::uint8_t { kModels = 1, kNames = 2, kWrapped = 1 };
}
namespace linear {
enum : std::uint8_t { kRows = 1, kOffset = 2, kRowValues = 1 };
}
namespace scaler {
enum : std::uint8_t { kShift = 1, kScale = 2 };
}
namespace custom {  // A model or a layer.
enum : std::uint8_t { kClassName = 10, kWeights = 20 };
}
namespace linked {
enum : std::uint8_t { kFile = 1, kFileName = 1, kDefault = 1 };
}

// NeuralNetwork.proto
namespace network {
enum : std::uint8_t { kLayers = 1, kPreprocessing = 2 };
}
namespace preprocessing {
enum : std::uint8_t { kFeature = 1, kMeanImage = 11, kMeanValues = 1 };
}
namespace layer {
enum : std::uint8_t { kName = 1, kFirstType = 100 };
}
namespace weights {
enum : std::uint8_t { kFloats = 1, kHalves = 2, kRaw = 30, kSigned = 31, kQuantization = 40 };
}
namespace quantization {
enum : std::uint8_t { kBits = 1, kLinear = 101, kTable = 102, kScale = 1, kBias = 2, kEntries = 1 };
}

// MIL.proto
namespace program {
enum : std::uint8_t { kFunctions = 2 };
}
namespace function {
enum : std::uint8_t { kOpset = 2, kBlocks = 3 };
}
namespace block {
enum : std::uint8_t { kOutputs = 2, kOperations = 3 };
}
namespace operation {
enum : std::uint8_t { kType = 1, kInputs = 2, kOutputs = 3, kBlocks = 4, kAttributes = 5 };
}
namespace argument {
enum : std::uint8_t { kBindings = 1, kName = 1, kValue = 2 };
}
namespace variable {
enum : std::uint8_t { kName = 1, kType = 2 };
}
namespace type {
enum : std::uint8_t { kTensor = 1, kElement = 1, kDimensions = 3, kConstant = 1, kSize = 1 };
}
namespace value {
enum : std::uint8_t { kType = 2, kImmediate = 3, kBlob = 5, kTensor = 1, kItems = 1 };
}
namespace items {
enum : std::uint8_t { kFloats = 1, kInts, kBools, kStrings, kLongs, kDoubles, kBytes };
}
namespace blob {
enum : std::uint8_t { kPath = 1, kOffset = 2 };
}

}  // namespace anyweights::coreml::field
