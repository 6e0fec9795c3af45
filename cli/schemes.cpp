#include "schemes.h"

#include <fmt/format.h>

#include <algorithm>

#include "anyweights/text.h"

namespace anyweights::cli {

SchemeSummary::SchemeSummary(Checkpoint& model) {
  std::vector<QuantizedWeight> weights;
  try {
    weights = quantized_weights(model);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    model.notes.add("unknown_scheme",
                    std::string(error.what()) + " Its parameters are counted as they are stored.");
    is_unknown_ = true;
  }
  for (const QuantizedWeight& weight : weights) {
    auto kind = std::ranges::find(kinds_, weight.scheme, &Kind::scheme);
    if (kind == kinds_.end()) kind = kinds_.insert(kind, {weight.scheme});
    std::uint64_t parameters = element_count(weight.shape).value_or(0);
    ++kind->weights;
    kind->parameters += parameters;
    for (const Tensor& part : weight.stored) {
      kind->bytes += part.data->size();
      parameters_[part.data] = std::exchange(parameters, 0);
    }
  }
  std::ranges::stable_sort(kinds_, std::greater{}, &Kind::parameters);
}

std::uint64_t SchemeSummary::parameters_of(const Tensor& tensor) const {
  const auto found = parameters_.find(tensor.data);
  if (found != parameters_.end()) return found->second;
  return !kinds_.empty() && is_activation_scale(tensor.name)
             ? 0
             : element_count(tensor.shape).value_or(0);
}

std::vector<std::string> SchemeSummary::lines() const {
  std::vector<std::string> lines;
  if (is_unknown_) lines.emplace_back("in a way that this version cannot decode");
  for (const Kind& kind : kinds_) {
    lines.push_back(fmt::format(
        "{}: {} weights in {}, {:.2f} bits each", kind.scheme, human_count(kind.parameters),
        kind.weights == 1 ? "1 matrix" : grouped(kind.weights) + " matrices", kind.bits()));
  }
  return lines;
}

void SchemeSummary::write(JsonWriter& json) const {
  if (kinds_.empty()) return;
  json.key("quantization").begin_array();
  for (const Kind& kind : kinds_) {
    json.begin_object().key("scheme").text(kind.scheme).key("matrices").integer(kind.weights);
    json.key("parameters").integer(kind.parameters).key("bytes").integer(kind.bytes);
    json.key("bits_per_weight").real(kind.bits()).end_object();
  }
  json.end_array();
}

}  // namespace anyweights::cli
