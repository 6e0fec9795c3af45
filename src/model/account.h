// Which files of a folder or an archive are its model, and which were passed over.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "io/directory.h"

namespace anyweights {

constexpr const char* kFilesNotRead = "files_not_read";

/// The key of config.json by which transformers loads another file than the usual one.
constexpr const char* kWeightsKey = "transformers_weights";

/// The member that config.json gives under `kWeightsKey`, if it does.
std::optional<std::string> weights_named_by_config(const Directory& directory,
                                                   const Limits& limits);

/// All that is not known to be something else. Subfolders end in a slash.
std::vector<std::string> possible_weights_in(const Directory& directory);

/// Fills in `Checkpoint::passed_over` and its notes, for a model that was found in `directory`.
void account_for(const Directory& directory, Checkpoint& model);

/// Leaves out the members that macOS adds to a zip.
void drop_macos_metadata(Archive::Members& members);

}  // namespace anyweights
