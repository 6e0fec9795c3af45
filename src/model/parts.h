// Several models as one: the networks of a pipeline, or the models in an archive.
#pragma once

#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "io/directory.h"

namespace anyweights {

/// A subfolder that a diffusers pipeline or a sentence-transformers model names.
struct ListedPart {
  std::string folder;  ///< With its slash, or empty for the folder itself.
  bool needs_weights = false;
};

/// Empty for any other folder. `members` are its files.
std::vector<ListedPart> parts_listed_in(const Folder& folder, std::span<const std::string> members,
                                        const Limits& limits);

/// Adds all that `model` holds to `whole`, with `prefix` before each name. Its state is not kept.
void absorb(Checkpoint& whole, const std::string& prefix, Checkpoint model);

/// The same for the part in `folder`.
void add_part(Checkpoint& whole, const std::string& folder, Checkpoint part);

/// For a selection that strips `prefix`: if that is a part's, the model becomes that part alone.
void narrow_to_part(Checkpoint& model, const std::string& prefix);

struct SplitPart {
  ModelPart part;
  Checkpoint model;
};

/// The parts that still have tensors, under the names that those had in their own files. What lies
/// under no part's name belongs to the top.
std::vector<SplitPart> split_into_parts(const Checkpoint& model);

}  // namespace anyweights
