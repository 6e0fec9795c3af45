// The data of the pages. Their scripts, page/model.js and page/diff.js, are its only readers.

#include "anyweights/report.h"

#include <fmt/format.h>

#include <cmath>

#include "anyweights/convert.h"
#include "anyweights/error_messages.h"
#include "anyweights/json_writer.h"
#include "anyweights/remote.h"
#include "anyweights/text.h"
#include "page.h"
#include "report/replacing.h"

namespace anyweights {
namespace {

// Control characters are escaped, since some would reorder the text around them.
JsonWriter& shown(JsonWriter& json, std::string_view text) { return json.text(printable(text)); }

void shown(JsonWriter& json, std::span<const std::string> texts) {
  json.begin_array();
  for (const std::string& text : texts) shown(json, text);
  json.end_array();
}

// To the digits that a page shows. JSON has no infinity, but this number is read as one.
JsonWriter& rounded(JsonWriter& json, double value) {
  if (std::isnan(value)) return json.null();
  return json.plain(value == HUGE_VAL ? "1e999" : fmt::format("{:.7g}", value));
}

void write_values(JsonWriter& json, const Statistics& values) {
  json.begin_array().integer(values.count).integer(values.zeros);
  json.integer(values.nans).integer(values.infinities);
  for (const double number : {values.minimum, values.maximum, values.mean, values.deviation})
    rounded(json, number);
  json.real(values.histogram.start).real(values.histogram.width);
  json.integers(values.histogram.counts).end_array();
}

void write_tensor_rows(JsonWriter& json, std::span<const Tensor> tensors,
                       std::span<const std::optional<Statistics>> values) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  json.key("tensors").begin_array();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    shown(json.begin_array(), tensor.name).text(info(tensor.dtype).name).integers(tensor.shape);
    json.integer(tensor.data->size());
    ties[i] == i ? json.null() : json.integer(ties[i]);
    const std::optional<Statistics> none;
    if (const auto& known = values.empty() ? none : values[i]) write_values(json, *known);
    json.end_array();
  }
  json.end_array();
}

void write_metadata(JsonWriter& json, const Checkpoint& model) {
  constexpr std::size_t kLongestText = 4000;  // A vocabulary takes megabytes.
  const auto add = [&](std::string_view key, std::string_view text) {
    std::string start(beginning_of(text, kLongestText));
    if (start.size() < text.size()) start += "... (" + human_bytes(text.size()) + ")";
    shown(shown(json.begin_array(), key), start).end_array();
  };
  json.key("metadata").begin_array();
  if (model.graph) {
    if (!model.graph->producer.empty()) add("producer", model.graph->producer);
    for (const auto& [name, type] : model.graph->inputs) add("input " + name, type);
    for (const auto& [name, type] : model.graph->outputs) add("output " + name, type);
  }
  for (const Metadata::Entry& entry : model.metadata.entries) add(entry.key, entry.text);
  json.end_array();
}

std::vector<ScanReport> scan_or_say_why(const std::string& path, const Limits& limits,
                                        const Execution& execution,
                                        const std::shared_ptr<RemoteSession>& session) {
  try {
    return scan(path, limits, execution, session);
  } catch (const Error& error) {
    return {{without_secrets(path), {}, {{Finding::Kind::unread, {}, error.what()}}}};
  }
}

void write_scans(JsonWriter& json, std::span<const ScanReport> scans) {
  json.key("scans").begin_array();
  for (const ScanReport& report : scans) {
    shown(json.begin_object().key("path"), report.path);
    json.key("verdict").text(name_of(report.verdict())).key("findings").begin_array();
    for (const auto& [kind, name, what] : report.findings)
      shown(shown(json.begin_array(), name), what).end_array();
    json.end_array().end_object();
  }
  json.end_array();
}

