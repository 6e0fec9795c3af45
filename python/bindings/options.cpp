// The library's options, as keyword arguments.

#include "anyweights/options.h"

#include <algorithm>

#include "anyweights/text.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

// "force=True", "tied='once'", "limits={'rank': N}", or "root=" where the value is the user's.
std::string as_keyword(std::string_view name, std::string_view value) {
  const std::vector<OptionInfo> all = all_options();
  const auto found = std::ranges::find(all, name, &OptionInfo::name);
  if (found == all.end()) return std::string(name) + "=";  // One of `edit`.
  if (found->value.empty()) return found->keyword + "=True";
  if (value.empty()) return found->keyword + "=";
  const auto quoted = [](std::string_view text) { return '"' + std::string(text) + '"'; };
  const std::size_t equals = value.find('=');
  if (equals == std::string_view::npos) return found->keyword + "=" + quoted(value);
  const std::string_view right = value.substr(equals + 1);
  return found->keyword + "={" + quoted(value.substr(0, equals)) + ": " +
         (right == "N" ? "N" : quoted(right)) + "}";
}

void join_team(ConvertOptions& options, unsigned rank, unsigned size,
               const nb::callable& exchange) {
  // Options are copied and destroyed where the GIL is not held.
  const std::shared_ptr<nb::callable> held(new nb::callable(exchange), [](nb::callable* function) {
    const nb::gil_scoped_acquire acquired;
    delete function;
  });
  options.save.team = {
      rank, size, [held](const std::string& message) {
        const nb::gil_scoped_acquire acquired;
        std::vector<std::string> messages;
        for (const nb::handle item : (*held)(nb::bytes(message.data(), message.size()))) {
          messages.push_back(from_python(nb::cast<nb::bytes>(item)));
        }
        return messages;
      }};
}

nb::list describe_options() {
  nb::list described;
  for (const OptionInfo& info : all_options()) {
    described.append(fields(
        "name"_a = info.name, "letter"_a = std::string(info.letter != 0 ? 1 : 0, info.letter),
        "keyword"_a = info.keyword, "value"_a = info.value, "help"_a = info.help,
        "repeats"_a = info.repeats, "works_in_a_team"_a = info.works_in_a_team));
  }
  return described;
}

}  // namespace

std::string to_python(const Note& note) { return as_utf8(note.text(as_keyword)); }

std::vector<std::string> to_python(const Notes& notes) {
  std::vector<std::string> texts;
  for (const Note& note : notes.all()) texts.push_back(to_python(note));
  return texts;
}

std::vector<std::string> codes_of(const Notes& notes) {
  std::vector<std::string> codes;
  for (const Note& note : notes.all()) codes.push_back(note.code());
  return codes;
}

ConvertOptions for_one_call(ConvertOptions options) {
  options.open = opening(options.open.limits, options.open.variant);
  options.save.execution = interruptible(options.save.execution.threads);
  return options;
}

void bind_options(nb::module_& module) {
  nb::class_<ConvertOptions>(module, "ConvertOptions")
      .def("__init__",
           [](ConvertOptions* self, const Limits& limits, const Selection& selection) {
             new (self) ConvertOptions{{limits}, selection};
           })
      .def("set", [](ConvertOptions& options, std::string_view name,
                     const nb::bytes& value) { set_option(options, name, from_python(value)); })
      .def("join_team", join_team);
  module.def("describe_options", describe_options);
}

}  // namespace anyweights::bindings
