#include "formats/tensorrt/tensorrt.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <cstring>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/tensorrt/plan.h"
#include "views/joined.h"

namespace anyweights::tensorrt {
namespace {

constexpr std::string_view kName = "tensorrt";
constexpr std::uint64_t kLengthBytes = 4;
constexpr std::uint64_t kMagicBytes = 8;

// Ultralytics writes a 32-bit length and that much JSON. Returns where the plan starts.
std::optional<std::uint64_t> plan_start(const ModelFile& file) {
  if (looks_like_plan(file.head)) return 0;
  if (file.head.size() <= kLengthBytes || file.head[kLengthBytes] != '{') return std::nullopt;
  std::uint32_t length = 0;
  std::memcpy(&length, file.head.data(), sizeof length);
  const std::uint64_t start = kLengthBytes + length;
  if (!looks_like_plan(read_string(*file.bytes, start, kMagicBytes))) return std::nullopt;
  return start;
}

void add_prefix(const ModelFile& file, std::uint64_t start, const Limits& limits,
                Metadata& metadata) {
  if (start > limits.header_bytes) {
    throw over_limit(file.name, "its prefix takes " + human_bytes(start), limits,
                     &Limits::header_bytes);
  }
  const std::string text = read_string(*file.bytes, kLengthBytes, start - kLengthBytes);
  check_json_object_limit(file.name, text, limits);
  simdjson::dom::parser parser;
  simdjson::dom::object object;
  if (parser.parse(text).get(object) != simdjson::SUCCESS) {
    metadata.set("ultralytics", as_utf8(text));  // Python may have written a NaN.
    return;
  }
  for (const auto [key, value] : object) {
    metadata.entries.push_back(
        {"ultralytics." + std::string(key),
         value.is_string() ? std::string(std::string_view(value)) : simdjson::minify(value)});
  }
}

// Every engine may hold ELF files, which are its GPU kernels. A shared library for a CPU is a
// plugin or a runtime, which TensorRT loads into the process.
bool is_host_library(std::string_view elf) {
  constexpr std::size_t kTypeAt = 16;
  using namespace std::string_view_literals;
  const std::string_view type_and_machine = elf.substr(std::min(kTypeAt, elf.size()), 4);
  return type_and_machine == "\x03\0\x3e\0"sv || type_and_machine == "\x03\0\xb7\0"sv;
}

void report_native_code(const Bytes& bytes, const OpenOptions& options) {
  constexpr std::string_view kElfMagic = "\177ELF";
  constexpr std::uint64_t kStep = 1 << 20;
  constexpr std::uint64_t kOverlap = 32;
  std::uint64_t libraries = 0;
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kStep) {
    const std::string piece = read_string(bytes, offset, kStep + kOverlap);
    for (std::size_t at = piece.find(kElfMagic); at < kStep; at = piece.find(kElfMagic, at + 1)) {
      if (is_host_library(std::string_view(piece).substr(at))) ++libraries;
    }
  }
  report_finding(options, {Finding::Kind::code, "TensorRT engine",
                           "native code for the GPU, which cannot be checked"});
  if (libraries == 0) return;
  report_finding(options, {Finding::Kind::code, "embedded libraries",
                           counted(libraries, "shared object") + " for x86-64 or Arm hosts"});
}

Checkpoint describe(const Plan& plan) {
  Checkpoint checkpoint;
  checkpoint.format = kName;
  if (plan.version.empty()) {
    checkpoint.notes.add(
        "header_unknown",
        "its header has an unknown layout, so its version and its size cannot be checked.");
  } else {
    checkpoint.layout =
        (plan.is_rtx ? "built by TensorRT-RTX " : "built by TensorRT ") + plan.version;
    checkpoint.metadata.set("tensorrt_version", plan.version);
  }
  for (const auto& [tag, offset, size] : plan.sections) {
    checkpoint.metadata.set("section." + as_utf8(tag),
                            fmt::format("{} at byte {}", counted(size, "byte"), grouped(offset)));
  }
  if (plan.checked) checkpoint.members.push_back(plan.checked);
  return checkpoint;
}

Checkpoint open_engine(const ModelFile& file, const OpenOptions& options) {
  const std::optional<std::uint64_t> start = plan_start(file);
  if (!start) {
    throw misnamed(file, "a TensorRT engine");
  }
  const BytesPtr bytes = subrange(file.bytes, *start, file.bytes->size() - *start);
  if (options.on_finding) report_native_code(*bytes, options);
  const Plan plan = read_plan({file.name, bytes});

  Checkpoint checkpoint = describe(plan);
  checkpoint.sealed = unsupported(
      file.name,
      "is a TensorRT engine, whose weights cannot be extracted: TensorRT fuses layers, rearranges "
      "their weights for one GPU, and publishes no format",
      "convert the ONNX or PyTorch model that the engine was built from. `anyweights diff MODEL "
      "ENGINE --by value` looks for its weights in the engine.");
  if (plan.size > bytes->size()) {
    report_fault(
        checkpoint, options,
        cut_short(file.name, fmt::format("its header gives the engine {}, but there are {}",
                                         counted(plan.size, "byte"), grouped(bytes->size()))));
  } else if (plan.size < bytes->size()) {
    checkpoint.notes.add("trailing_bytes",
                         human_bytes(bytes->size() - plan.size) + " follow the engine.");
  }
  if (*start > 0) {
    checkpoint.layout += checkpoint.layout.empty() ? "Ultralytics prefix" : ", Ultralytics prefix";
    add_prefix(file, *start, options.limits, checkpoint.metadata);
  }
  // The checksum goes along, so that a damaged engine is not copied.
  const BytesPtr plain =
      plan.checked ? joined({subrange(bytes, 0, plan.size - plan.checked->size()), plan.checked})
                   : subrange(bytes, 0, std::min(plan.size, bytes->size()));
  checkpoint.attachments.push_back({"the plain engine", {".engine", ".plan", ".trt"}, plain});
  return checkpoint;
}

}  // namespace

Format format() {
  return {
      .info = {kName,
               "TensorRT engine: its version and sections, not its weights",
               {".engine", ".plan", ".trt"}},
      .probe_file = [](const ModelFile& file) { return plan_start(file).has_value(); },
      .read_file = open_engine,
  };
}

}  // namespace anyweights::tensorrt
