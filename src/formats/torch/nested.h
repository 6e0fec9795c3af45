// Whole files that lie in the bytes of a pickle: another pickle, a checkpoint, a Keras model.
#pragma once

#include <set>

#include "anyweights/files.h"
#include "core/arena.h"

namespace anyweights::torch {

/// Puts the objects of each such file in the place of its bytes, if there is a tensor among them.
/// One that cannot be read stays as it is. `root` lies in `arena`.
void open_nested_files(const Value* root, Arena& arena, const OpenOptions& options,
                       std::set<Note>& notes);

}  // namespace anyweights::torch
