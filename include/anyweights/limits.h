#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace anyweights {

/// The most that a file may ask for. The defaults lie above what real models need.
struct Limits {
  /// The size of a safetensors header, a JSON file or an archive's directory.
  std::uint64_t header_bytes = 100'000'000;
  /// Dimensions of one tensor.
  std::uint64_t rank = 256;
  /// Levels of objects around a tensor.
  std::uint64_t depth = 256;
  /// Objects in a pickle or JSON file, counting each further use of a shared one.
  std::uint64_t objects = 20'000'000;
  /// What a sparse or broadcast tensor may grow to, when the file stores less.
  std::uint64_t expanded_bytes = std::uint64_t{64} << 30;
  /// Tensors in one model.
  std::uint64_t tensors = 1'000'000;
  /// How many times its own size a compressed stream may unpack to, once that is a large size.
  std::uint64_t compression_ratio = 10'000;

  /// Sets a field by its name. Throws if there is no such field.
  void set(std::string_view name, std::uint64_t value);
  static std::vector<std::string> names();
};

}  // namespace anyweights
