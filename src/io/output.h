// Writers only describe their files. This is what fills and publishes them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/error_messages.h"
#include "anyweights/files.h"

namespace anyweights {

class RunningCrc;

/// A file system shares only whole blocks, and only if they lie alike in both files.
constexpr std::uint64_t kDiskBlockBytes = 4096;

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

    /// Runs `work`, and adds the name of the tensor to any `Error` that it throws.
    template <class Work>
    void reading(const Work& work) const {
      tensor ? reading_tensor(*tensor, work) : work();
    }
  };

  std::string path;
  /// They tile the file, and stand in the order in which they are best read.
  std::vector<Part> parts;

  std::uint64_t size() const;
};

struct Output {
  /// In the order of publishing: the last is the one that readers open.
  std::vector<OutputFile> files;
  /// Lists the files of an earlier output that would hide the new one or be mixed up with it, and
  /// may list those that the new one replaces. It is asked again at the moment of publishing.
  std::function<std::vector<std::string>()> find_old{};
  /// The path that the user gave, which decides what links are followed. See `OutputPath`.
  std::string named{};
  /// What the writer left out or changed.
  Notes notes{};
  /// Readers open the first of the numbered files, so `files` stands in reverse.
  bool is_reversed = false;
  bool suits_a_terminal = false;

  /// What has to go besides the files that are replaced.
  std::vector<std::string> outdated() const;
};

struct Written {
  std::vector<SavedFile> files;
  std::vector<std::string> removed{};  ///< What was `outdated`.
};

/// A late part of `size` bytes. `make` is called once, when they are first read.
OutputFile::Part late_part(std::uint64_t offset, std::uint64_t size,
                           std::function<std::string()> make);

/// Bytes that several parts share are read once, and every checksum is compared before any file
/// gets its name. Of several processes that write one output at once, one leaves all of its files.
Written write_output(const Output& output, const SaveOptions& options);

}  // namespace anyweights
