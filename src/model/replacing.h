// What a write does to the models that are already at its destination.
#pragma once

#include "anyweights/checkpoint.h"
#include "model/target.h"

namespace anyweights {

/// Throws if `model` is one shard of a model, and `output` would remove or hide the rest of that.
void require_other_shards_survive(const Checkpoint& model, const Target& target,
                                  const Output& output);

/// The target's folder may hold an old model of another format, under a name that loaders prefer.
/// With `remove`, `output` will delete it, unless `model` is read from it. If it stays, a note says
/// so. Returns whether the folder will open as the new model.
bool give_way_to_output(const Checkpoint& model, const Target& target, bool remove, Output& output);

/// For a write that leaves the folder's config.json alone: says so if that names other weights.
void note_weights_named_by_config(const Checkpoint& model, const Target& target, Output& output);

}  // namespace anyweights
