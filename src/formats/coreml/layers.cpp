#include "formats/coreml/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "formats/coreml/schema.h"

namespace anyweights::coreml {
namespace {

constexpr std::string_view kLayerTypes =
    " 100=convolution 120=pooling 130=activation 140=innerProduct 150=embedding 160=batchnorm"
    " 165=mvn 170=l2normalize 175=softmax 180=lrn 190=crop 200=padding 210=upsample"
    " 211=resizeBilinear 212=cropResize 220=unary 230=add 231=multiply 240=average 245=scale"
    " 250=bias 260=max 261=min 270=dot 280=reduce 290=loadConstant 300=reshape 301=flatten"
    " 310=permute 320=concat 330=split 340=sequenceRepeat 345=reorganizeData 350=slice"
    " 400=simpleRecurrent 410=gru 420=uniDirectionalLSTM 430=biDirectionalLSTM 500=custom"
    " 600=copy 605=branch 615=loop 620=loopBreak 625=loopContinue 635=rangeStatic"
    " 640=rangeDynamic 660=clip 665=ceil 670=floor 680=sign 685=round 700=exp2 710=sin 715=cos"
    " 720=tan 730=asin 735=acos 740=atan 750=sinh 755=cosh 760=tanh 770=asinh 775=acosh 780=atanh"
    " 790=erf 795=gelu 815=equal 820=notEqual 825=lessThan 827=lessEqual 830=greaterThan"
    " 832=greaterEqual 840=logicalOr 845=logicalXor 850=logicalNot 855=logicalAnd"
    " 865=modBroadcastable 870=minBroadcastable 875=maxBroadcastable 880=addBroadcastable"
    " 885=powBroadcastable 890=divideBroadcastable 895=floorDivBroadcastable"
    " 900=multiplyBroadcastable 905=subtractBroadcastable 920=tile 925=stack 930=gather"
    " 935=scatter 940=gatherND 945=scatterND 950=softmaxND 952=gatherAlongAxis"
    " 954=scatterAlongAxis 960=reverse 965=reverseSeq 975=splitND 980=concatND 985=transpose"
    " 995=sliceStatic 1000=sliceDynamic 1005=slidingWindows 1015=topK 1020=argMin 1025=argMax"
    " 1040=embeddingND 1045=batchedMatmul 1065=getShape 1070=loadConstantND 1080=fillLike"
    " 1085=fillStatic 1090=fillDynamic 1100=broadcastToLike 1105=broadcastToStatic"
    " 1110=broadcastToDynamic 1120=squeeze 1125=expandDims 1130=flattenTo2D 1135=reshapeLike"
    " 1140=reshapeStatic 1145=reshapeDynamic 1150=rankPreservingReshape 1155=constantPad"
    " 1170=randomNormalLike 1175=randomNormalStatic 1180=randomNormalDynamic"
    " 1190=randomUniformLike 1195=randomUniformStatic 1200=randomUniformDynamic"
    " 1210=randomBernoulliLike 1215=randomBernoulliStatic 1220=randomBernoulliDynamic"
    " 1230=categoricalDistribution 1250=reduceL1 1255=reduceL2 1260=reduceMax 1265=reduceMin"
    " 1270=reduceSum 1275=reduceProd 1280=reduceMean 1285=reduceLogSum 1290=reduceSumSquare"
    " 1295=reduceLogSumExp 1313=whereNonZero 1315=matrixBandPart 1320=lowerTriangular"
    " 1325=upperTriangular 1330=whereBroadcastable 1350=layerNormalization"
    " 1400=NonMaximumSuppression 1450=oneHot 1455=cumSum 1460=clampedReLU 1461=argSort"
    " 1465=pooling3d 1466=globalPooling3d 1470=sliceBySize 1471=convolution3d";

// Weights whose shape is the values of one or two other fields, end to end.
struct PlainWeights {
  std::string_view type;
  std::string_view role;
  std::uint32_t number;
  std::array<std::uint32_t, 2> sizes;
};

constexpr auto kPlainWeights = std::to_array<PlainWeights>({
    {"convolution", "bias", 91, {1}},
    {"convolution3d", "bias", 61, {1}},
    {"innerProduct", "weights", 20, {2, 1}},
    {"innerProduct", "bias", 21, {2}},
    {"embedding", "weights", 20, {2, 1}},
    {"embedding", "bias", 21, {2}},
    {"embeddingND", "weights", 20, {2, 1}},
    {"embeddingND", "bias", 21, {2}},
    {"batchedMatmul", "weights", 8, {6, 5}},
    {"batchedMatmul", "bias", 9, {6}},
    {"batchnorm", "gamma", 15, {1}},
    {"batchnorm", "beta", 16, {1}},
    {"batchnorm", "mean", 17, {1}},
    {"batchnorm", "variance", 18, {1}},
    {"layerNormalization", "gamma", 3, {1}},
    {"layerNormalization", "beta", 4, {1}},
    {"scale", "scale", 2, {1}},
    {"scale", "bias", 5, {4}},
    {"bias", "bias", 2, {1}},
    {"loadConstant", "data", 2, {1}},
    {"loadConstantND", "data", 2, {1}},
    {"simpleRecurrent", "weightMatrix", 30, {2, 1}},
    {"simpleRecurrent", "recursionMatrix", 31, {2, 2}},
    {"simpleRecurrent", "biasVector", 32, {2}},
});

// Each gate of a GRU or an LSTM has one of each of these, in fields that follow each other.
struct GatePart {
  std::string_view role;
  std::uint32_t first_in_gru;
  std::uint32_t first_in_lstm;
  std::array<std::uint32_t, 2> sizes;
};

constexpr auto kGateParts = std::to_array<GatePart>({
    {"WeightMatrix", 30, 1, {2, 1}},
    {"RecursionMatrix", 50, 20, {2, 2}},
    {"BiasVector", 70, 40, {2}},
});
constexpr auto kGruGates =
    std::to_array<std::string_view>({"updateGate", "resetGate", "outputGate"});
constexpr auto kLstmGates =
    std::to_array<std::string_view>({"inputGate", "forgetGate", "blockInput", "outputGate"});
constexpr auto kPeepholeGates =
    std::to_array<std::string_view>({"inputGate", "forgetGate", "outputGate"});

constexpr auto kRecurrentActivations = std::to_array<std::uint32_t>({10, 11});

using Found = std::vector<StoredWeights>;

Shape sizes_in(const Message& parameters, std::span<const std::uint32_t> numbers) {
  Shape shape;
  for (const std::uint32_t number : numbers) {
    for (const std::int64_t size : parameters.integers(number)) shape.push_back(size);
  }
  return shape;
}

// The channels of a deconvolution come in the other order.
StoredWeights convolution(const Message& parameters) {
  enum : std::uint8_t {
    kOut = 1,
    kIn = 2,
    kGroups = 10,
    kKernel = 20,
    kReversed = 60,
    kWeights = 90
  };
  Shape shape = sizes_in(parameters, std::array<std::uint32_t, 1>{kKernel});
  if (shape.empty()) shape = {3, 3};
  const std::uint64_t groups = std::max<std::uint64_t>(parameters.integer(kGroups), 1);
  const bool reversed = parameters.integer(kReversed) != 0;
  const std::uint64_t out = parameters.integer(kOut);
  const std::uint64_t in = parameters.integer(kIn);
  shape.insert(shape.begin(), {reversed ? in : out, reversed ? out / groups : in});
  return {"weights", parameters.child(kWeights), shape, reversed ? 1U : 0U};
}

// Here the input channels are those of all groups.
StoredWeights convolution3d(const Message& parameters) {
  enum : std::uint8_t { kOut = 1, kIn = 2, kGroups = 10, kDepth = 20, kHeight, kWidth };
  enum : std::uint8_t { kWeights = 60, kReversed = 86 };
  Shape shape =
      sizes_in(parameters, std::array<std::uint32_t, 5>{kOut, kIn, kDepth, kHeight, kWidth});
  const std::uint64_t groups = std::max<std::uint64_t>(parameters.integer(kGroups), 1);
  const bool reversed = parameters.integer(kReversed) != 0;
  shape.resize(std::max<std::size_t>(shape.size(), 2));
  if (reversed) std::swap(shape[0], shape[1]);
  shape[1] /= groups;
  return {"weights", parameters.child(kWeights), shape, reversed ? 1U : 0U};
}

void add_activation(const Message& activation, Found& found) {
  enum : std::uint8_t { kPrelu = 25, kSoftplus = 71, kAlpha = 1, kBeta = 2 };
  found.push_back({"alpha", activation.child(kPrelu).child(kAlpha), {}});
  found.push_back({"alpha", activation.child(kSoftplus).child(kAlpha), {}});
  found.push_back({"beta", activation.child(kSoftplus).child(kBeta), {}});
}

void add_gates(const Message& parameters, const Message& holder, const std::string& scope,
               std::span<const std::string_view> gates, std::uint32_t GatePart::* first,
               Found& found) {
  for (const GatePart& part : kGateParts) {
    for (std::uint32_t i = 0; i < gates.size(); ++i) {
      found.push_back({fmt::format("{}{}{}", scope, gates[i], part.role),
                       holder.child(part.*first + i), sizes_in(parameters, part.sizes)});
    }
  }
}

void add_lstm(const Message& parameters, bool is_bidirectional, Found& found) {
  enum : std::uint8_t { kWeights = 20, kFirstPeephole = 60 };
  const std::vector<Message> directions =
      is_bidirectional ? parameters.children(kWeights) : std::vector{parameters.child(kWeights)};
  for (std::size_t i = 0; i < std::min<std::size_t>(directions.size(), 2); ++i) {
    const std::string scope = !is_bidirectional ? "" : i == 0 ? "forward." : "backward.";
    add_gates(parameters, directions[i], scope, kLstmGates, &GatePart::first_in_lstm, found);
    for (std::uint32_t gate = 0; gate < kPeepholeGates.size(); ++gate) {
      found.push_back({fmt::format("{}{}PeepholeVector", scope, kPeepholeGates[gate]),
                       directions[i].child(kFirstPeephole + gate),
                       sizes_in(parameters, kGateParts.back().sizes)});
    }
  }
}

}  // namespace

std::string layer_type(std::uint32_t number) {
  const std::string key = fmt::format(" {}=", number);
  const std::size_t at = kLayerTypes.find(key);
  if (at == std::string_view::npos) return fmt::format("layer {}", number);
  const std::string_view rest = kLayerTypes.substr(at + key.size());
  return std::string(rest.substr(0, rest.find(' ')));
}

std::vector<StoredWeights> weights_of(std::string_view type, const Message& parameters) {
  Found found;
  if (type == "convolution") found.push_back(convolution(parameters));
  if (type == "convolution3d") found.push_back(convolution3d(parameters));
  if (type == "activation") add_activation(parameters, found);
  if (type == "gru")
    add_gates(parameters, parameters, {}, kGruGates, &GatePart::first_in_gru, found);
  if (type.ends_with("LSTM")) add_lstm(parameters, type.starts_with("bi"), found);
  if (type == "simpleRecurrent" || type == "gru" || type.ends_with("LSTM")) {
    for (const std::uint32_t number : kRecurrentActivations) {
      for (const Message& activation : parameters.children(number))
        add_activation(activation, found);
    }
  }
  if (type == "custom") {
    for (const Message& weights : parameters.children(field::custom::kWeights)) {
      found.push_back({fmt::format("weights.{}", found.size()), weights, {}});
    }
  }
  for (const PlainWeights& plain : kPlainWeights) {
    if (plain.type != type) continue;
    found.push_back({std::string(plain.role), parameters.child(plain.number),
                     sizes_in(parameters, plain.sizes)});
  }
  return found;
}

}  // namespace anyweights::coreml
