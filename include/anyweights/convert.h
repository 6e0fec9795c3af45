#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights {

/// Replaces every match of an RE2 `pattern`. In `text`, `\1` or `$1` is the first group.
struct Rename {
  std::string pattern;
  std::string text;

  /// Splits "REGEX=TEXT" at the first `=` that has no backslash before it.
  static Rename parse(std::string_view rule);
};

/// Which tensors to take, and under what names. The fields apply in this order.
struct Selection {
  std::string root{};                  ///< Keep what lies under this key, and strip the key.
  std::vector<std::string> select{};   ///< Keep names that match one of these globs, if any.
  std::vector<std::string> exclude{};  ///< Drop names that match one of these globs.
  std::vector<Rename> rename{};
};

/// Throws if `root` or a `select` glob matches nothing, or if two names become one.
Checkpoint select(Checkpoint checkpoint, const Selection& selection);

/// One selection for two checkpoints that are to be compared: `root` and each glob need to match
/// in only one of them, and a checkpoint that lacks `root` is taken from its top. The weights of a
/// scheme are decoded first, as `diff` would.
std::pair<Checkpoint, Checkpoint> select_both(Checkpoint a, Checkpoint b,
                                              const Selection& selection);

/// Turns the parameters of each quantized tensor NAME into plain tensors that follow it, such as
/// NAME.scale and NAME.zero_point.
Checkpoint spell_out_quantization(Checkpoint checkpoint);

/// A weight that a scheme, such as GPTQ or FP8 in blocks, stores as several tensors.
struct QuantizedWeight {
  std::string name;    ///< The one that `dequantize` gives it.
  Shape shape;         ///< Of its real numbers.
  std::string scheme;  ///< For people: "GPTQ, 4-bit integers in groups of 128".
  std::vector<Tensor> stored;
};

/// Throws, with the code "unknown_scheme", if the model is quantized in a way that is not known.
std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint);

/// Whether a tensor of this name, in a quantized model, says how to round activations.
bool is_activation_scale(std::string_view name);

/// Puts real numbers in the place of each quantized tensor. Block types become F32. The weights of
/// a scheme get their plain names and the type that the model computes in, and the scheme leaves
/// the config. A selection may part them from their scales, so it comes after this.
Checkpoint dequantize(Checkpoint checkpoint);

/// The same for a model that will be cast to `dtype`, so that its values are rounded only once.
Checkpoint dequantize_for(Checkpoint checkpoint, DType dtype);

/// `dequantize` if asked, then `select`, then `spell_out_quantization`: the tensors as they are
/// listed and loaded.
Checkpoint plain_tensors(Checkpoint checkpoint, const Selection& selection, bool as_reals = false);

/// Whether `cast` can give this type: a floating one of 8 bits or more.
bool is_cast_target(DType dtype);

/// A lazy copy of a floating or block-quantized tensor in a floating type, rounded as torch rounds
/// it.
Tensor cast(const Tensor& tensor, DType dtype);

/// A lazy copy of a floating or block-quantized tensor in a block type, such as Q4_K. Its rows must
/// be whole blocks. `importance` is empty, or weighs the error of each column (of each matrix, if
/// the tensor is a stack). Reading it throws on a NaN, an infinity, or a value too large for the
/// F16 scales of the type.
Tensor quantize(const Tensor& tensor, DType dtype, std::vector<float> importance = {});

/// The names that `GgufOptions::quantize` takes: for GGUF, and for a folder.
std::vector<std::string> mix_names();
std::vector<std::string> scheme_names();

/// A kind of model whose folder converts to a GGUF that llama.cpp runs, and back.
struct GgufFamily {
  std::string model_type;                  ///< In config.json.
  std::vector<std::string> architectures;  ///< In GGUF. The config decides which.
  std::string projector{};  ///< The type of its vision tower, if that can be written.
};

std::vector<GgufFamily> gguf_families();

/// Reads "5GB" (powers of 1000), "512MiB" (powers of 1024) or a plain number of bytes.
std::uint64_t parse_size(std::string_view text);

/// Gives the floating tensors whose names in the output match `glob` a type of their own.
struct TensorType {
  std::string glob;
  DType dtype = DType::UNKNOWN;
  std::string scheme{};  ///< In the place of `dtype`: one of `scheme_names`.

  /// Reads "GLOB=TYPE".
  static TensorType parse(std::string_view rule);
};

/// The most that an output may take. One of the two is set.
struct SizeLimit {
  std::uint64_t bytes = 0;
  double bits_per_weight = 0;  ///< The header counts too.

  /// Reads a size as `parse_size` does, or "4.5bpw". A plain number up to 32 is bits.
  static SizeLimit parse(std::string_view text);
};

