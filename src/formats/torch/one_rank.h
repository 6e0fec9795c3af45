#pragma once

#include "anyweights/checkpoint.h"

namespace anyweights::torch {

/// If the file holds one process's share of a model, under FSDP or DeepSpeed, says so in a note.
void note_if_one_rank(Checkpoint& file);

}  // namespace anyweights::torch
