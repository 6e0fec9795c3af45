// vLLM's own family. Its config has groups of layers, each with its bits and blocks. A layer's
// shapes tell which group it is of.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "anyweights/json_writer.h"
#include "anyweights/text.h"
#include "core/names.h"
#include "schemes/scheme.h"
#include "views/elementwise.h"

namespace anyweights::schemes {
namespace compressed_tensors {
namespace {

using kernels::Codes;

// Reading

struct Declared {
  std::vector<Block> blocks{};
  std::vector<std::uint64_t> bits{};  // Of integers.
  // Whether the config says so of every group, and so of this layer.
  bool has_zeros = false;
  bool is_reordered = false;
};

void require_known_format(const Layer& layer, const Json& format) {
  constexpr std::string_view kKnown =
      "dense float-quantized int-quantized naive-quantized pack-quantized mixed-precision "
      "nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized";
  if (!format || has_word(kKnown, format.text().value_or(""))) return;
  throw layer.refusal("compressed-tensors' format " + quote(format.text().value_or("")));
}

Declared declared_in(const Layer& layer) {
  const Settings& settings = layer.settings();
  if (!settings["transform_config"].members().empty())
    throw layer.refusal("compressed-tensors' transforms");
  require_known_format(layer, settings["format"]);
  require_known_format(layer, settings["sparsity_config"]["format"]);
  const auto groups = settings["config_groups"].members();
  Declared declared{.has_zeros = !groups.empty(), .is_reordered = !groups.empty()};
  for (const auto& group : groups) {
    require_known_format(layer, group.second["format"]);
    const Json weights = group.second["weights"];
    declared.has_zeros &= weights["symmetric"].flag() == false;
    declared.is_reordered &= weights["actorder"].flag() == true ||
                             has_word("group dynamic", weights["actorder"].text().value_or(""));
    const std::vector<Json> sides = weights["block_structure"].items();
    if (sides.size() == 2)
      declared.blocks.push_back({sides[0].count().value_or(0), sides[1].count().value_or(0)});
    if (const auto size = weights["group_size"].count()) declared.blocks.push_back({1, *size});
    if (weights["type"].text() == "int")
      declared.bits.push_back(weights["num_bits"].count().value_or(0));
  }
  return declared;
}

// Null if the weight is symmetric. One that is missing, as in a lone shard, is an error.
const Tensor* zeros_of(Layer& layer, const std::string& name, const Declared& declared) {
  const std::string zeros = name + "_zero_point";
  return declared.has_zeros ? &layer.need(zeros) : layer.take(zeros);
}

// The group of each column. Null if they are in order.
BytesPtr groups_of(Layer& layer, const std::string& name, const Declared& declared) {
  const std::string groups = name + "_g_idx";
  return declared.is_reordered || layer.has(groups) ? layer.need(groups, DType::I32).data : nullptr;
}

Shape stated_shape(Layer& layer, const Tensor& tensor) {
  const std::string content = layer.content_of(tensor);
  const std::size_t width = info(tensor.dtype).block_bytes;
  if ((tensor.dtype != DType::I64 && tensor.dtype != DType::I32) ||
      content.size() != width * layer.main().shape.size())
    throw layer.misfit();
  Shape shape(content.size() / width);
  for (std::size_t i = 0; i < shape.size(); ++i) std::memcpy(&shape[i], &content[i * width], width);
  if (shape.size() < 2 || element_count(shape).value_or(0) == 0 ||
      !std::equal(shape.begin(), shape.end() - 1, layer.main().shape.begin()))
    throw layer.misfit();
  return shape;
}

// Zero points are packed like the codes, but down the rows. For one scale they are a plain byte.
void take_zeros(Layer& layer, const Tensor& zeros, const Tensor& scales, ScaledCodes& codes) {
  if (zeros.dtype != DType::I32) {
    const float offset = std::exchange(codes.zero, 0);
    codes.zeros =
        changed(layer.floats_of(zeros), DType::F32, [offset](std::span<std::byte> values) {
          for (std::size_t i = 0; i < values.size() / sizeof(float); ++i) {
            kernels::store(values.data(), i, kernels::load<float>(values.data(), i) + offset);
          }
        });
    return;
  }
  Shape packed = scales.shape;
  if (packed.size() != codes.shape.size()) throw layer.misfit();
  Shape by_group = packed;
  std::swap(by_group.back(), by_group[packed.size() - 2]);
  packed[packed.size() - 2] = words_for(by_group.back(), codes.bits);
  if (zeros.shape != packed) throw layer.misfit();
  const ScaledCodes unpacked{.shape = by_group,
                             .codes = transposed(zeros.data, 4, packed),
                             .bits = codes.bits,
                             .block = {1, by_group.back()}};
  codes.zeros = transposed(real_values(unpacked), 4, by_group);
}

Weight of_integers(Layer& layer, const std::string& name) {
  const Declared declared = declared_in(layer);
  const Tensor& scales = layer.need(name + "_scale");
  ScaledCodes codes{.shape = stated_shape(layer, layer.need(name + "_shape")),
                    .codes = layer.main().data,
                    .bits = 0,
                    .scales = scales};
  for (unsigned bits = 1; bits <= 8; ++bits) {
    const bool is_possible = declared.bits.empty() || std::ranges::count(declared.bits, bits) > 0;
    if (!is_possible || words_for(codes.columns(), bits) != layer.main().shape.back()) continue;
    if (std::exchange(codes.bits, bits) != 0) throw layer.misfit();
  }
  if (codes.bits == 0) throw layer.misfit();
  codes.block = layer.block_for(codes.shape, scales, declared.blocks);
  codes.zero = static_cast<float>(1U << (codes.bits - 1));
  if (const Tensor* zeros = zeros_of(layer, name, declared))
    take_zeros(layer, *zeros, scales, codes);
  codes.groups = groups_of(layer, name, declared);
  return {name, codes};
}

Weight of_fp4(Layer& layer, const std::string& name) {
  const Declared declared = declared_in(layer);
  if (declared.has_zeros || groups_of(layer, name, declared))
    throw layer.refusal("FP4 that has zero points or reordered groups");
  const Tensor& scales = layer.need(name + "_scale");
  const bool is_nvidias = scales.dtype == DType::F8_E4M3;
  Weight weight = scaled_fp4(layer, name, scales, is_nvidias ? 16 : 32);
  if (is_nvidias) weight.codes.factor = layer.need(name + "_global_scale");
  weight.codes.divides = true;
  return weight;
}

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  if (const auto module = layer.before("weight_packed")) {
    return (main.dtype == DType::I32 ? of_integers : of_fp4)(layer, *module + "weight");
  }
  const bool has_bytes = is_fp8(main.dtype) || main.dtype == DType::I8;
  const Tensor* scales =
      has_bytes && layer.is_declared() ? layer.take(main.name + "_scale") : nullptr;
  if (scales == nullptr) return std::nullopt;
  const Declared declared = declared_in(layer);
  Weight weight = scaled_bytes(layer, main.name, *scales, declared.blocks);
  if (const Tensor* zeros = zeros_of(layer, main.name, declared))
    weight.codes.zeros = layer.floats_of(*zeros);
  weight.codes.groups = groups_of(layer, main.name, declared);
  return weight;
}

// Writing

std::vector<Tensor> store(const Written& weight, DType /*dtype*/) {
  const auto& [codes, scale_type, scales, biases, divisor] = weight.parts;
  const Encoding& encoding = weight.encoding;
  const std::string name = weight.module + ".weight";
  const std::uint64_t rows = weight.shape[0];
  const std::uint64_t columns = weight.shape[1];
  const Shape blocks = {
      ((rows - 1) / encoding.block.rows) + 1,
      encoding.block.columns == 0 ? 1 : ((columns - 1) / encoding.block.columns) + 1};
  std::vector<Tensor> tensors;
  if (encoding.codes == Codes::centred) {
    tensors.push_back({name + "_packed", DType::I32, {rows, columns * encoding.bits / 32}, codes});
    tensors.push_back({name + "_shape", DType::I64, {2}, bytes_of<std::uint64_t>(weight.shape)});
  } else if (encoding.codes == Codes::fp4) {
    tensors.push_back({name + "_packed", DType::U8, {rows, columns / 2}, codes});
  } else {
    tensors.push_back(
        {name, encoding.codes == Codes::fp8 ? DType::F8_E4M3 : DType::I8, weight.shape, codes});
  }
  tensors.push_back(
      {name + "_scale", scale_type == DType::F8_E8M0 ? DType::U8 : scale_type, blocks, scales});
  if (divisor) tensors.push_back({name + "_global_scale", DType::F32, {1}, divisor});
  return tensors;
}

std::string_view format_of(const Encoding& encoding) {
  if (encoding.codes == Codes::fp4)
    return encoding.scale_type == DType::F8_E8M0 ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
  return encoding.codes == Codes::centred ? "pack-quantized"
         : encoding.codes == Codes::fp8   ? "float-quantized"
                                          : "int-quantized";
}

JsonWriter& begin_numbers(JsonWriter& json, const Encoding& encoding, bool is_dynamic,
                          std::string_view strategy) {
  const bool is_float = encoding.codes == Codes::fp8 || encoding.codes == Codes::fp4;
  json.begin_object()
      .key("num_bits")
      .integer(encoding.bits)
      .key("type")
      .text(is_float ? "float" : "int");
  return json.key("symmetric")
      .boolean(true)
      .key("dynamic")
      .boolean(is_dynamic)
      .key("strategy")
      .text(strategy);
}

// FP8 and INT8 weights are declared with dynamic activation quantization, as W8A8 engines expect.
void describe_group(const Encoding& encoding, const std::vector<std::string>& targets,
                    JsonWriter& json) {
  const auto [rows, columns] = encoding.block;
  json.begin_object().key("targets").texts(targets).key("format").text(format_of(encoding));
  const bool has_divisor = encoding.scale_type == DType::F8_E4M3;
  begin_numbers(json.key("weights"), encoding, false,
                rows > 1       ? "block"
                : columns == 0 ? "channel"
                : has_divisor  ? "tensor_group"
                               : "group");
  if (rows > 1) json.key("block_structure").integers({rows, columns});
  if (rows == 1 && columns != 0) json.key("group_size").integer(columns);
  if (encoding.codes == Codes::fp4)
    json.key("scale_dtype").text(has_divisor ? "torch.float8_e4m3fn" : "torch.uint8");
  json.end_object().key("input_activations");
  if (encoding.codes == Codes::fp8 || encoding.codes == Codes::int8) {
    begin_numbers(json, encoding, true, rows > 1 ? "group" : "token");
    if (rows > 1) json.key("group_size").integer(columns);
    json.end_object();
  } else {
    json.null();
  }
  json.key("output_activations").null().end_object();
}

// transformers gives some modules of a model with towers other names than their file has.
std::vector<std::string> with_aliases(const std::vector<std::string>& modules) {
  constexpr auto kRenames = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"language_model.model.", "model.language_model."},
      {"language_model.lm_head", "lm_head"},
      {"vision_tower.vision_model.", "model.vision_tower."},
      {"vision_tower.", "model.vision_tower."},
      {"multi_modal_projector.", "model.multi_modal_projector."},
      {"visual.", "model.visual."},
  });
  std::vector<std::string> names = modules;
  for (const std::string& module : modules) {
    for (const auto& [stored, loaded] : kRenames) {
      if (module.starts_with(stored))
        names.push_back(std::string(loaded) + module.substr(stored.size()));
    }
  }
  return names;
}

