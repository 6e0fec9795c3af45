#include "transform/salvage.h"

#include "core/errors.h"
#include "io/pump.h"

namespace anyweights {

std::vector<std::string> drop_damaged(Checkpoint& checkpoint, const Execution& execution) {
  std::vector<Tensor>& tensors = checkpoint.tensors;
  std::vector<Job> jobs;
  jobs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const Bytes::Traits traits = tensor.data->traits();
    jobs.push_back({traits.checksummed ? tensor.data->size() : 0,
                    {.forward_only = true, .remote = traits.remote}});
  }
  std::vector<std::uint8_t> is_damaged(tensors.size());
  pump(jobs, execution, [&](const Piece& piece, Scratch& /*scratch*/) {
    if (piece.offset > 0) return;
    try {
      tensors[piece.job].data->verify();
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      is_damaged[piece.job] = error.kind() == Error::Kind::corrupt ? 1 : 0;
    }
  });

  std::vector<std::string> lost;
  std::vector<Tensor> whole;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (is_damaged[i] != 0) {
      lost.push_back(tensors[i].name);
    } else {
      whole.push_back(tensors[i]);
    }
  }
  if (lost.empty()) return lost;
  if (whole.empty()) {
    throw damaged(checkpoint.path, "no tensor in it is whole, so there is nothing to salvage");
  }
  tensors = std::move(whole);
  checkpoint.state = nullptr;  // With holes in it, it would pass for a whole one.
  return lost;
}

}  // namespace anyweights
