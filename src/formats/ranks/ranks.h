// Checkpoints in which each process of a training run has saved its share with `torch.save`.
#pragma once

#include <functional>
#include <string>

#include "formats/common/rank_files.h"
#include "formats/format.h"
#include "formats/torch/rebuilder.h"

namespace anyweights::ranks {

/// ZeRO, stages 1 to 3. The model is that of the optimizer's F32 weights.
Format deepspeed_format();

/// DTensors, as verl saves those of FSDP.
Format fsdp_format();

/// Opens `members` in turn, and passes the objects of each to `use`. They are freed after each
/// call, since all would not fit in memory. The files, and their checksummed members, are added to
/// `model`.
void visit_files(const Directory& directory, const RankFiles& members, const OpenOptions& options,
                 Checkpoint& model,
                 const std::function<void(std::uint64_t rank, const std::string& file,
                                          const Value* root, Arena& arena)>& use);

/// The root of one file, whose objects lie in the rebuilder's arena.
Value* read_saved(const Source& file, torch::Rebuilder& rebuilder, Checkpoint& model);

}  // namespace anyweights::ranks
