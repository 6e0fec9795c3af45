#include "formats/python_objects/known_names.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/names.h"

namespace anyweights::python {
namespace {

// Both are lists of words. Each of the names counts in each of the modules.
struct Names {
  std::string_view modules;
  std::string_view names;
};

constexpr auto kData = std::to_array<Names>({
    {"builtins",
     "bool bytearray bytes complex dict float frozenset int list long object range set slice str "
     "tuple unicode xrange Ellipsis"},
    {"_codecs", "encode"},
    {"copyreg", "_reconstructor __newobj__"},
    {"collections", "Counter OrderedDict defaultdict deque"},
    {"argparse", "Namespace"},
    {"types", "SimpleNamespace"},
    {"datetime", "date datetime time timedelta timezone"},
    {"decimal", "Decimal"},
    {"fractions", "Fraction"},
    {"pathlib pathlib._local", "Path PosixPath PurePosixPath PureWindowsPath WindowsPath"},

    {"numpy",
     "dtype ndarray matrix recarray record bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 "
     "uint64 float16 float32 float64 complex64 complex128 str_ bytes_ object_"},
    {"numpy.matrixlib.defmatrix", "matrix"},
    {"numpy.rec", "recarray"},
    {"numpy.core.multiarray numpy._core.multiarray", "_reconstruct scalar"},
    {"numpy.core.numeric numpy._core.numeric", "_frombuffer"},
    {"numpy._core._internal", "_convert_to_stringdtype_kwargs"},
    {"ml_dtypes",
     "bfloat16 float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3fn "
     "float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu int2 int4 "
     "uint2 uint4"},

    {"torch",
     "Size Tensor device bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 "
     "float32 float64 complex32 complex64 complex128 float4_e2m1fn_x2 float8_e4m3fn "
     "float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu qint8 qint32 quint8 quint4x2 "
     "quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 per_tensor_affine per_tensor_symmetric "
     "per_channel_affine per_channel_symmetric per_channel_affine_float_qparams QInt8Storage "
     "QInt32Storage QUInt8Storage QUInt4x2Storage QUInt2x4Storage"},
    {"torch torch.cuda",
     "BoolStorage ByteStorage CharStorage ShortStorage IntStorage LongStorage HalfStorage "
     "BFloat16Storage FloatStorage DoubleStorage ComplexFloatStorage ComplexDoubleStorage"},
    {"torch torch.cuda torch.sparse torch.cuda.sparse",
     "BoolTensor ByteTensor CharTensor ShortTensor IntTensor LongTensor HalfTensor BFloat16Tensor "
     "FloatTensor DoubleTensor"},
    {"torch torch.storage", "TypedStorage UntypedStorage _TypedStorage _UntypedStorage"},
    {"torch._utils",
     "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_qtensor _rebuild_parameter "
     "_rebuild_parameter_with_state _rebuild_sparse_tensor _rebuild_sparse_csr_tensor "
     "_rebuild_nested_tensor _rebuild_meta_tensor_no_storage _rebuild_wrapper_subclass "
     "_rebuild_device_tensor_from_numpy _rebuild_device_tensor_from_cpu_tensor "
     "_rebuild_xla_tensor"},
    {"torch._tensor", "_rebuild_from_type _rebuild_from_type_v2"},
    {"torch.nn.parameter", "Parameter"},
    {"torch.autograd.variable", "Variable"},
    {"torch.serialization", "_get_layout"},
    {"torch.torch_version", "TorchVersion"},
    {"torch.jit._pickle",
     "build_boollist build_doublelist build_intlist build_tensorlist restore_type_tag"},
    {"torch.distributed.checkpoint.metadata",
     "BytesStorageMetadata ChunkStorageMetadata Metadata MetadataIndex StorageMeta "
     "TensorProperties TensorStorageMetadata _MEM_FORMAT_ENCODING"},
    {"torch.distributed._shard.sharded_tensor.metadata", "MEM_FORMAT_ENCODING TensorProperties"},
    {"torch.distributed.checkpoint.filesystem", "_StorageInfo"},
    {"torch.distributed.tensor torch.distributed._tensor.api", "DTensor"},
    {"torch.distributed.tensor.placement_types torch.distributed._tensor.placement_types",
     "DTensorSpec Partial Replicate Shard TensorMeta _Partial _StridedShard"},
    {"torch.distributed.tensor._dtensor_spec", "DTensorSpec ShardOrderEntry TensorMeta"},
    {"torch.distributed.device_mesh", "DeviceMesh"},
    {"torch.distributed._mesh_layout", "_FlatLayout _MeshLayout"},
});

// Data where joblib's reader has followed them, which it does wherever joblib would.
constexpr auto kWrappers = std::to_array<Names>({
    {"joblib.numpy_pickle sklearn.externals.joblib.numpy_pickle",
     "NumpyArrayWrapper NDArrayWrapper ZNDArrayWrapper"},
    {"joblib.numpy_pickle_compat sklearn.externals.joblib.numpy_pickle_compat",
     "NDArrayWrapper ZNDArrayWrapper"},
    {"torch.storage", "_load_from_bytes"},
});

constexpr auto kFrameworkFunctions = std::to_array<Names>({
    {"numpy.random._pickle numpy.random",
     "__randomstate_ctor __RandomState_ctor __generator_ctor __bit_generator_ctor"},
    {"numpy.random.bit_generator", "__pyx_unpickle_SeedSequence"},
    {"numpy.ma.core", "_mareconstruct"},
    {"jax._src.array", "_reconstruct_array"},
    {"jax._src.device_array", "reconstruct_device_array"},
    {"dill._dill", "_create_array"},
    {"deepspeed.runtime.fp16.loss_scaler", "DynamicLossScaler LossScaler"},
    {"deepspeed.runtime.zero.config", "ZeroStageEnum"},
    {"deepspeed.utils.tensor_fragment", "fragment_address"},
    {"accelerate.state", "PartialState AcceleratorState"},
    {"transformers.trainer_pt_utils", "AcceleratorConfig"},
    {"sklearn.feature_selection._univariate_selection", "chi2 f_classif f_regression r_regression"},
    {"sklearn.feature_selection._mutual_info", "mutual_info_classif mutual_info_regression"},
    {"torch.nn.functional", "elu leaky_relu softmax softplus"},
    {"scipy.sparse._csr scipy.sparse.csr", "csr_matrix csr_array"},
    {"scipy.sparse._csc scipy.sparse.csc", "csc_matrix csc_array"},
    {"scipy.sparse._coo scipy.sparse.coo", "coo_matrix coo_array"},
    {"scipy.sparse._dia scipy.sparse.dia", "dia_matrix dia_array"},
    {"sklearn.neighbors._kd_tree sklearn.neighbors._ball_tree sklearn.metrics._dist_metrics",
     "newObj"},
    {"torch.nn.functional torch._C._nn", "relu gelu silu"},
    {"torch.nn.backends.thnn", "_get_thnn_function_backend"},
});

// Packages of models, optimizers and their settings. Those with tools, such as torch.utils, are
// out.
constexpr auto kFrameworkPackages = std::to_array<Names>({
    {"torch", "nn optim"},
    {"torch.ao", "nn"},
    {"torchvision", "models ops transforms"},
    {"transformers", "models trainer_utils training_args training_args_seq2seq"},
    {"accelerate.utils", "dataclasses"},
    {"numpy", "ma random"},
    {"sklearn",
     "_loss calibration cluster compose covariance cross_decomposition decomposition "
     "discriminant_analysis dummy ensemble feature_extraction feature_selection gaussian_process "
     "impute isotonic kernel_approximation kernel_ridge linear_model manifold metrics mixture "
     "model_selection multiclass multioutput naive_bayes neighbors neural_network pipeline "
     "preprocessing random_projection semi_supervised svm tree"},
    {"sklearn.utils", "_bunch"},
    {"xgboost", "core sklearn"},
    {"lightgbm", "basic sklearn"},
});

template <class Table>
bool is_in(const Table& table, std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot != std::string_view::npos && std::ranges::any_of(table, [&](const Names& known) {
           return has_word(known.modules, name.substr(0, dot)) &&
                  has_word(known.names, name.substr(dot + 1));
         });
}

bool is_framework_class(std::string_view name) {
  const std::size_t letter = name.find_first_not_of('_', name.rfind('.') + 1);
  if (letter == std::string_view::npos || name[letter] < 'A' || name[letter] > 'Z') return false;
  for (auto dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (is_in(kFrameworkPackages, name.substr(0, dot))) return true;
  }
  return false;
}

}  // namespace

Standing standing_of(std::string_view name) {
  if (is_in(kData, name)) return Standing::data;
  if (is_in(kWrappers, name)) return Standing::unpickler;
  if (is_in(kFrameworkFunctions, name) || is_framework_class(name)) return Standing::framework;
  return Standing::unknown;
}

}  // namespace anyweights::python
