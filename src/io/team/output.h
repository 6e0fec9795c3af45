// One output, written by several processes. Each has laid all of it out, and fills whole files.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/team/sync.h"

namespace anyweights {

/// What the layout of an output does not say about its values.
struct Provenance {
  /// The options that decide them, which must be the same on every process.
  std::string options{};
  /// Changes whenever the input does. Without it, nothing is kept from an earlier run.
  std::optional<std::string> input{};
  /// What has come up since it was last called, which is after each file.
  std::function<std::string()> take_remarks{};
};

struct Teamwork {
  std::vector<SavedFile> files;
  /// On each file, whichever process or run wrote it.
  std::vector<std::string> remarks;
  /// For people.
  Notes notes;
};

/// Gives the files that `write_output` would.
Teamwork write_together(const Output& output, const SaveOptions& options, TeamSync& sync,
                        const Provenance& provenance = {});

/// `write_output`, or `write_together` if the options name a team.
std::vector<SavedFile> write_alone_or_together(const Output& output, const SaveOptions& options);

}  // namespace anyweights
