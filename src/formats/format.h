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

/// A file that is offered to the formats, and the way to the files beside it.
struct ModelFile : Source {
  std::string head;                      ///< Its first `kHeadBytes`.
  const Directory* directory = nullptr;  ///< Null for a file in memory.
  std::string member;                    ///< Its name in `directory`.

  static ModelFile alone(Source source);
  static ModelFile in(const Directory& directory, const std::string& member);

  /// `path` is relative to this file's folder. Both throw if it is absolute or has `..` in it.
  bool has_neighbour(const std::string& path) const;
  /// Also throws if the neighbour is missing, or is a link that leads away from the model.
  Source neighbour(const std::string& path) const;
};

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

  /// Is offered every file, so it must be quick, strict, and not throw on a foreign one.
  bool (*probe_file)(const ModelFile&) = nullptr;
  Checkpoint (*read_file)(const ModelFile&, const OpenOptions&) = nullptr;

  bool (*probe_directory)(const Directory&) = nullptr;
  Checkpoint (*read_directory)(const Directory&, const OpenOptions&) = nullptr;

  /// Given any shard of a model, `read_file` opens all of them.
  bool gathers_shards = false;

  /// Whether the writer can store a dtype.
  bool (*holds)(DType) = nullptr;
  Output (*write)(const Checkpoint&, const Destination&, const SaveOptions&) = nullptr;
  /// Whether the writer stores `Checkpoint::state` too.
  bool keeps_state = false;
};

/// Every format, in the order in which they are offered a file.
std::span<const Format> all_formats();

/// Throws `fault`, or records it if damage is tolerated.
void report_fault(Checkpoint& checkpoint, const OpenOptions& options, Error fault);

/// Passes `finding` on, if anyone asked for findings.
void report_finding(const OpenOptions& options, Finding finding);

}  // namespace anyweights
