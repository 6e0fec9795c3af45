// Writers only describe their files. This is what fills and publishes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/files.h"

namespace anyweights {

struct OutputFile {
  struct Part {
    std::uint64_t offset = 0;
    BytesPtr data;
    std::optional<std::string> tensor{};  ///< Its name, if the part is one.
  };

  std::string path;
  /// They tile the file, and stand in the order in which they are best read.
  std::vector<Part> parts;

  std::uint64_t size() const;
};

struct Output {
  /// In the order of publishing: the last is the one that readers open.
  std::vector<OutputFile> files;
  /// Files of an earlier output that would hide the new one, or be mixed up with it.
  std::vector<std::string> outdated;
};

/// Bytes that several parts share are read once, and every checksum is compared before any file
/// gets its name.
std::vector<SavedFile> write_output(const Output& output, const SaveOptions& options);

}  // namespace anyweights
