#include "llm/repacking.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include "anyweights/text.h"
#include "core/errors.h"
#include "llm/architectures.h"
#include "llm/mixes.h"
#include "schemes/search.h"
#include "views/repacked.h"

namespace anyweights::llm {
namespace {

bool applies_second_scales(const Checkpoint& model) {
  if (!model.folder) return false;
  const schemes::Settings settings(*model.folder, "", model.origin.limits);
  const Architecture* architecture =
      architecture_of_type(settings.of_model("model_type").text().value_or(""));
  return architecture != nullptr && architecture->takes_second_scales;
}

bool may_have_second_scale(const std::string& name) {
  static const RE2 plain(R"(.*layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj\.weight)");
  return RE2::FullMatch(name, plain);
}

}  // namespace

Checkpoint repack_for_gguf(Checkpoint model, const ConvertOptions& options, bool is_translated) {
  if (!model.schemes || model.schemes->decoded.empty()) return model;
  const bool takes_factors = applies_second_scales(model);
  const GgufOptions& gguf = options.gguf;
  const bool keeps_types = !gguf.quantizes() && !options.dtype && !options.dequantize;
  const DType asked = gguf.quantize.empty() ? DType::UNKNOWN : find_mix(gguf.quantize).main;
  const bool may_repack = keeps_types || asked == DType::Q4_0 || asked == DType::Q8_0;
  std::vector<std::string> repacked;
  std::vector<std::string> widened;
  for (Tensor& tensor : std::exchange(model.tensors, {})) {
    const schemes::Weight* origin = schemes::origin_of(model, tensor);
    if (origin == nullptr) {
      model.tensors.push_back(std::move(tensor));
      continue;
    }
    const bool is_transposed = is_translated && origin->untransposed;
    const ScaledCodes& codes = is_transposed ? *origin->untransposed : origin->codes;
    if (is_transposed) tensor.name += "_blocks";
    std::optional<Tensor> blocks = is_transposed || (may_repack && codes.shape == tensor.shape)
                                       ? as_ggml_blocks(codes)
                                       : std::nullopt;
    if (blocks && !keeps_types && !is_transposed && blocks->dtype != asked) blocks.reset();
    if (codes.factor && (!takes_factors || !may_have_second_scale(tensor.name) ||
                         element_count(codes.factor->shape) != 1))
      blocks.reset();
    // If types are to change, `TypePlan` decides that of a transposed weight, so it gets no note.
    if (!is_transposed || keeps_types) (blocks ? repacked : widened).push_back(tensor.name);
    const Tensor floats = is_transposed ? Tensor{{}, DType::F32, codes.shape, real_values(codes)}
                                        : origin->real(DType::F32);
    model.tensors.push_back(blocks && !(is_transposed && options.dequantize) ? *blocks : floats);
    model.tensors.back().name = tensor.name;
    if (blocks && codes.factor) {
      model.tensors.push_back({tensor.name.substr(0, tensor.name.rfind('.')) + ".scale",
                               DType::F32,
                               {1},
                               factor_of(codes, false)});
    }
  }
  if (!repacked.empty()) {
    model.notes.add("repacked",
                    fmt::format("moved the codes of {} with no loss: {}.",
                                counted(repacked.size(), "tensor"), quote_some(repacked)));
  }
  if (keeps_types && !widened.empty()) {
    model.notes.add(
        "not_repacked",
        fmt::format(
            "no block type holds {} as they are, so they become F32: {}. {} makes them smaller.",
            counted(widened.size(), "tensor"), quote_some(widened), option("quantize")));
  }
  return model;
}

}  // namespace anyweights::llm
