// What was passed over: files of a folder, members of an archive, and runs of bytes in a state.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "formats/format.h"
#include "io/directory.h"

namespace anyweights {

constexpr const char* kFilesNotRead = "files_not_read";
constexpr const char* kBytesNotRead = "bytes_not_read";

/// The key of config.json by which transformers loads another file than the usual one.
constexpr const char* kWeightsKey = "transformers_weights";

/// The member that config.json gives under `kWeightsKey`, if it does.
std::optional<std::string> weights_named_by_config(const Directory& directory,
                                                   const Limits& limits);

/// Whether a file of this name is not known to be something else.
bool may_hold_weights(const std::string& member);

/// The files and subfolders that may hold weights. Subfolders end in a slash.
std::vector<std::string> possible_weights_in(const Directory& directory);

/// Fills in `Checkpoint::passed_over`, for a model that was found in `directory`.
void account_for(const Directory& directory, Checkpoint& model);

// These add to `Checkpoint::unread`.

/// For a model that `format` has just read from `archive`.
void account_for_members(const Archive& archive, const Format& format, Checkpoint& model);

/// Looks for bulk data in the state. Call it before the state is dropped or handed out.
void account_for_state(Checkpoint& model, const Limits& limits);

void note_passed_over(Checkpoint& model);

/// Takes the place of any earlier such note.
void note_unread(Checkpoint& model);

/// The model's notes about files, shards, ranks or bytes that were not read.
std::vector<Note> notes_on_what_was_not_read(const Checkpoint& model);

/// Those, and every other note that says that its values may be incomplete or not the intended
/// ones. They must reach the user of whatever is made from the model.
std::vector<Note> warnings_of(const Checkpoint& model);

bool is_adapter_file(const std::string& path);

/// Leaves out the members that macOS adds to a zip.
void drop_macos_metadata(Archive::Members& members);

}  // namespace anyweights
