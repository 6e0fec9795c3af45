// Writers only describe their files. This is what fills and publishes them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/files.h"

namespace anyweights {

class RunningCrc;

struct OutputFile {
  struct Part {
    enum class Mode : std::uint8_t {
      plain,
      late,    ///< Read after all that is not, because it holds their checksums.
      cloned,  ///< Left to the file system, which may share its blocks with the source.
    };

    std::uint64_t offset = 0;
    BytesPtr data;
    std::optional<std::string> tensor{};  ///< Its name, if the part is one.
    std::shared_ptr<RunningCrc> crc{};    ///< Is shown the bytes on their way to the file.
    Mode mode = Mode::plain;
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
  /// For people: what the writer left out or changed.
  Notes notes{};
};

/// A late part of `size` bytes. `make` is called once, when they are first read.
OutputFile::Part late_part(std::uint64_t offset, std::uint64_t size,
                           std::function<std::string()> make);

/// Bytes that several parts share are read once, and every checksum is compared before any file
/// gets its name.
std::vector<SavedFile> write_output(const Output& output, const SaveOptions& options);

}  // namespace anyweights
