#include "schemes/search.h"

#include <fmt/format.h>

#include <algorithm>

#include "anyweights/text.h"
#include "core/errors.h"
#include "core/names.h"
#include "io/file_system.h"
#include "io/prefetch.h"
#include "schemes/experts.h"
#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace {

// The last parts of names that only quantized models have, with the schemes that use them.
constexpr auto kQuantizedOnlyNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"qweight qzeros g_idx", "GPTQ or AWQ"},
    {"act.scales gelu_impl.scales", "AWQ"},  // They divide an activation, which floats would not.
    {"SCB absmax nested_absmax quant_map", "bitsandbytes"},
    {"weight_packed weight_global_scale weight_g_idx bitmask", "compressed-tensors"},
    {"weight_scale_2 pre_quant_scale", "ModelOpt"},
    {"comfy_quant scale_weight", "ComfyUI"},
    {"qdata _weight_qdata int_data act_pre_scale _weight_act_pre_scale", "torchao"},
    {"global_scale", "MLX"},
    {"W_q", "HQQ"},
    {"codebooks", "AQLM"},
    {"q_weight trellis", "ExLlama"},
});

constexpr std::string_view kActivationScales =
    "input_scale input_scale_ub input_zero_point input_global_scale output_scale activation_scale "
    "q_scale k_scale v_scale kv_scale k_zero_point v_zero_point scale_input qscale_act scaled_fp8";

std::string_view last_part_of(std::string_view name) {
  return name.substr(name.find_last_of("./") + 1);
}

std::string_view last_two_parts_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == 0 || dot == std::string_view::npos ? name
                                                   : name.substr(name.rfind('.', dot - 1) + 1);
}

bool may_hold_codes(const Tensor& tensor) {
  using enum DType;
  constexpr std::array kTypes = {U8, I8, I16, U16, I32, U32, F4, NVFP4};
  return !tensor.quantization &&
         (is_fp8(tensor.dtype) || std::ranges::count(kTypes, tensor.dtype) > 0);
}

// Whether a model with no folder is worth a look at the config beside its file.
bool has_quantized_name(const Tensor& tensor) {
  const std::string_view last = last_part_of(tensor.name);
  return last.find("scale") != std::string_view::npos || has_word("qweight weight_packed", last);
}

ModelFolder folder_of(const Checkpoint& model) {
  if (model.folder) return *model.folder;
  if (model.origin.kind != Origin::Kind::file || model.origin.is_wrapped || model.files.empty() ||
      model.graph || std::ranges::none_of(model.tensors, has_quantized_name) ||
      std::ranges::count(model.tensors, DType::NVFP4, &Tensor::dtype) > 0) {
    return {};
  }
  return ModelFolder(FileSystem(model.origin.session).folder(parent_of(model.files.front())));
}

// The subfolders that have a config of their own, and then the top.
std::vector<std::string> parts_of(const Checkpoint& model) {
  std::vector<std::string> parts;
  for (const ModelPart& part : model.parts) {
    if (!part.folder.empty()) parts.push_back(part.folder);
  }
  parts.emplace_back();
  return parts;
}

// Finds the weights among the tensors of one part.
class Search {
 public:
  Search(const Checkpoint& model, const std::string& part, std::vector<const Tensor*> tensors)
      : model_(model),
        settings_(folder_of(model), part, model.origin.limits),
        tensors_(std::move(tensors)) {
    for (const Tensor* tensor : tensors_) by_name_.emplace(tensor->name, tensor);
    for (const Scheme& scheme : all_schemes()) {
      if (scheme.declare != nullptr) scheme.declare(model, settings_);
    }
  }

  void run(Found& found) {
    const auto is_part = [](const Tensor* tensor) { return has_quantized_name(*tensor); };
    if (const auto& damage = settings_.damage(); damage && std::ranges::any_of(tensors_, is_part)) {
      throw Error(*damage);
    }
    const std::string& method = settings_.method();
    std::vector<const Scheme*> schemes;
    for (const Scheme& scheme : all_schemes()) {
      if (method.empty() || has_word(scheme.methods, method)) schemes.push_back(&scheme);
    }
    if (schemes.empty()) throw unknown_scheme(model_, quote(method));
    prefetch_descriptions();
    const std::size_t before = found.weights.size();
    for (const Tensor* tensor : tensors_) {
      for (const Scheme* scheme : schemes) {
        if (!may_hold_codes(*tensor) || taken_.contains(tensor->name)) break;
        if (auto weight = recognize(*scheme, *tensor)) found.weights.push_back(std::move(*weight));
      }
    }
    const bool is_quantized = !method.empty() || found.weights.size() > before;
    for (const Tensor* tensor : tensors_) {
      if (taken_.contains(tensor->name)) continue;
      if (is_quantized && is_activation_scale(tensor->name)) {
        found.activation_scales.push_back(*tensor);
      } else {
        require_plain(*tensor, is_quantized);
      }
    }
  }

