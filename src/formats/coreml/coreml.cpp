#include "formats/coreml/coreml.h"

#include <algorithm>

#include "codecs/json.h"
#include "core/errors.h"
#include "formats/common/patch.h"
#include "formats/coreml/reading.h"
#include "formats/coreml/schema.h"

namespace anyweights::coreml {
namespace {

using protobuf::Wire;

constexpr std::string_view kFormatName = "coreml";
constexpr const char* kManifest = "Manifest.json";
constexpr std::string_view kRootKey = "rootModelIdentifier";
constexpr const char* kCompiledMarker = "coremldata.bin";
constexpr const char* kProgramText = "model.mil";

// ONNX also starts with a version and a delimited field, so the field after those decides.
bool is_specification(const ModelFile& file) {
  std::string_view rest = file.head;
  const auto is_tag = [&](std::uint32_t number, Wire wire) {
    return protobuf::take_varint(rest) == (number << 3 | static_cast<std::uint32_t>(wire));
  };
  if (!is_tag(field::model::kVersion, Wire::varint) || !protobuf::take_varint(rest)) return false;
  std::uint64_t next = file.head.size() - rest.size();
  if (is_tag(field::model::kDescription, Wire::delimited)) {
    const std::uint64_t size = protobuf::take_varint(rest).value_or(file.bytes->size());
    next = file.head.size() - rest.size() + std::min(size, file.bytes->size());
  }
  const std::string after = read_string(*file.bytes, next, 16);
  for (const protobuf::Glimpse& glimpse : protobuf::glimpse(after)) {
    if (glimpse.number == field::model::kIsUpdatable) continue;
    return glimpse.number >= field::model::kFirstType && glimpse.wire == Wire::delimited;
  }
  return false;
}

bool is_program_text(const ModelFile& file) { return file.head.starts_with("program(1."); }

Checkpoint finish(Reading& reading, std::string layout) {
  Checkpoint& result = reading.result;
  result.format = kFormatName;
  result.layout = std::move(layout);
  result.graph = std::move(reading.graph);
  if (!result.tensors.empty() && result.sealed) {
    result.notes.add("weights_unreadable", result.sealed->what());
    result.sealed.reset();
  }
  if (reading.has_widened) {
    result.notes.add("narrow_integers_widened",
                     "its integers of under 8 bits are read as one byte each.");
  }
  return std::move(result);
}

Checkpoint open_file(const ModelFile& file, const OpenOptions& options) {
  Reading reading{file.name, options};
  is_program_text(file) ? read_program_text(file, {}, reading) : read_model(file, reading);
  return finish(reading, is_program_text(file) ? "compiled" : "");
}

// The folder that `marker` lies in. An archive of a bundle usually has the bundle's own around it.
std::optional<std::string> bundle_folder(const Directory& directory, const std::string& marker) {
  if (directory.contains(marker)) return "";
  std::optional<std::string> found;
  for (const std::string& member : directory.list()) {
    if (base_name(member) != marker || std::ranges::count(member, '/') != 1) continue;
    if (found) return std::nullopt;
    found = parent_of(member);
  }
  return found;
}

std::optional<std::string> find_manifest(const Directory& directory) {
  constexpr std::uint64_t kReach = 1 << 20;
  const auto folder = bundle_folder(directory, kManifest);
  if (!folder) return std::nullopt;
  std::string text = read_string(*directory.open(*folder + kManifest).bytes, 0, kReach);
  std::erase(text, '\0');  // In case an editor has saved it as UTF-16.
  return text.find(kRootKey) != std::string::npos ? std::optional(*folder + kManifest)
                                                  : std::nullopt;
}

void read_package(const Directory& directory, const std::string& member_name, Reading& reading) {
  const ModelFile manifest = ModelFile::in(directory, member_name);
  Arena arena(manifest.name, reading.options.limits);
  const Value* root = read_json(manifest, arena);
  const Value* entry = member(member(root, "itemInfoEntries"), text_of(member(root, kRootKey)));
  const std::string path(text_of(member(entry, "path")));
  if (path.empty()) throw damaged(manifest.name, "it does not say where the model lies");

  ModelFile model = ModelFile::alone(manifest.neighbour("Data/" + path));
  model.directory = &directory;
  model.member = parent_of(member_name) + "Data/" + path;
  reading.result.files.push_back(model.name);
  read_model(model, reading);
}

// The stages of a compiled pipeline lie in model0/, model1/ and so on.
void read_compiled(const Directory& directory, const std::string& top, const std::string& scope,
                   Reading& reading) {
  constexpr std::ptrdiff_t kDeepest = 8;
  const std::string folder = top + scope;
  if (directory.contains(folder + kProgramText)) {
    const ModelFile text = ModelFile::in(directory, folder + kProgramText);
    reading.result.files.push_back(text.name);
    return read_program_text(text, scope, reading);
  }
  const auto stage = [&](std::size_t number) { return "model" + std::to_string(number) + "/"; };
  std::size_t stages = 0;
  for (; std::ranges::count(scope, '/') < kDeepest &&
         directory.contains(folder + stage(stages) + kCompiledMarker);
       ++stages) {
    read_compiled(directory, top, scope + stage(stages), reading);
  }
  if (stages > 0) return;
  const Error reason = unsupported(
      join_path(directory.name(), folder),
      "is a compiled model but not an ML Program, and Apple does not document its layout",
      "open the .mlmodel or .mlpackage that it was compiled from.");
  reading.result.sealed = reason;
  report_finding(reading.options, {Finding::Kind::unread, {}, reason.what()});
}

// A compiled model has the same marker in a folder of its own, analytics/, which is no model.
bool is_bundle(const Directory& directory) {
  if (("/" + join_path(directory.name(), "")).ends_with("/analytics/")) return false;
  return find_manifest(directory) || bundle_folder(directory, kCompiledMarker);
}

Checkpoint open_bundle(const Directory& directory, const OpenOptions& options) {
  Reading reading{directory.name(), options};
  if (const auto manifest = find_manifest(directory)) {
    read_package(directory, *manifest, reading);
    return finish(reading, "package");
  }
  read_compiled(directory, bundle_folder(directory, kCompiledMarker).value_or(""), {}, reading);
  return finish(reading, "compiled");
}

}  // namespace

Format format() {
  return {
      .info = {kFormatName,
               "Core ML: a model, a package or a compiled ML Program",
               {".mlmodel", ".mlpackage", ".mlmodelc"}},
      .probe_file =
          [](const ModelFile& file) { return is_specification(file) || is_program_text(file); },
      .read_file = open_file,
      .probe_directory = is_bundle,
      .read_directory = open_bundle,
      .patch = {.list_copies = copy_model, .finish = fit_protobuf_lengths},
  };
}

}  // namespace anyweights::coreml
