#include "formats/onnx/operators.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/names.h"
#include "formats/format.h"

namespace anyweights::onnx {
namespace {

struct Domain {
  std::string_view name;
  std::string_view operators;
};

// What onnx 1.24 and onnxruntime 1.32 have built in, less the operators that run other programs.
constexpr auto kPlain = std::to_array<Domain>({
    {"", R"(
Abs Acos Acosh Add Affine AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention
AveragePool BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr
BitwiseXor BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im
Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos
Cosh Crop CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear DequantizePacked Det Div
Dropout DynamicQuantizeLinear DynamicSlice Einsum Elu Equal Erf Exp Expand Expm1 EyeLike Flatten
Floor GRU GRUUnit Gather GatherElements GatherND GeGLU Gelu Gemm GivenTensorFill
GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
GroupNormalization GroupedMatMul HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity
If ImageDecoder ImageScaler InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
LeakyRelu Less LessOrEqual LinearAttention Log Log1p LogCumSumExp LogSoftmax Loop
LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean
MeanVarianceNormalization MelWeightMatrix MemcpyFromHost MemcpyToHost Min Mish Mod Mul
Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional
OptionalGetElement OptionalHasElement Or PRelu Pack Pad ParametricSoftplus Pow QLinearConv
QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize
ReverseSequence RoiAlign RotaryEmbedding Round STFT Scale ScaledTanh Scan Scatter
ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase
SequenceInsert SequenceLength SequenceMap Shape Shrink Sigmoid Sign SimplifiedLayerNormalization
Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split
SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub Sum SwiGLU Swish Tan
Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unpack
Unsqueeze Upsample Where Xor)"},
    {"ai.onnx.ml", R"(
ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer
LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier
SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap)"},
    {"ai.onnx.preview", R"(
FlexAttention)"},
    {"ai.onnx.preview.training", R"(
Adagrad Adam Gradient Momentum)"},
    {"com.microsoft", R"(
Attention AttnLSTM BeamSearch BiasAdd BiasDropout BiasGelu BiasSoftmax BiasSplitGelu
BifurcationDetector BitmaskBiasDropout BitmaskDropout BranchwiseRMSNorm CDist
CausalConvWithState ComplexMul ComplexMulConj ConvStateReplay ConvTransposeWithDynamicPads
CropAndResize DecoderAttention DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention
DequantizeBFP DequantizeLinear DequantizeWithOrder DynamicQuantizeLSTM DynamicQuantizeMatMul
DynamicSparseAttention DynamicTimeWarping EmbedLayerNormalization EngramGate ExpandDims FastGelu
FusedConv FusedGemm FusedMatMul FusedMatMulActivation GatedAdd GatedDeltaNet
GatedDeltaNetStateReplay GatedRMSNorm GatedRelativePositionBias GatherBlockQuantized GatherND
GatherPacked Gelu GemmFastGelu GemmFloat8 GemmaRotaryEmbedding GreedySearch GridSample GroupNorm
GroupQueryAttention HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix
Inverse Irfft IsAllFinite LinearAttention LinearAttentionGate LongformerAttention
MRotaryEmbedding Mamba2Verify MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight
MatMulBnb4 MatMulFpQ4 MatMulInteger16 MatMulIntegerToFloat MatMulNBits MatMulNBitsMlp
MatMulNBitsQLoRA MatMulNBitsQkv MatMulPacked MaxpoolWithMask MoE MoEGroupRouter MoEPacked
MulInteger MultiHeadAttention MurmurHash3 NGramHashMapping NGramRepeatBlock NhwcConv
NhwcFusedConv NhwcMaxPool PackedAttention PackedMultiHeadAttention PackedSparseAttentionIndexer
PackedSparseAttentionIndexerMerge Pad PagedAttention QAttention QEmbedLayerNormalization QGemm
QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool
QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QMoE
QOrderedAttention QOrderedGelu QOrderedLayerNormalization QOrderedLongformerAttention
QOrderedMatMul QuantizeBFP QuantizeLinear QuantizeWithOrder QuickGelu RMSNormRotary Range
ReduceSumInteger RelativePositionBias RemovePadding RestorePadding Rfft RotaryEmbedding
RouterGateUpProj Sampling ScaledSiLU SkipGroupNorm SkipLayerNormalization
SkipSimplifiedLayerNormalization SparseAttention SparseAttentionIndexer SparsePagedAttention
SparseToDenseMatMul SpeculativePrefixCommit SwiGLU Tokenizer TorchEmbedding TransposeMatMul
Trilu UnfoldTensor Unique VarlenCausalConvWithState VarlenNGramHashMapping WhisperBeamSearch
WordConvEmbedding)"},
    {"com.microsoft.nchwc", R"(
AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample)"},
    {"com.ms.internal.nhwc", R"(
AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
GlobalMaxPool GridSample InstanceNormalization LRN LpPool MaxPool MaxUnpool QLinearAveragePool
QLinearConv QLinearConvTranspose Resize SpaceToDepth)"},
});

struct Risk {
  std::string_view operators;
  std::string_view what;
};

// These only make a finding more exact: whatever is not plain is reported.
constexpr auto kRisks = std::to_array<Risk>({
    {"PyOp PythonOp PythonOpGrad", "an operator that calls Python"},
    {"ATen TritonOp", "an operator that calls PyTorch"},
    {"EPContext Snpe", "an operator that loads a compiled engine"},
});

}  // namespace

void scan_operators(const Graph& graph, const std::set<std::string>& functions,
                    const OpenOptions& options) {
  if (!options.on_finding) return;
  for (const auto& [name, uses] : graph.operators) {
    const std::size_t split = name.rfind("::");
    const std::string domain = split == std::string::npos ? "" : name.substr(0, split);
    const std::string type = split == std::string::npos ? name : name.substr(split + 2);
    const auto known = std::ranges::find(kPlain, domain, &Domain::name);
    if (known != kPlain.end() && has_word(known->operators, type)) continue;

    const auto risk = std::ranges::find_if(
        kRisks, [&](const Risk& candidate) { return has_word(candidate.operators, type); });
    // A runtime prefers a kernel to a function of the same name.
    const bool has_kernels = known != kPlain.end() || domain == "ai.onnx.contrib";
    if (risk == kRisks.end() && !has_kernels && functions.contains(name)) continue;
    report_finding(options, {Finding::Kind::code, name,
                             std::string(risk != kRisks.end() ? risk->what : "a custom operator")});
  }
}

}  // namespace anyweights::onnx
