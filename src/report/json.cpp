// The parts of the JSON reports that more than one front prints.

#include "anyweights/json_writer.h"
#include "anyweights/report.h"

namespace anyweights {
namespace {

void write_statistics(JsonWriter& json, const std::optional<Statistics>& values) {
  if (!values) {
    json.null();
    return;
  }
  json.begin_object().key("count").integer(values->count);
  json.key("min").real(values->minimum).key("max").real(values->maximum);
  json.key("mean").real(values->mean).key("std").real(values->deviation);
  json.key("zeros").integer(values->zeros).key("nans").integer(values->nans);
  json.key("infinities").integer(values->infinities);
  const auto& [start, width, counts] = values->histogram;
  json.key("histogram").begin_object().key("start").real(start).key("width").real(width);
  json.key("counts").integers(counts).end_object().end_object();
}

}  // namespace

void write_tensors(JsonWriter& json, std::span<const Tensor> tensors,
                   std::span<const std::string> hashes,
                   std::span<const std::optional<Statistics>> values) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  json.key("tensors").begin_array();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    json.begin_object();
    json.key("name").text(tensor.name);
    json.key("dtype").text(info(tensor.dtype).name);
    json.key("shape").integers(tensor.shape);
    json.key("bytes").integer(tensor.data->size());
    if (ties[i] != i) json.key("tied_to").text(tensors[ties[i]].name);
    if (const Error* absence = tensor.data->absence()) json.key("unreadable").text(absence->what());
    if (!hashes.empty())
      hashes[i].empty() ? json.key("sha256").null() : json.key("sha256").text(hashes[i]);
    if (!values.empty()) write_statistics(json.key("stats"), values[i]);
    json.end_object();
  }
  json.end_array();
}

void write_notes(JsonWriter& json, const Notes& notes) {
  json.key("notes").texts(notes).key("note_codes").begin_array();
  for (const Note& note : notes.all()) json.text(note.code());
  json.end_array();
}

std::string to_json(const ConvertReport& report) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("files").begin_array();
  for (const auto& [path, bytes] : report.files) {
    json.begin_object().key("path").text(path).key("bytes").integer(bytes).end_object();
  }
  write_tensors(json.end_array(), report.tensors);
  json.key("overflows").begin_object();
  for (const auto& [name, count] : report.overflows) json.key(name).integer(count);
  json.end_object().key("underflows").begin_object();
  for (const auto& [name, count] : report.underflows) json.key(name).integer(count);
  json.end_object();
  if (report.predicted_kl) json.key("predicted_kl").real(*report.predicted_kl);
  write_notes(json.key("lost").texts(report.lost), report.notes);
  return json.end_object().take();
}

}  // namespace anyweights
