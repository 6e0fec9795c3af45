#include "targets.h"

#include <algorithm>
#include <stdexcept>

namespace anyweights::fuzz {

std::span<const Target> targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> list = {
        {"safetensors", {"safetensors"}},
        {"gguf", {"gguf"}},
        {"pytorch", {"pytorch", "torchscript", "pt2"}},
        {"dcp", {"dcp"}},
        {"pickle", {"pickle", "joblib"}},
        {"numpy", {"npy", "npz"}},
        {"tensorflow", {"tf-checkpoint", "tf-graph", "saved-model"}},
        {"keras", {"keras", "hdf5"}},
        {"onnx", {"onnx"}},
        {"tflite", {"tflite"}},
        {"coreml", {"coreml"}},
        {"tensorrt", {"tensorrt"}},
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
  if (run_codec == nullptr) return run_model(input, formats, folder);
  attempt([&] { run_codec({"input", borrow_bytes(std::as_bytes(std::span(input)))}); });
  return true;
}

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken promise: ") + promise);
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
