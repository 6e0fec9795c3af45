#pragma once

#include <span>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"
#include "core/bytes.h"
#include "io/directory.h"
#include "io/output.h"

namespace anyweights {

/// How much of a file a probe sees.
constexpr std::size_t kHeadBytes = 512;

/// Where a writer's files go: `folder` + `stem` + `extension`, with shard numbers after the stem.
struct Destination {
  std::string folder;
  std::string stem;
  std::string extension;
  /// The model owns its stem in the folder, so files of an earlier model under it are outdated.
  bool owns_stem = false;
};

/// A format may be a file, or a directory (a folder, or the inside of an archive), or both.
/// Readers only describe where the bytes are, and writers only describe their files.
struct Format {
  FormatInfo info;

  bool (*probe_file)(std::string_view head) = nullptr;
  Checkpoint (*read_file)(const Source&, const OpenOptions&) = nullptr;

  bool (*probe_directory)(const Directory&) = nullptr;
  Checkpoint (*read_directory)(const Directory&, const OpenOptions&) = nullptr;

  /// Whether the writer can store a dtype.
  bool (*holds)(DType) = nullptr;
  Output (*write)(const Checkpoint&, const Destination&, const SaveOptions&) = nullptr;
};

/// Every format, in the order in which they are offered a file.
std::span<const Format> all_formats();

/// Throws `fault`, or records it if damage is tolerated.
void report_fault(Checkpoint& checkpoint, const OpenOptions& options, Error fault);

}  // namespace anyweights
