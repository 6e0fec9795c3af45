// At 4 bits, a weight is flattened, and a tensor of JSON has its shape. Its blocks ignore the ends
// of rows, and their scales may be quantized in turn. At 8 bits, SCB has the largest value of each
// row.

#include <array>

#include "anyweights/json_writer.h"
#include "anyweights/text.h"
#include "core/names.h"
#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace bitsandbytes {
namespace {

constexpr std::string_view kState = ".quant_state.bitsandbytes__";
constexpr std::uint64_t kBlockSize = 64;

Tensor nested_scales(Layer& layer, const std::string& name, const Tensor& codes,
                     const Json& state) {
  const ScaledCodes scales{.shape = {codes.data->size()},
                           .codes = codes.data,
                           .block = {1, state["nested_blocksize"].count().value_or(0)},
                           .scales = layer.need(name + ".nested_absmax"),
                           .bias = static_cast<float>(state["nested_offset"].number().value_or(0)),
                           .levels = layer.floats_of(layer.need(name + ".nested_quant_map"))};
  if (codes.dtype != DType::U8 || !state["nested_offset"].number() || !scales.is_whole())
    throw layer.misfit();
  return {{}, DType::F32, scales.shape, real_values(scales)};
}

Weight of_4_bits(Layer& layer, const std::string& name, const std::string& kind) {
  if (!has_word("nf4 fp4", kind)) throw layer.refusal("bitsandbytes' " + quote(kind));
  const Json state = layer.json_in(layer.main());
  Shape shape;
  for (const Json& size : state["shape"].items()) shape.push_back(size.count().value_or(0));
  const BytesPtr codes = layer.need(name).data;
  Tensor scales = layer.need(name + ".absmax");
  if (state["nested_blocksize"]) scales = nested_scales(layer, name, scales, state);
  const std::string_view dtype = state["dtype"].text().value_or("");
  if (shape.empty() || shape.size() > layer.model().origin.limits.rank) throw layer.misfit();
  return {.name = name,
          .codes = {.shape = {element_count(shape).value_or(0)},
                    .codes = codes,
                    .bits = 4,
                    .block = {1, state["blocksize"].count().value_or(0)},
                    .scales = scales,
                    .levels = layer.floats_of(layer.need(name + ".quant_map")),
                    .high_first = true},
          .shape = shape,
          .dtype = has_word("float32 float16 bfloat16", dtype) ? parse_dtype(dtype) : std::nullopt,
          .kind = kind == "nf4" ? "NF4" : "FP4"};
}

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  if (const std::size_t at = main.name.rfind(kState); at != std::string::npos) {
    return of_4_bits(layer, main.name.substr(0, at), main.name.substr(at + kState.size()));
  }
  const auto module = layer.before("weight");
  if (!module || main.dtype != DType::I8) return std::nullopt;
  const Tensor* largest = layer.take(*module + "SCB");
  if (largest == nullptr) return std::nullopt;
  const Tensor* format = layer.take(*module + "weight_format");
  if (format != nullptr && layer.content_of(*format).find_first_not_of('\0') != std::string::npos) {
    throw layer.refusal("bitsandbytes' int8 in a layout for one kind of GPU");
  }
  Weight weight = scaled_bytes(layer, main.name, *largest);
  weight.codes.factor = Tensor{{}, DType::F32, {}, bytes_of<float>(std::array{127.0F})};
  weight.codes.divides = true;
  return weight;
}

std::vector<Tensor> store(const Written& weight, DType dtype) {
  const std::string name = weight.module + ".weight";
  const std::uint64_t count = element_count(weight.shape).value_or(0);
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object().key("quant_type").text("nf4").key("blocksize").integer(kBlockSize);
  json.key("dtype").text(info(dtype).array_name).key("shape").integers(weight.shape).end_object();
  const BytesPtr state = own_bytes(json.take());
  return {{name, DType::U8, {count / 2, 1}, weight.parts.codes},
          {name + ".absmax", DType::F32, {count / kBlockSize}, weight.parts.scales},
          {name + ".quant_map", DType::F32, {16}, bytes_of<float>(kernels::kNf4Levels)},
          {name + std::string(kState) + "nf4", DType::U8, {state->size()}, state}};
}

void describe(const Outcome& outcome, JsonWriter& json) {
  json.key("quant_method").text("bitsandbytes");
  json.key("load_in_4bit").boolean(true).key("load_in_8bit").boolean(false);
  json.key("bnb_4bit_quant_type").text("nf4").key("bnb_4bit_quant_storage").text("uint8");
  json.key("bnb_4bit_use_double_quant").boolean(false);
  json.key("bnb_4bit_compute_dtype").text(info(outcome.dtype).array_name);
  json.key("llm_int8_skip_modules").texts(outcome.kept);
}

}  // namespace
}  // namespace bitsandbytes

Scheme bitsandbytes_scheme() {
  return {.name = "bitsandbytes",
          .methods = "bitsandbytes",
          .recognize = bitsandbytes::recognize,
          .recipes = {{"NF4", {kernels::Codes::nf4, 4, {1, bitsandbytes::kBlockSize}, DType::F32}}},
          .store = bitsandbytes::store,
          .describe = bitsandbytes::describe,
          .experts = Scheme::Experts::as_floats};
}

}  // namespace anyweights::schemes
