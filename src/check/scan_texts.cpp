#include "check/scan_texts.h"

#include <re2/re2.h>

#include <set>

#include "anyweights/text.h"
#include "codecs/base64.h"
#include "codecs/json.h"
#include "core/limits.h"
#include "formats/python_objects/audit.h"

namespace anyweights {
namespace {

// `Json` has bounded the depth.
void report_serialized(const Json& node, const std::string& file, const OpenOptions& options) {
  for (const Json& below : node.items()) report_serialized(below, file, options);
  for (const auto& [key, below] : node.members()) {
    report_serialized(below, file, options);
    if (key != ":serialized:") continue;
    // Python skips what is not base64, so that it may find a pickle where we find none.
    if (auto pickle = from_base64(below.text().value_or("?"))) {
      python::Audit(options).report_pickle({file, own_bytes(std::move(*pickle))});
    } else {
      report_finding(options, {Finding::Kind::unread, {}, "a pickle in it is not plain base64."});
    }
  }
}

void warn_of_template(std::string_view text, std::vector<Note>& warnings) {
  // Private attributes, the filters that take one by name, and the ways to spell an underscore.
  static const RE2 reach(
      R"((\.\s*__\w+|['"]__\w+__['"]|\|\s*attr\b|attribute\s*=\s*['"]_\w*|\bself\s*\.\s*_\w+|)"
      R"(\b(?:lipsum|cycler|joiner)\s*[\[|]|['"]_+['"]\s*\*|\\x5[fF]|\\u005[fF]|\\137))",
      RE2::Latin1);
  if (std::string found; RE2::PartialMatch({text.data(), text.size()}, reach, &found)) {
    warnings.emplace_back("template_reaches_python",
                          "its chat template reaches for Python's attributes, with " +
                              quote(found) +
                              ". Outside of Jinja's sandbox, that can run any code.");
  }
}

void collect_texts(const Json& node, std::set<std::string>& texts) {
  if (const auto text = node.text()) texts.emplace(*text);
  for (const Json& below : node.items()) collect_texts(below, texts);
  for (const auto& entry : node.members()) collect_texts(entry.second, texts);
}

std::set<std::string> remote_code_in(const Json& config, const std::string& file) {
  std::set<std::string> names;
  collect_texts(config["auto_map"], names);
  for (const auto& pipeline : config["custom_pipelines"].members())
    collect_texts(pipeline.second["impl"], names);
  if (config["_class_name"].is_list()) collect_texts(config["_class_name"], names);
  for (const Json& module : file == "modules.json" ? config.items() : std::vector<Json>()) {
    const std::string_view type = module["type"].text().value_or("");
    if (!type.empty() && !type.starts_with("sentence_transformers.")) names.emplace(type);
  }
  return names;
}

}  // namespace

void report_pickles_in_json(const ModelFile& file, const OpenOptions& options) {
  const bool may_be_json = looks_like_json_object(file.head) ||
                           (file.head.size() == kHeadBytes &&
                            file.head.find_first_not_of(" \t\r\n") == std::string::npos);
  if (base_name(file.member) != "data" || !may_be_json) return;
  report_serialized(Json(file, options.limits), file.name, options);
}

std::vector<Note> warnings_on_sidecar(const ModelFile& file, const Limits& limits) {
  const std::string name = base_name(file.member);
  std::vector<Note> warnings;
  try {
    if (extension_of(name) == ".jinja") {
      warn_of_template(to_plain_utf8(read_text(file, limits)), warnings);
    } else if (name.ends_with("config.json") || name == "chat_template.json" ||
               name == "model_index.json" || name == "modules.json") {
      const Json config(file, limits);
      if (const std::set<std::string> code = remote_code_in(config, name); !code.empty()) {
        warnings.emplace_back("remote_code",
                              "it names code that runs under trust_remote_code: " +
                                  quote_some(std::vector(code.begin(), code.end()), 8) + ".");
      }
      std::set<std::string> templates;
      collect_texts(config["chat_template"], templates);
      for (const std::string& text : templates) warn_of_template(text, warnings);
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    warnings.emplace_back("files_not_read", std::string("it was not read: ") + error.what());
  }
  return warnings;
}

std::vector<Note> warnings_on_metadata(const Metadata& metadata) {
  std::vector<Note> warnings;
  for (const Metadata::Entry& entry : metadata.entries) {
    if (entry.key.starts_with("tokenizer.chat_template")) warn_of_template(entry.text, warnings);
  }
  return warnings;
}

}  // namespace anyweights
