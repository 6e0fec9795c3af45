#include "commands.h"
#include "terminal.h"

namespace anyweights::cli {

int run(const Formats& /*command*/, const Common& common) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("formats").begin_array();
  Table table({"format", "read", "write", "usual names", "what it is"});
  for (const FormatInfo& format : formats()) {
    json.begin_object().key("name").text(format.name).key("description").text(format.description);
    json.key("read").boolean(true).key("write").boolean(format.writable);
    json.key("extensions").texts({format.extensions.begin(), format.extensions.end()}).end_object();

    std::string extensions;
    for (const std::string_view extension : format.extensions) (extensions += extension) += ' ';
    table.add({std::string(format.name), "yes", format.writable ? "yes" : "no", extensions,
               std::string(format.description)});
  }
  json.end_array().key("gguf_families").begin_array();
  Table families({"model_type", "in GGUF", "vision tower"});
  for (const GgufFamily& family : gguf_families()) {
    json.begin_object()
        .key("model_type")
        .text(family.model_type)
        .key("architectures")
        .texts(family.architectures);
    (family.projector.empty() ? json.key("projector").null()
                              : json.key("projector").text(family.projector))
        .end_object();

    std::string names;
    for (const std::string& name : family.architectures)
      names.append(names.empty() ? "" : ", ").append(name);
    families.add({family.model_type, names, family.projector});
  }
  if (common.json) {
    print_json(json.end_array().end_object());
  } else {
    table.print();
    print_line("\nThese models convert to a GGUF that llama.cpp runs, and back:\n");
    families.print();
  }
  return kFine;
}

}  // namespace anyweights::cli