 private:
  void prefetch_descriptions() const {
    constexpr std::uint64_t kLongestDescription = 1024;
    std::vector<const Bytes*> small;
    for (const Tensor* tensor : tensors_) {
      const Bytes& data = *tensor->data;
      if (tensor->dtype == DType::U8 && data.size() <= kLongestDescription && data.traits().remote)
        small.push_back(&data);
    }
    prefetch(small.size(), [&](std::size_t i) { read_string(*small[i], 0, 1); });
  }

  std::optional<Weight> recognize(const Scheme& scheme, const Tensor& tensor) {
    Layer layer(model_, by_name_, settings_, tensor);
    std::optional<Weight> weight = scheme.recognize(layer);
    if (!weight) return weight;
    if (!weight->floats && !weight->codes.is_whole()) throw layer.misfit();
    weight->scheme = scheme.name;
    weight->stored = layer.taken();
    for (const Tensor& part : weight->stored) {
      if (!taken_.insert(part.name).second) throw layer.misfit();
    }
    if (layer.has(weight->name) && !taken_.contains(weight->name)) throw layer.misfit();
    const DType scales = weight->codes.scales ? weight->codes.scales->dtype : DType::F32;
    if (!weight->dtype)
      weight->dtype = scales == DType::F16 || scales == DType::BF16 ? scales : DType::F32;
    weight->dtype = settings_.dtype().value_or(*weight->dtype);
    return weight;
  }

  // What no scheme has taken must not be codes or scales.
  void require_plain(const Tensor& tensor, bool is_quantized) const {
    const std::string_view last = last_part_of(tensor.name);
    const std::string_view last_two = last_two_parts_of(tensor.name);
    const bool is_narrow = may_hold_codes(tensor);
    const std::string& method = settings_.method();
    for (const auto& [names, scheme] : kQuantizedOnlyNames) {
      if (!is_narrow && !is_quantized) break;
      if (!has_word(names, last) && !has_word(names, last_two)) continue;
      throw unknown_scheme(model_, fmt::format("a variant of {} that has {}",
                                               method.empty() ? std::string(scheme) : quote(method),
                                               quote(tensor.name)));
    }
    const bool has_scale =
        by_name_.contains(tensor.name + "_scale") || by_name_.contains(tensor.name + "._scale");
    const bool is_matrix = is_narrow && tensor.shape.size() >= 2 &&
                           (last == "weight" || last == "_data" || last.ends_with("_proj"));
    if (is_matrix && (!method.empty() || has_scale || last == "_data")) {
      throw unsupported(
          model_.path,
          fmt::format(
              "is quantized{}, and its {} tensor {} has no scale that this version can apply",
              method.empty() ? "" : " with " + quote(method), info(tensor.dtype).name,
              quote(tensor.name)),
          {kUnknownScheme,
           "open the model's folder, with all of its shards, or convert the model that it was made "
           "from."});
    }
  }

  const Checkpoint& model_;
  Settings settings_;
  std::vector<const Tensor*> tensors_;
  TensorsByName by_name_;
  std::set<std::string> taken_;
};

void remove_schemes(Checkpoint& model) {
  for (const Scheme& scheme : all_schemes()) {
    if (scheme.undeclare != nullptr) scheme.undeclare(model.metadata);
  }
  if (!model.folder) return;
  ModelFolder& folder = *model.folder;
  for (const std::string& part : parts_of(model)) {
    remove_settings(folder, part, model.origin.limits);
  }
}

// The configs must agree too, since the same tensors mean other values in GPTQ v1 and v2.
bool have_same_layout(const Checkpoint& a, const Checkpoint& b) {
  const auto layout_of = [](const Checkpoint& model) {
    std::set<std::tuple<std::string, DType, Shape>> layout;
    for (const Tensor& tensor : model.tensors)
      layout.emplace(tensor.name, tensor.dtype, tensor.shape);
    return layout;
  };
  if (layout_of(a) != layout_of(b)) return false;
  return std::ranges::all_of(parts_of(a), [&](const std::string& part) {
    const Settings first(folder_of(a), part, a.origin.limits);
    const Settings second(folder_of(b), part, b.origin.limits);
    return first.method().empty() || second.method().empty() || first.agrees_with(second);
  });
}

void round_like(Checkpoint& model, const Checkpoint& other) {
  std::unordered_map<std::string_view, DType> dtypes;
  for (const Tensor& tensor : other.tensors) dtypes.emplace(tensor.name, tensor.dtype);
  const auto record = std::make_shared<SchemeRecord>(*model.schemes);
  for (Tensor& tensor : model.tensors) {
    const Weight* origin = origin_of(model, tensor);
    const auto namesake = dtypes.find(tensor.name);
    if (origin == nullptr || namesake == dtypes.end() || namesake->second != origin->dtype)
      continue;
    tensor = origin->real(namesake->second);
    record->decoded.emplace(tensor.data, *origin);
  }
  model.schemes = record;
}

}  // namespace