// How many more weights a scheme has than its tensors have elements.
double packed_parameters(const Checkpoint& model) {
  const auto count = [](const Shape& shape) {
    return static_cast<double>(element_count(shape).value_or(0));
  };
  double more = 0;
  try {
    for (const QuantizedWeight& weight : quantized_weights(model)) {
      more += count(weight.shape);
      for (const Tensor& part : weight.stored) more -= count(part.shape);
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
  }
  return more;
}

// A generous bound on the relative error that storing ordinary weights in `dtype` gives.
double usual_error_of(DType dtype) {
  const DTypeInfo& type = info(dtype);
  const double bits = 8.0 * type.block_bytes / type.block_elements;
  if (type.kind == DTypeInfo::Kind::quantized) return std::min(0.7, 6 * std::exp2(-bits));
  if (type.kind != DTypeInfo::Kind::floating) return 0;
  if (dtype == DType::F16) return 0x1p-10;
  return bits <= 8 ? 0x1p-3 : bits <= 16 ? 0x1p-8 : 0x1p-23;
}

bool is_mere_rounding(const TensorDiff& pair) {
  // At 8 bits, a scheme may be FP8.
  const auto of_codes = [](unsigned bits) {
    return bits == 0 ? 0 : std::clamp(4 * std::exp2(-1.0 * bits), 0.06, 0.7);
  };
  const double of_schemes = of_codes(pair.code_bits.first) + of_codes(pair.code_bits.second);
  return (pair.a.dtype != pair.b.dtype || of_schemes > 0) && std::isfinite(pair.max_error) &&
         pair.relative_error <=
             usual_error_of(pair.a.dtype) + usual_error_of(pair.b.dtype) + of_schemes;
}

void publish(const std::string& path, bool replace, std::string page) {
  save_bytes(own_bytes(std::move(page)), path,
             {.force = replace || report::is_expendable(path, report::is_page)});
}

}  // namespace

ReportFile::ReportFile(std::string path, bool force) : path_(std::move(path)), replace_(force) {
  if (path_.empty()) throw misuse("the path of the report is empty");
  save_bytes(own_bytes({}), path_,
             {.force = force || report::is_expendable(path_, report::is_page), .dry_run = true});
}

void ReportFile::write(const std::string& source, const Checkpoint& model,
                       std::span<const std::optional<Statistics>> values, const Limits& limits,
                       const Execution& execution) const {
  if (!values.empty() && values.size() != model.tensors.size())
    throw misuse("there must be statistics for each tensor, or for none");
  std::vector<std::string> notes = model.notes;
  if (model.sealed) notes.emplace_back(model.sealed->what());
  if (!model.extras.empty()) notes.push_back("it also holds " + quote_some(model.extras, 8) + ".");

  JsonWriter json(JsonWriter::Style::compact);
  shown(json.begin_object().key("path"), model.path);
  shown(json.key("format").text(model.format).key("layout"), model.layout);
  write_tensor_rows(json, model.tensors, values);
  json.key("packedParameters").real(packed_parameters(model));
  write_metadata(json, model);
  write_scans(json, scan_or_say_why(source, limits, execution, model.origin.session));
  shown(json.key("notes"), notes);
  publish(path_, replace_, report::assemble("model", json.end_object().take()));
}

void ReportFile::write(const DiffReport& report, const std::string& a, const std::string& b) const {
  JsonWriter json(JsonWriter::Style::compact);
  shown(shown(json.begin_object().key("a"), without_secrets(a)).key("b"), without_secrets(b));
  json.key("isSearch").boolean(report.is_search);
  json.key("same").boolean(report.same()).key("pairs").begin_array();
  for (const TensorDiff& pair : report.pairs) {
    json.begin_array();
    for (const Tensor* tensor : {&pair.a, &pair.b})
      shown(json, tensor->name).text(info(tensor->dtype).name).integers(tensor->shape);
    json.text(name_of(pair.status)).integer(pair.mismatches);
    rounded(rounded(json, pair.max_error), pair.relative_error).real(pair.cosine);
    shown(json, pair.transposed ? "once transposed" : pair.reason)
        .boolean(is_mere_rounding(pair))
        .end_array();
  }
  shown(json.end_array().key("onlyInA"), report.only_in_a);
  shown(json.key("onlyInB"), report.only_in_b);
  shown(json.key("otherBytes"), report.other_bytes);
  shown(json.key("notCompared"), report.not_compared);
  json.key("sizes").integers({report.bytes_of_a, report.bytes_of_b});
  shown(json.key("notes"), report.notes);
  publish(path_, replace_, report::assemble("diff", json.end_object().take()));
}

}  // namespace anyweights