void describe(const Outcome& outcome, JsonWriter& json) {
  std::vector<std::pair<Encoding, std::vector<std::string>>> groups;
  bool has_only_linears = true;
  for (const Written& weight : outcome.written) {
    auto group =
        std::ranges::find(groups, weight.encoding, [](const auto& each) { return each.first; });
    if (group == groups.end()) group = groups.insert(group, {weight.encoding, {}});
    group->second.push_back(weight.module);
    has_only_linears &= weight.module.find("embed") == std::string::npos;
  }
  const std::string_view format = format_of(groups.front().first);
  const bool is_mixed = std::ranges::any_of(
      groups, [&](const auto& group) { return format_of(group.first) != format; });
  json.key("quant_method")
      .text("compressed-tensors")
      .key("format")
      .text(is_mixed ? "mixed-precision" : format);
  json.key("quantization_status").text("compressed").key("config_groups").begin_object();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    describe_group(groups[i].first,
                   groups.size() == 1 && has_only_linears ? std::vector<std::string>{"Linear"}
                                                          : with_aliases(groups[i].second),
                   json.key(fmt::format("group_{}", i)));
  }
  json.end_object().key("ignore").texts(with_aliases(outcome.kept)).key("kv_cache_scheme").null();
}

Recipe in_groups(std::string_view name, unsigned bits) {
  const auto of = [bits](std::uint64_t size) { return Encoding{Codes::centred, bits, {1, size}}; };
  return {name, of(128), {of(64), of(32)}};
}

}  // namespace
}  // namespace compressed_tensors

Scheme compressed_tensors_scheme() {
  using kernels::Codes;
  const Encoding fp8_rows{Codes::fp8, 8, {1, 0}};
  return {.name = "compressed-tensors",
          .methods = "compressed-tensors compressed_tensors",
          .recognize = compressed_tensors::recognize,
          .recipes = {{"FP8_DYNAMIC", fp8_rows},
                      {"FP8_BLOCK", {Codes::fp8, 8, {128, 128}}, {fp8_rows}},
                      {"W8A8", {Codes::int8, 8, {1, 0}}},
                      compressed_tensors::in_groups("W8A16", 8),
                      compressed_tensors::in_groups("W4A16", 4),
                      {"NVFP4A16", {Codes::fp4, 4, {1, 16}, DType::F8_E4M3}},
                      {"MXFP4A16", {Codes::fp4, 4, {1, 32}, DType::F8_E8M0}}},
          .store = compressed_tensors::store,
          .describe = compressed_tensors::describe};
}

}  // namespace anyweights::schemes
