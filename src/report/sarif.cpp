// The results of a scan in SARIF 2.1.0.

#include <fmt/format.h>

#include <array>
#include <cctype>

#include "anyweights/files.h"
#include "anyweights/json_writer.h"
#include "anyweights/report.h"
#include "anyweights/text.h"
#include "report/replacing.h"

namespace anyweights {
namespace {

constexpr std::string_view kSchema = "https://json.schemastore.org/sarif-2.1.0.json";

constexpr auto kRules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"code", "Loading the model would run code, or reach outside of it"},
    {"framework_code", "Loading the model would build a well-known class of a framework"},
    {"unread", "A part of the model could not be read"},
    {"remote_code", "The config names code that runs under trust_remote_code"},
    {"template_reaches_python", "The chat template reaches for Python's attributes"},
    {"files_not_read", "Some files are in no known format"},
});

std::string uri_of(std::string_view path) {
  const bool is_remote = path.find("://") != std::string_view::npos;
  if (path.starts_with("./")) path.remove_prefix(2);
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const std::string_view plain = is_remote ? "-._~/:@%" : "-._~/";
    const bool is_plain = (byte < 0x80 && std::isalnum(byte) != 0) || plain.find(c) != plain.npos;
    uri += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

// SARIF gives a meaning to braces and brackets, and a file must not make a link of its text.
std::string message_of(std::string_view text) {
  std::string message;
  for (const char c : printable(text)) {
    if (c == '{' || c == '}') message += c;
    if (c == '[' || c == ']' || c == '\\') message += '\\';
    message += c;
  }
  return message;
}

JsonWriter& begin_result(JsonWriter& json, std::string_view rule, std::string_view level,
                         std::string_view path, std::string_view text) {
  json.begin_object().key("ruleId").text(rule).key("level").text(level);
  json.key("message").begin_object().key("text").text(message_of(text)).end_object();
  json.key("locations").begin_array().begin_object().key("physicalLocation").begin_object();
  json.key("artifactLocation").begin_object().key("uri").text(uri_of(path)).end_object();
  return json.end_object().end_object().end_array();
}

void write_finding(JsonWriter& json, const std::string& path, const Finding& finding,
                   bool is_allowed) {
  begin_result(json, name_of(finding.kind), is_allowed ? "note" : "error", path,
               finding.name.empty() ? finding.what : finding.name + ": " + finding.what);
  if (is_allowed) {
    json.key("suppressions").begin_array().begin_object().key("kind").text("external");
    json.end_object().end_array();
  }
  json.end_object();
}

}  // namespace

void write_sarif(const ScanResults& results, const std::string& path) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("$schema").text(kSchema).key("version").text("2.1.0");
  json.key("runs")
      .begin_array()
      .begin_object()
      .key("tool")
      .begin_object()
      .key("driver")
      .begin_object();
  json.key("name").text("anyweights").key("version").text(version()).key("rules").begin_array();
  for (const auto& [id, description] : kRules) {
    json.begin_object().key("id").text(id).key("shortDescription").begin_object();
    json.key("text").text(description).end_object().end_object();
  }
  json.end_array().end_object().end_object().key("results").begin_array();
  for (const ScanReport& report : results.reports) {
    for (const Finding& finding : report.findings) write_finding(json, report.path, finding, false);
    for (const Finding& finding : report.allowed) write_finding(json, report.path, finding, true);
  }
  for (const auto& [file, note] : results.warnings) {
    begin_result(json, note.code(), "warning", file, note).end_object();
  }
  json.end_array().end_object().end_array().end_object();
  const auto is_sarif = [](std::string_view head) {
    return head.find("sarif") != head.npos && head.starts_with('{');
  };
  try {
    save_bytes(own_bytes(json.take() + "\n"), path,
               {.force = report::is_expendable(path, is_sarif)});
  } catch (const Error& error) {
    if (error.code() != "already_exists") throw;
    throw Error(error.kind(), printable(path) + " exists, and is no SARIF file.",
                {.hint = {error.code(), "remove it, or choose another name."}});
  }
}

}  // namespace anyweights
