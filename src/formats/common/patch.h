// A copy of a model with other weights is the old files with ranges replaced: first the weights,
// and then the lengths and checksums that cover them. Nothing else is parsed, so nothing else is
// lost.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "formats/common/revision.h"
#include "formats/format.h"

namespace anyweights {

/// What the `PatchHooks` of a format work on.
struct Patch {
  struct Copy {
    std::string from;
    std::string to;
  };

  const Format& format;
  Checkpoint model;
  std::string output;
  const ConvertOptions& options;
  FileSystem files;
  Revision revision{files};

  /// Where the new values come from. It is empty if the model only changes its storage.
  Checkpoint weights{};
  bool keeps_some_weights = true;

  /// The last is the one that readers open.
  std::vector<Copy> copies{};
  /// New files that the copies name, and new files that name the copies.
  std::vector<OutputFile> data_files{};
  std::vector<OutputFile> pointer_files{};
  Notes notes{};

  const Limits& limits() const { return options.open.limits; }
  bool asks_for_folder() const;
};

/// Whether `path` is one of the model's files.
bool has_file(const Checkpoint& model, const std::string& path);

/// Throws if the output's extension asks for another format than the model's.
void require_same_format(const Patch& patch);

/// Lists a copy of each file at or under `folder`, but for those of `skipped`.
void copy_tree(Patch& patch, const std::string& folder, std::span<const std::string> skipped = {});

/// Lists a copy of the model's folder or of its files, as the output's name asks.
void copy_model(Patch& patch);
void copy_model_without(Patch& patch, std::span<const std::string> skipped);

/// For a model whose files are protobuf messages, in which a weight may change its size.
void fit_protobuf_lengths(Patch& patch);
void fit_protobuf_lengths_of(Patch& patch, const Patch::Copy& copy);

}  // namespace anyweights
