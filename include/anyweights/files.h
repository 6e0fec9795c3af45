#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/checkpoint.h"
#include "anyweights/limits.h"
#include "anyweights/remote.h"

namespace anyweights {

std::string_view version();

/// Something that the file's own framework would do, besides reading data, if it loaded the file.
struct Finding {
  enum class Kind : std::uint8_t {
    code,            ///< It would import or run this, or reach for this outside the model.
    framework_code,  ///< The same, for a well-known class of a framework.
    unread,          ///< This part could not be read, so it might do anything.
  };

  Kind kind = Kind::code;
  std::string name;  ///< "posix.system"
  std::string what;  ///< "called by its pickle"

  auto operator<=>(const Finding&) const = default;
};

struct OpenOptions {
  Limits limits{};
  /// Where a damaged file can be read in part, list the damage in `Checkpoint::faults` and go on.
  bool tolerate_damage = false;
  /// If set, readers also look for findings, and pass each on as soon as they meet it.
  std::function<void(Finding)> on_finding{};
  std::shared_ptr<RemoteSession> session{};
  /// Of a folder, open the files with this word in their names, as "fp16" in
  /// model.fp16.safetensors.
  std::string variant{};
};

/// Opens a file, an index of shards or a folder. The content decides the format, never the name.
/// Only headers are read; the files stay open until the last tensor is gone. Wherever a path is
/// read, it may be `https://...`, `hf://org/repo[@revision][/file]` or `s3://bucket/key`.
Checkpoint open(const std::string& path, const OpenOptions& options = {});

/// The same for a file that is already in memory. `name` stands for it in messages.
Checkpoint open(BytesPtr bytes, const std::string& name, const OpenOptions& options = {});

/// Opens two models that are to be compared. `OpenOptions::variant` needs to exist in only one.
std::pair<Checkpoint, Checkpoint> open_both(const std::string& a, const std::string& b,
                                            const OpenOptions& options = {});

enum class Tied : std::uint8_t {
  copy,  ///< Store the values under every name, which is what other readers expect.
  once,  ///< Store them under the first name, and record the others in the metadata.
};

/// Several processes that write one output on shared storage. Each makes the same call.
struct Team {
  unsigned rank = 0;
  unsigned size = 1;
  /// Waits until every process has called it, and gives what each passed, in the order of ranks.
  std::function<std::vector<std::string>(const std::string& message)> exchange{};
  /// Stands for the values: it must change whenever they do. Shards that an unfinished run with the
  /// same key and options left whole are kept. `convert` makes one from its input's files.
  std::string resume_key{};
};

struct SaveOptions {
  /// A name from `formats()`. If empty, the path's extension decides.
  std::string format{};
  /// Split into files with at most this many bytes of tensors. 0 means one file.
  std::uint64_t max_shard_size = 0;
  Tied tied = Tied::copy;
  /// Replace the output if it exists.
  bool force = false;
  /// Flush to the disk before publishing. Always done when a file is replaced.
  bool sync = false;
  /// Make every check that needs no values, and write nothing.
  bool dry_run = false;
  Execution execution{};
  /// Store a checksum for each tensor in safetensors. PyTorch, .npz and TensorFlow always have one.
  bool checksum = false;
  /// Share the shards out among a team.
  std::optional<Team> team{};
  /// Is told, once the output is whole, of all that was left out or changed.
  std::function<void(const Note&)> on_note{};
};

struct SavedFile {
  std::string path;
  std::uint64_t bytes = 0;
};

/// Streams the tensors and metadata to `path`, which is a folder if it ends in a slash or is one.
/// The output appears whole or not at all, and may replace the very file that is being read.
/// It is `write` with `ConvertOptions::weights_alone`.
std::vector<SavedFile> save(const Checkpoint& checkpoint, const std::string& path,
                            const SaveOptions& options = {});

/// Any bytes as one file, which appears whole or not at all. Of `options`, `force`, `sync`,
/// `dry_run` and `execution` apply.
void save_bytes(BytesPtr bytes, const std::string& path, const SaveOptions& options = {});

/// Saves tensors that come one at a time, so that a model need never be in memory. A header comes
/// before its data, so they wait in an unnamed file beside `path`, and the disk needs room for
/// both. Nothing appears unless `finish` is called. Not thread-safe.
class Writer {
 public:
  explicit Writer(std::string path, SaveOptions options = {});
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  ~Writer();

  /// Reads the tensor now. If this throws, the writer is as it was.
  void add(const Tensor& tensor);

  /// Gives the bytes that `save` would. The writer cannot be used again.
  std::vector<SavedFile> finish(const Metadata& metadata = {});

 private:
  struct State;
  State& state();

  std::unique_ptr<State> state_;
};

struct FormatInfo {
  std::string_view name;
  std::string_view description;
  std::vector<std::string_view> extensions;
  bool writable = false;
};

std::vector<FormatInfo> formats();

}  // namespace anyweights
