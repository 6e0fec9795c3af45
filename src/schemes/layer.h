// What a scheme looks at to recognize one weight, and what it makes of it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "anyweights/checkpoint.h"
#include "schemes/settings.h"
#include "views/scaled_codes.h"

namespace anyweights::schemes {

struct Weight {
  std::string name;  ///< Its name once it is decoded.
  ScaledCodes codes;
  /// Overrides, where `codes` does not give the weight directly: its shape, and its F32 values.
  Shape shape{};
  BytesPtr floats{};
  /// What it was quantized from, if the scheme says.
  std::optional<DType> dtype{};
  /// What its codes are called, if their type does not say: "NF4".
  std::string kind{};
  /// If the file stores the transpose of each matrix: its codes as they lie.
  std::optional<ScaledCodes> untransposed{};

  // The search fills in these.
  std::string_view scheme{};
  std::vector<Tensor> stored{};

  const Shape& real_shape() const { return shape.empty() ? codes.shape : shape; }
  Tensor real(DType type) const;
  std::uint64_t stored_bytes() const;
  /// "GPTQ, 4-bit integers in groups of 128"
  std::string description() const;
};

using TensorsByName = std::unordered_map<std::string_view, const Tensor*>;

/// A candidate tensor, `main`, and access to its neighbours by name. It records those that a scheme
/// takes as parts of the weight.
class Layer {
 public:
  Layer(const Checkpoint& model, const TensorsByName& tensors, const Settings& settings,
        const Tensor& main)
      : model_(model), tensors_(tensors), settings_(settings), taken_{main} {}

  const Checkpoint& model() const { return model_; }
  const Settings& settings() const { return settings_; }
  bool is_declared() const { return !settings_.method().empty(); }
  const Tensor& main() const { return *tensors_.at(taken_.front().name); }
  const std::vector<Tensor>& taken() const { return taken_; }

  /// The name of `main` up to `ending`, which must be all of it or follow a dot.
  std::optional<std::string> before(std::string_view ending) const;

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Null if there is none.
  const Tensor* take(const std::string& name);
  /// Throws if there is none, or if it has another type than one that is given.
  const Tensor& need(const std::string& name, std::optional<DType> dtype = {});

  /// The content of a small tensor.
  std::string content_of(const Tensor& tensor) const;
  Json json_in(const Tensor& tensor) const;

  /// As F32. It has floats, or integers of 8 bits.
  BytesPtr floats_of(const Tensor& tensor) const;

  /// The block that gives `shape` as many scales as `scales` has. Those that are `declared` are
  /// tried first.
  Block block_for(const Shape& shape, const Tensor& scales,
                  std::span<const Block> declared = {}) const;

  /// For tensors whose types or shapes make no weight.
  Error misfit() const;
  /// "... is quantized with `variant`, which this version cannot decode"
  Error refusal(std::string_view variant) const;

 private:
  const Checkpoint& model_;
  const TensorsByName& tensors_;
  const Settings& settings_;
  std::vector<Tensor> taken_;
};

constexpr const char* kUnknownScheme = "unknown_scheme";

Error unknown_scheme(const Checkpoint& model, std::string_view variant);

bool is_fp8(DType dtype);

/// Reinterprets U8 `scales` as `dtype`. Scales of any other type are returned as they are.
Tensor with_bytes_as(Tensor scales, DType dtype);

/// `main`, which is FP8 or I8, times `scales`.
Weight scaled_bytes(Layer& layer, std::string name, const Tensor& scales,
                    std::span<const Block> declared = {});

/// `main`, whose bytes are pairs of FP4, times a scale for each `group` of a row. The scales are
/// E8M0 for groups of 32, and FP8 for those of 16.
Weight scaled_fp4(Layer& layer, std::string name, const Tensor& scales, std::uint64_t group);

/// The transposes of the matrices of `shape`.
BytesPtr transposed(const BytesPtr& values, std::size_t element_bytes, const Shape& shape);

}  // namespace anyweights::schemes
