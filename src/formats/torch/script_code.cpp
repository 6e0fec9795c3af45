#include "formats/torch/script_code.h"

#include <re2/re2.h>

#include <array>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/format.h"

namespace anyweights::torch {
namespace {

// The verdict does not rest on these: any TorchScript is code. They only show where to look first.
struct Highlight {
  const char* pattern;  ///< Its group is the name.
  std::string_view what;
};

constexpr auto kHighlights = std::to_array<Highlight>({
    {R"(\bdef (__setstate__)\()", "TorchScript that runs as the file is loaded"},
    {R"(\b((?:torch|ops\.aten)\.(?:save|from_file))\()", "TorchScript that writes or reads a file"},
    {R"((\^\w+)\()", "a call from TorchScript to Python"},
    {R"(\b(ops\.\w+\.\w+)\()", "an operator from outside torch's core"},
});

bool is_core_operator(std::string_view name) {
  return name.starts_with("ops.prim.") || name.starts_with("ops.quantized.") ||
         (name.starts_with("ops.aten.") && !name.ends_with(".save") &&
          !name.ends_with(".from_file"));
}

void report_highlights(const std::string& code, const OpenOptions& options) {
  static const std::array<RE2, kHighlights.size()> patterns = {
      kHighlights[0].pattern, kHighlights[1].pattern, kHighlights[2].pattern,
      kHighlights[3].pattern};
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    re2::StringPiece rest(code);
    for (std::string name; RE2::FindAndConsume(&rest, patterns[i], &name);) {
      if (is_core_operator(name)) continue;
      report_finding(options, {Finding::Kind::code, name, std::string(kHighlights[i].what)});
    }
  }
}

}  // namespace

void report_script_code(const Directory& directory, const OpenOptions& options) {
  std::uint64_t files = 0;
  for (const std::string& member : directory.list()) {
    if (extension_of(member) != ".py") continue;
    ++files;
    report_highlights(read_text(directory.open(member), options.limits), options);
  }
  report_finding(options, {Finding::Kind::code, "TorchScript",
                           counted(files, "file") + " of code for torch's interpreter"});
}

}  // namespace anyweights::torch