struct GgufOptions {
  /// A mix of types under its name in llama.cpp, such as "Q4_K_M", or for a folder a scheme, such
  /// as "W4A16". Empty for none.
  std::string quantize{};
  /// Use the mix's main type for every tensor that can take it.
  bool pure = false;
  /// For every format. The first that matches a tensor wins over the mix and over `dtype`.
  std::vector<TensorType> tensor_types{};
  /// The path of an importance matrix from llama-imatrix or `write_importance_matrix`.
  std::string imatrix{};
  /// The value of `tokenizer.ggml.pre`, in place of the one that tokenizer.json implies.
  std::string pre_tokenizer{};
  /// The path of the vision tower's own GGUF. It is written on the way to GGUF, and read on the way
  /// back to a folder.
  std::string mmproj{};
  /// In the place of a mix: give each matrix the type that makes the best model of this size. The
  /// file of `mmproj` does not count.
  std::optional<SizeLimit> fit{};

  /// Whether either chooses the types.
  bool quantizes() const { return !quantize.empty() || fit.has_value(); }
};

/// For output that is an existing model with other weights.
struct IntoOptions {
  /// The path of that model. Of it, all is kept but the tensors that the input names.
  std::string model{};
  /// Cast or quantize each floating tensor to the dtype that it has in the model.
  bool match_dtypes = false;
  /// ONNX: keep the weights in the file of this name beside the output. It may be safetensors.
  std::string external_data{};
  /// ONNX: keep the weights inside the model, unless that would take it past 2 GiB.
  bool inline_data = false;
};

/// An adapter, such as a LoRA, that is to be added to the weights.
struct Lora {
  std::string path;
  double strength = 1;

  /// Reads "PATH" or "PATH:STRENGTH".
  static Lora parse(std::string_view text);
};

struct ConvertOptions {
  OpenOptions open{};
  Selection selection{};
  /// Cast floating tensors to this type. Others stay as they are, and so do step counters, and the
  /// codes and scales of a scheme.
  std::optional<DType> dtype{};
  /// Leave out, and report, tensors that have no values or that the output cannot hold.
  bool skip_unsupported = false;
  SaveOptions save{};
  /// Write quantized tensors as the real numbers that they stand for.
  bool dequantize = false;
  /// For GGUF output, and for schemes.
  GgufOptions gguf{};
  IntoOptions into{};
  /// Convert the tensors that are whole in a file that is cut short, and report the others.
  bool salvage = false;
  /// Write the model's own files and no others: no config or tokenizer, no translation to or from
  /// GGUF, and no change to other models in the output's folder.
  bool weights_alone = false;
  /// Added in order, before tensors are selected or renamed.
  std::vector<Lora> lora{};
  /// The path of the base model: of a merge, or of an adapter that is written as GGUF.
  std::string base{};
};

struct ConvertReport {
  /// Values too large for the new dtype, which became infinite, NaN or its largest number.
  struct Overflow {
    std::string name;
    std::uint64_t count = 0;
  };

  std::vector<Tensor> tensors;  ///< What was written.
  std::vector<SavedFile> files;
  std::vector<Overflow> overflows;
  /// For people: what was left out or changed.
  Notes notes;
  /// Set if more than weights was written: the `Selection::root` that gives the weights alone.
  std::optional<std::string> weights_root;
  /// With `salvage`: the tensors that could not be recovered.
  std::vector<std::string> lost;
  /// Values too small for the new dtype, which became zero.
  std::vector<Overflow> underflows{};
  /// With `GgufOptions::fit`: the KL divergence from the input that the chosen types should cause.
  std::optional<double> predicted_kl{};

  /// The notes that say that a cast did more than round, which a front shows as warnings.
  std::vector<Note> warnings() const;
};

/// A model with its floating tensors cast as `ConvertOptions::dtype` casts them, to be loaded.
struct CastModel {
  Checkpoint model;
  /// What the cast lost. The counts are right once each tensor has been read exactly once.
  std::function<ConvertReport()> report;
};

CastModel cast_model(Checkpoint model, DType dtype);

/// The one way out: selects, casts or quantizes, and writes `model` to `path`, whole or not at all.
/// To a folder, the files of `model.folder` come along. From a model with a folder to GGUF, and
/// from GGUF to a folder, names, layouts and settings are translated. `path` may be "-", which is
/// standard output. `options.open` is for the further inputs that options name.
ConvertReport write(Checkpoint model, const std::string& path, const ConvertOptions& options = {});

/// `open`, and then `write`.
ConvertReport convert(const std::string& input, const std::string& output,
                      const ConvertOptions& options = {});

}  // namespace anyweights
