// Where the files of a team's output wait for each other.
//
// Each is written, flushed and only then named, in a hidden folder beside the output, and its name
// there starts with a key for the input and the options. So a file of the right name is whole and
// right, with no journal that could disagree. A shard is also linked into the output at once,
// unless that would mix it with an older model; being the same inode is what marks it as unfinished
// work.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "io/output.h"

namespace anyweights {

/// Whether the file is one of several numbered shards.
bool is_shard(const OutputFile& file);

class TeamStaging {
 public:
  /// `output` has a shard, and must outlive this.
  TeamStaging(const Output& output, std::string key);

  /// Where a file of the output waits, and the losses in it, which are written after it.
  std::string path_of(std::size_t file) const;
  std::string losses_of(std::size_t file) const { return path_of(file) + ".overflows"; }

  /// The files of a finished model that the output would replace or outdate.
  std::vector<std::string> in_the_way() const;

  /// Makes the hidden folder, and clears what unfinished runs have left but this one cannot use.
  /// Returns, for each file, whether it is kept.
  std::vector<bool> sweep() const;

  /// Links a shard into the output, if the file system can and if readers do not start from it.
  void show(std::size_t file) const;

  /// Throws unless every file is waiting.
  void require_all() const;

  /// Gives every file its name, the last one last, and removes the hidden folder. Returns the
  /// outdated files that it removed.
  std::vector<std::string> publish(bool replace) const;

 private:
  std::vector<std::string> waiting() const;
  std::vector<std::string> taken_names() const;

  const Output& output_;
  std::string key_;
  std::string folder_;
};

}  // namespace anyweights
