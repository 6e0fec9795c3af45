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
  common.json ? print_json(json.end_array().end_object()) : table.print();
  return kFine;
}

}  // namespace anyweights::cli
