#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "anyweights/edit.h"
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

/// For a model of several files. Any hook may be null.
struct ShardHooks {
  using Names = std::vector<std::string>;

  /// Given any numbered shard, `read_file` opens all of them.
  bool read_file_gathers = false;
  /// The model that lies among the `members` of a folder or an archive, if one does.
  std::optional<Checkpoint> (*read_among)(const Directory&, std::span<const std::string> members,
                                          const OpenOptions&) = nullptr;
  /// `members`, less those that are of use only through another.
  Names (*without_parts)(const Directory&, Names members) = nullptr;
  /// The member that stands for `prefix`, which names no file, if the format names models so.
  std::optional<std::string> (*member_for_prefix)(const Directory&,
                                                  const std::string& prefix) = nullptr;
  /// What can be read only once the shards are together.
  void (*after_joining)(Checkpoint&, const Limits&) = nullptr;
  /// Whether reading the model has reported the findings of all that is inside this file of it.
  bool (*is_scanned_whole)(const std::string& file) = nullptr;
  /// The subfolder that has the config and the tokenizer, if the model's own folder has no config.
  std::string_view config_folder{};
};

struct WriteHooks {
  /// Null if the format cannot be written.
  Output (*lay_out)(const Checkpoint&, const Destination&, const SaveOptions&) = nullptr;
  bool (*holds)(DType) = nullptr;
  /// What the file is called in a folder, if not "model" and the first extension.
  std::string_view name_in_folder{};
  /// One of the format's extensions that stands for more than the writer makes.
  std::string_view read_only_extension{};
  /// Metadata that describes one file, and so is never copied to another.
  std::span<const std::string_view> own_keys{};
  /// Whether `Checkpoint::state` is stored too.
  bool keeps_state = false;
  /// Whether `SaveOptions::tied` gives a choice.
  bool can_tie_once = false;
};

struct Patch;

/// For a copy of a model with other weights. See common/patch.h.
struct PatchHooks {
  /// Lists the files to copy. Null if the format cannot be patched.
  void (*list_copies)(Patch&) = nullptr;
  /// Once the new values are in place: mends the lengths and checksums that cover them.
  void (*finish)(Patch&) = nullptr;
  /// The model's zip archive with every member stored. Without this, an archive is refused.
  BytesPtr (*uncompress)(const Source& archive, const Limits&) = nullptr;
  /// Whether `finish` can move weights in and out of a file of external data.
  bool moves_data = false;
};

/// For new metadata in one file, whose other bytes stay as they are.
struct EditHooks {
  struct Header {
    std::string bytes;
    std::uint64_t replaces = 0;  ///< The old file is kept from here on.
  };

  /// The file by itself, with all of its keys. Null if the format cannot be edited.
  Checkpoint (*read)(const Source&, const OpenOptions&) = nullptr;
  /// Throws if the key may not be set or removed. May be null.
  void (*check_key)(const std::string& key) = nullptr;
  /// `old` is the entry that the setting replaces, or null.
  Metadata::Entry (*entry_for)(const Setting&, const Metadata::Entry* old) = nullptr;
  Header (*header)(const Source&, const Checkpoint& stored, const Metadata& changed) = nullptr;
};

/// All that is particular to a format: no code above src/formats knows one by its name.
///
/// A format may be a file, or a directory (a folder, or the inside of an archive), or both.
/// Readers only describe where the bytes are, and writers only describe their files.
struct Format {
  FormatInfo info;

  /// Is offered every file, so it must be quick, strict, and not throw on a foreign one.
  bool (*probe_file)(const ModelFile&) = nullptr;
  Checkpoint (*read_file)(const ModelFile&, const OpenOptions&) = nullptr;

  bool (*probe_directory)(const Directory&) = nullptr;
  Checkpoint (*read_directory)(const Directory&, const OpenOptions&) = nullptr;

  /// Given what is left of a zip that is cut short: whether that is enough to read, once this has
  /// added what the end would have held.
  bool (*complete_cut_zip)(Archive::Members&) = nullptr;

  /// Globs, with spaces between, for the members of its archive that hold no weights and are not
  /// read.
  std::string_view graph_members{};

  /// If the file says that a tensor is stored in another shape than its own: that shape.
  std::map<std::string, Shape> (*true_shapes)(const Checkpoint&) = nullptr;

  ShardHooks shards{};
  WriteHooks write{};
  PatchHooks patch{};
  EditHooks edit{};
};

/// Every format, in the order in which they are offered a file.
std::span<const Format> all_formats();

/// Null if there is none of that name.
const Format* find_format(std::string_view name);

/// Whether `member` is among `Format::graph_members`.
bool is_graph_member(const Format& format, const std::string& member);

/// Whether `name` ends as the files of some format do.
bool has_model_extension(const std::string& name);

/// For an output whose name does not say.
const Format& default_format();

/// If `format`, or else the name of `output`, asks for a format that holds a graph: why weights
/// alone cannot become that, and the way that leads there. `input` is for the commands in the hint.
std::optional<Error> needs_a_graph(const std::string& output, const std::string& format,
                                   const std::string& input);

/// Throws `fault`, or records it if damage is tolerated.
void report_fault(Checkpoint& checkpoint, const OpenOptions& options, Error fault);

/// Passes `finding` on, if anyone asked for findings.
void report_finding(const OpenOptions& options, Finding finding);

}  // namespace anyweights