bool is_activation_scale(std::string_view name) {
  return has_word(kActivationScales, last_part_of(name));
}

Found find_weights(const Checkpoint& model) {
  Found found;
  // A graph says for itself what its integers mean.
  if (model.graph || std::ranges::none_of(model.tensors, may_hold_codes)) return found;
  std::map<std::string, std::vector<const Tensor*>, std::less<>> by_part;
  for (const std::string& part : parts_of(model)) by_part[part];
  for (const Tensor& tensor : model.tensors) {
    const auto own =
        by_part.find(std::string_view(tensor.name).substr(0, tensor.name.find('/') + 1));
    (own != by_part.end() ? own->second : by_part[""]).push_back(&tensor);
  }
  for (auto& [part, tensors] : by_part) {
    if (std::ranges::none_of(tensors, [](const Tensor* tensor) { return may_hold_codes(*tensor); }))
      continue;
    Search(model, part, std::move(tensors)).run(found);
  }
  return found;
}

std::shared_ptr<const SchemeRecord> record_of(const Checkpoint& model) {
  if (model.schemes) return model.schemes;
  const auto record = std::make_shared<SchemeRecord>();
  try {
    const Found found = find_weights(model);
    for (const Weight& weight : found.weights) {
      for (const Tensor& part : weight.stored) record->stored.insert(part.data);
    }
    for (const Tensor& scale : found.activation_scales) record->stored.insert(scale.data);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    record->refusal = error;
  }
  return record;
}

Checkpoint decode(Checkpoint model, std::optional<DType> dtype, bool keeps_activation_scales) {
  Found found = find_weights(model);
  if (model.schemes && found.weights.empty() && !model.schemes->stored.empty()) {
    const auto is_stored = [&](const Tensor& tensor) {
      return model.schemes->stored.contains(tensor.data);
    };
    if (std::ranges::any_of(model.tensors, is_stored)) {
      throw misuse("the selection has parted quantized weights from their scales",
                   "dequantize first, and then select.");
    }
  }
  if (found.weights.empty()) {
    if (model.folder) remove_schemes(model);
    return model;
  }
  if (keeps_activation_scales) found.activation_scales.clear();
  // A weight takes the place of its first part. The names that map to null are dropped.
  std::unordered_map<std::string_view, const Weight*> replaced;
  for (const Weight& weight : found.weights) {
    for (const Tensor& part : weight.stored)
      replaced[part.name] = &part == weight.stored.data() ? &weight : nullptr;
  }
  std::vector<std::string> dropped;
  for (const Tensor& scale : found.activation_scales) {
    replaced[scale.name] = nullptr;
    dropped.push_back(scale.name);
  }
  const auto record = std::make_shared<SchemeRecord>();
  for (Tensor& tensor : std::exchange(model.tensors, {})) {
    const auto place = replaced.find(tensor.name);
    if (place == replaced.end()) {
      model.tensors.push_back(std::move(tensor));
    } else if (const Weight* weight = place->second) {
      model.tensors.push_back(weight->real(dtype.value_or(weight->dtype.value_or(DType::F32))));
      record->decoded.emplace(model.tensors.back().data, *weight);
    }
  }
  model.tensors = out_of_switches(std::move(model.tensors));
  model.schemes = record;
  remove_schemes(model);
  model.notes.add("scales_applied",
                  fmt::format("decoded {} of {}.", counted(found.weights.size(), "weight"),
                              found.weights.front().description()));
  if (!dropped.empty()) {
    model.notes.add("activation_scales_left_out",
                    "left out the scales of activations, which floats do not need: " +
                        quote_some(dropped) + ".");
  }
  return model;
}

std::pair<Checkpoint, Checkpoint> decode_both(Checkpoint a, Checkpoint b) {
  if (a.schemes && b.schemes) return {std::move(a), std::move(b)};
  a.schemes = record_of(a);
  b.schemes = record_of(b);
  const auto is_quantized = [](const Checkpoint& model) {
    return model.schemes->refusal || !model.schemes->stored.empty();
  };
  const bool both = is_quantized(a) && is_quantized(b);
  if ((!is_quantized(a) && !is_quantized(b)) || have_same_layout(a, b))
    return {std::move(a), std::move(b)};
  for (Checkpoint* model : {&a, &b}) {
    if (is_quantized(*model)) *model = decode(std::move(*model), DType::F32, both);
  }
  round_like(a, b);
  round_like(b, a);
  return {std::move(a), std::move(b)};
}

bool computes_in(const Checkpoint& model, DType dtype) {
  return model.folder && model.parts.empty() &&
         Settings(*model.folder, "", model.origin.limits).dtype() == dtype;
}

const Weight* origin_of(const Checkpoint& model, const Tensor& tensor) {
  if (!model.schemes) return nullptr;
  const auto found = model.schemes->decoded.find(tensor.data);
  return found != model.schemes->decoded.end() ? &found->second : nullptr;
}

}  // namespace anyweights::schemes
