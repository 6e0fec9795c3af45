#include <algorithm>
#include <sstream>

#include "codecs/zip.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/gguf/gguf.h"
#include "formats/runners/runners.h"

namespace anyweights::runners {
namespace {

// How Cosmopolitan's portable executables start, which is a shell script too.
bool is_portable_executable(const ModelFile& file) {
  return file.head.starts_with("MZqFpD='") || file.head.starts_with("jartsr='");
}

// `.args` has the program's arguments, one on each line.
std::string model_named_in_arguments(const Archive& archive) {
  constexpr std::uint64_t kLongest = 64 << 10;
  if (!archive.contains(".args")) return {};
  std::istringstream lines(read_string(*archive.open(".args").bytes, 0, kLongest));
  for (std::string line, last; std::getline(lines, line); last = without_end(line, "\r")) {
    if (last == "-m" || last == "--model") return base_name(without_end(line, "\r"));
  }
  return {};
}

Checkpoint read_llamafile(const ModelFile& file, const OpenOptions& options) {
  if (!is_portable_executable(file)) throw misnamed(file, "a llamafile");
  report_finding(options, {Finding::Kind::code, "llamafile",
                           "a program around the weights, which cannot be checked"});
  const Archive archive(file.name, read_zip(file, options.limits));
  std::vector<std::string> models = archive.list();
  std::erase_if(models, [](const std::string& name) { return extension_of(name) != ".gguf"; });
  if (models.empty()) throw unsupported(file.name, "is a program with no GGUF in it");
  auto chosen = std::ranges::find(models, model_named_in_arguments(archive), base_name);
  if (chosen == models.end()) {
    chosen = std::ranges::max_element(
        models, {}, [&](const std::string& name) { return archive.open(name).bytes->size(); });
  }

  const ModelFile inner = ModelFile::in(archive, *chosen);
  Checkpoint model = gguf::format().read_file(inner, options);
  model.members.push_back(inner.bytes);
  for (const std::string& name : models) {
    const Source other = archive.open(name);
    if (other.name == inner.name || std::ranges::count(model.files, other.name) > 0) continue;
    model.passed_over.push_back(name);
    model.unread.push_back({name, other.bytes, UnreadBytes::Kind::beside});
  }
  model.files.clear();
  model.origin.is_wrapped = true;
  model.layout += ", in a llamafile";
  return model;
}

}  // namespace

Format llamafile_format() {
  return {.info = {"llamafile", "a program with a GGUF in it", {".llamafile"}},
          .probe_file = is_portable_executable,
          .read_file = read_llamafile};
}

}  // namespace anyweights::runners
