#include "targets.h"

#include <algorithm>
#include <stdexcept>

namespace anyweights::fuzz {

constexpr std::string_view kMark = "\n==> ";

std::span<const Target> targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> list = {
        {"safetensors", {"safetensors"}},
        {"gguf", {"gguf"}},
        {"pytorch", {"pytorch", "torchscript", "pt2"}},
        {"dcp", {"dcp"}},
        {"pickle", {"pickle", "joblib"}},
        {"skops", {"skops"}},
        {"numpy", {"npy", "npz"}},
        {"tensorflow", {"tf-checkpoint", "tf-graph", "saved-model"}},
        {"keras", {"keras", "hdf5"}},
        {"onnx", {"onnx"}},
        {"tflite", {"tflite"}},
        {"coreml", {"coreml"}},
        {"tensorrt", {"tensorrt"}},
        {"ranks", {"deepspeed", "fsdp"}},
        {"jax", {"flax", "orbax"}},
        {"runners", {"llamafile", "ollama"}},
        {.name = "folder", .run_job = run_folder},
        {.name = "families", .run_job = run_families},
        {.name = "way-back", .run_job = run_way_back},
        {.name = "schemes", .run_job = run_schemes},
        {.name = "adapters", .run_job = run_adapters},
        {.name = "recipes", .run_job = run_recipes},
        {.name = "into", .run_job = run_into},
        {.name = "edit", .run_job = run_edit},
    };
    for (const Target& codec : codec_targets()) list.push_back(codec);
    return list;
  }();
  return all;
}

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, &Target::name);
  return found != targets().end() ? &*found : nullptr;
}

bool Target::run(std::string_view input, const std::string& folder) const {
  if (run_job != nullptr) return run_job(input, folder);
  if (run_codec == nullptr) return run_model(input, formats, folder);
  attempt([&] { run_codec({"input", borrow_bytes(std::as_bytes(std::span(input)))}); });
  return true;
}

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken promise: ") + promise);
}

void require_fit_for_a_terminal(const Error& error) {
  const auto is_fit = [](std::string_view text) { return text.find('\x1b') == text.npos; };
  require(is_fit(error.what()) && is_fit(error.hint()), "a message holds no escape code");
}

bool is_pack(std::string_view input) { return input.starts_with(kMark.substr(1)); }

std::vector<std::pair<std::string_view, std::string_view>> files_in_pack(std::string_view pack) {
  constexpr std::size_t kLongestName = 200;
  std::vector<std::pair<std::string_view, std::string_view>> files;
  for (pack.remove_prefix(kMark.size() - 1); !pack.empty();) {
    const std::string_view file = pack.substr(0, pack.find(kMark));
    pack.remove_prefix(std::min(pack.size(), file.size() + kMark.size()));
    const std::string_view name = file.substr(0, std::min(kLongestName, file.find('\n')));
    files.emplace_back(name, file.substr(std::min(file.size(), name.size() + 1)));
  }
  return files;
}

void read_twice(const Bytes& bytes) {
  constexpr std::uint64_t kMost = 64 << 10;
  const std::string head = read_string(bytes, 0, kMost);
  if (bytes.size() > kMost) read_string(bytes, bytes.size() - kMost, kMost);
  const std::size_t third = head.size() / 3;
  require(read_string(bytes, third, third) == head.substr(third, third),
          "a part of some bytes is what the whole holds there");
  if (bytes.size() <= kMost) bytes.verify();
}

}  // namespace anyweights::fuzz
