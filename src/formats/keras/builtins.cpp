#include "formats/keras/builtins.h"

#include <algorithm>
#include <string>

#include "core/names.h"

namespace anyweights::keras {
namespace {

// With "1D", "2D" and "3D" left out of their names.
constexpr std::string_view kLayers =
    "Activation ActivityRegularization AdaptiveAveragePooling AdaptiveMaxPooling Add AddLoss "
    "AddMetric AdditiveAttention AlphaDropout AtrousConvolution Attention AugMix AutoContrast "
    "Average AveragePooling BatchNormalization Bidirectional CategoryEncoding CenterCrop "
    "Concatenate ContrastLimitedAdaptiveHistogramEqualization Conv ConvLSTM ConvTranspose "
    "Convolution Cropping CuDNNGRU CuDNNLSTM CutMix Deconvolution Dense DepthwiseConv "
    "Discretization Dot Dropout ELU EinsumDense Embedding Equalization Flatten Functional GRU "
    "GRUCell GaussianDropout GaussianNoise GlobalAveragePooling GlobalMaxPooling "
    "GroupNormalization GroupQueryAttention GroupedQueryAttention HashedCrossing Hashing Highway "
    "Identity InputLayer IntegerLookup LSTM LSTMCell Layer LayerNormalization LeakyReLU "
    "LocallyConnected Masking MaxNumBoundingBoxes MaxPooling Maximum MaxoutDense MelSpectrogram "
    "Merge Minimum MixUp Model Mosaic MultiHeadAttention Multiply Normalization PReLU "
    "ParametricSoftplus Permute Pipeline RMSNormalization RNN RandAugment RandomBrightness "
    "RandomColorDegeneration RandomColorJitter RandomContrast RandomCrop RandomElasticTransform "
    "RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue "
    "RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation "
    "RandomSharpness RandomShear RandomTranslation RandomWidth RandomZoom ReLU RepeatVector "
    "Rescaling Reshape Resizing ReversibleEmbedding SReLU STFTSpectrogram SeparableConv "
    "SeparableConvolution Sequential SimpleRNN SimpleRNNCell Softmax Solarization SpatialDropout "
    "SpectralNormalization StackedRNNCells StringLookup Subtract SyncBatchNormalization "
    "TernaryDense TextVectorization ThresholdedReLU TimeDistributed TimeDistributedDense "
    "UnitNormalization UpSampling ZeroPadding";

// Initializers, regularizers, constraints, optimizers, schedules, losses, metrics and policies.
constexpr std::string_view kOtherClasses =
    "AUC AWQConfig AWQDTypePolicy AbsMaxQuantizer Accuracy Adadelta Adafactor Adagrad Adam AdamW "
    "Adamax BinaryAccuracy BinaryCrossentropy BinaryFocalCrossentropy BinaryIoU CTC "
    "CategoricalAccuracy CategoricalCrossentropy CategoricalFocalCrossentropy "
    "CategoricalGeneralizedCrossEntropy CategoricalHinge Circle ConcordanceCorrelation Constant "
    "CosineDecay CosineDecayRestarts CosineSimilarity DTypePolicy DTypePolicyMap Dice "
    "ExponentialDecay F1Score FBetaScore FalseNegatives FalsePositives Float8QuantizationConfig "
    "FloatDTypePolicy Ftrl GPTQConfig GPTQDTypePolicy GlorotNormal GlorotUniform HeNormal "
    "HeUniform Hinge Huber Int4DTypePolicy Int4QuantizationConfig Int8QuantizationConfig "
    "InverseTimeDecay IoU KLDivergence L1 L1L2 L2 Lamb LecunNormal LecunUniform Lion LogCosh "
    "LogCoshError LossScaleOptimizer MaxNorm Mean MeanAbsoluteError MeanAbsolutePercentageError "
    "MeanIoU MeanMetricWrapper MeanSquaredError MeanSquaredLogarithmicError MinMaxNorm "
    "MultiOptimizer Muon Nadam NonNeg OneHotIoU OneHotMeanIoU Ones OptimizerMap Orthogonal "
    "OrthogonalRegularizer PearsonCorrelation PiecewiseConstantDecay Poisson Policy "
    "PolynomialDecay Precision PrecisionAtRecall QuantizedDTypePolicy QuantizedFloat8DTypePolicy "
    "R2Score RMSprop RadialConstraint RandomNormal RandomUniform Recall RecallAtPrecision "
    "RootMeanSquaredError SGD STFT ScheduleFreeAdamW SeedGenerator SensitivityAtSpecificity "
    "SparseCategoricalAccuracy SparseCategoricalCrossentropy SparseCategoricalFocalCrossentropy "
    "SparseTopKCategoricalAccuracy SpecificityAtSensitivity SquaredHinge Sum "
    "TernaryQuantizationConfig TopKCategoricalAccuracy TrueNegatives TruePositives "
    "TruncatedNormal Tversky UnitNorm VarianceScaling Zeros";

constexpr std::string_view kOptimizers =
    "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lion Nadam RMSprop SGD";

// Not classes, but the way in which values are written that JSON lacks.
constexpr std::string_view kValueTags =
    "TensorShape __bytes__ __ellipsis__ __keras_tensor__ __numpy__ __slice__ __tensor__ "
    "__tuple__ __typespec__";

// Arithmetic on the tensors of a functional model is saved as a class from one of these.
constexpr std::string_view kOperationModules =
    "keras.src.ops.core keras.src.ops.image keras.src.ops.linalg keras.src.ops.math "
    "keras.src.ops.nn keras.src.ops.numpy";

constexpr std::string_view kFunctions =
    "binary_accuracy binary_crossentropy binary_focal_crossentropy categorical_accuracy "
    "categorical_crossentropy categorical_focal_crossentropy "
    "categorical_generalized_cross_entropy categorical_hinge celu circle concordance_correlation "
    "cosine_similarity ctc dice elu exponential gelu glu hard_shrink hard_sigmoid hard_silu "
    "hard_swish hard_tanh hinge huber kl_divergence leaky_relu linear log_cosh log_sigmoid "
    "log_softmax mean_absolute_error mean_absolute_percentage_error mean_squared_error "
    "mean_squared_logarithmic_error mish pearson_correlation poisson relu relu6 selu sigmoid "
    "silu soft_shrink softmax softplus softsign sparse_categorical_accuracy "
    "sparse_categorical_crossentropy sparse_categorical_focal_crossentropy sparse_plus "
    "sparse_sigmoid sparse_top_k_categorical_accuracy sparsemax squared_hinge squareplus swish "
    "tanh tanh_shrink threshold top_k_categorical_accuracy tversky";

constexpr std::string_view kTensorFlowModules = "__operators__ bitwise linalg math nn signal";

constexpr std::string_view kTensorFlowFunctions =
    "broadcast_to cast clip_by_value concat convert_to_tensor einsum expand_dims fill gather "
    "gather_nd identity image.resize one_hot ones ones_like pad range repeat reshape reverse "
    "roll shape slice split squeeze stack stop_gradient strided_slice tile transpose unstack "
    "where zeros zeros_like";

bool is_within_keras(std::string_view module) {
  return module.empty() || module == "keras" || module.starts_with("keras.");
}

std::string without_rank(std::string name) {
  for (const std::string_view rank : {"1D", "2D", "3D"}) {
    if (const auto at = name.find(rank); at != std::string::npos)
      return name.erase(at, rank.size());
  }
  return name;
}

}  // namespace

bool is_plain_class(std::string_view module, std::string_view name) {
  if (has_word(kOperationModules, module)) {
    return !name.empty() && name.front() >= 'A' && name.front() <= 'Z';
  }
  // Keras 2.11 to 2.13 registered their own optimizers as a user would.
  if (constexpr std::string_view kCustom = "Custom>"; name.starts_with(kCustom)) {
    return is_within_keras(module) && has_word(kOptimizers, name.substr(kCustom.size()));
  }
  return is_within_keras(module) && (has_word(kValueTags, name) || has_word(kOtherClasses, name) ||
                                     has_word(kLayers, without_rank(std::string(name))));
}

bool is_plain_function(std::string_view module, std::string_view name) {
  return (module == "builtins" || is_within_keras(module)) && has_word(kFunctions, name);
}

bool is_plain_tensorflow_function(std::string_view name) {
  for (const std::string_view prefix : {"compat.v1.", "compat.v2."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return has_word(kTensorFlowFunctions, name) ||
         has_word(kTensorFlowModules, name.substr(0, name.find('.')));
}

}  // namespace anyweights::keras
