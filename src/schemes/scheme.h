// A scheme is a way to store one weight as several tensors. A new one is a file here, and a line of
// the list in scheme.cpp.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schemes/layer.h"
#include "views/coded_parts.h"

namespace anyweights {
class JsonWriter;
}

namespace anyweights::schemes {

/// A way to write weights, under the name that `--quantize` takes.
struct Recipe {
  std::string_view name;
  Encoding encoding;
  /// Tried in turn for a weight whose rows are not whole blocks.
  std::vector<Encoding> fallbacks{};
};

/// The matrix `module`.weight, on its way out.
struct Written {
  std::string module;
  Shape shape;
  const Recipe* recipe;
  Encoding encoding;
  CodedParts parts;
};

/// All that a config must say.
struct Outcome {
  const Recipe* recipe;
  DType dtype;  ///< That the model computes in.
  std::vector<Written> written;
  std::vector<std::string> kept;  ///< The modules whose matrices stay floats.
};

struct Scheme {
  std::string_view name;
  /// Its values of `quant_method`, with spaces between them.
  std::string_view methods;
  /// The weight that `layer.main()` identifies, if any. If the config declares no method, every
  /// scheme is asked. Throws on a variant that it cannot decode.
  std::optional<Weight> (*recognize)(Layer& layer);
  /// For a scheme that is described in the weights' own file: `declare` reads that description into
  /// `settings`, and `undeclare` removes it from the metadata.
  void (*declare)(const Checkpoint& model, Settings& settings) = nullptr;
  void (*undeclare)(Metadata& metadata) = nullptr;

  std::vector<Recipe> recipes{};
  std::vector<Tensor> (*store)(const Written& weight, DType dtype) = nullptr;
  /// Writes the fields of the quantization config, which goes under each of `config_keys`.
  void (*describe)(const Outcome& outcome, JsonWriter& json) = nullptr;
  std::vector<std::string_view> config_keys = {"quantization_config"};
  /// How its loaders want the experts of a layer.
  enum class Experts : std::uint8_t { one_by_one, in_switches, as_floats };
  Experts experts = Experts::one_by_one;
};

std::span<const Scheme> all_schemes();

/// Both are null unless a scheme has a recipe of this name, in any case.
std::pair<const Scheme*, const Recipe*> find_recipe(std::string_view name);

Scheme awq_scheme();
Scheme bitsandbytes_scheme();
Scheme comfy_scheme();
Scheme compressed_tensors_scheme();
Scheme fp8_scheme();
Scheme ggml_scheme();
Scheme gpt_oss_scheme();
Scheme gptq_scheme();
Scheme mlx_scheme();
Scheme modelopt_scheme();
Scheme torchao_scheme();

}  // namespace anyweights::schemes
