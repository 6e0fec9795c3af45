#include "anyweights/checkpoint.h"
#include "core/errors.h"
#include "io/memory.h"
#include "io/pump.h"

namespace anyweights {

std::vector<Buffer> load(std::span<const Tensor> tensors, const Execution& execution, bool verify) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<Buffer> buffers(tensors.size());
  std::vector<Job> jobs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Bytes& data = *tensors[i].data;
    if (const Error* absence = data.absence()) throw about_tensor(tensors[i].name, *absence);
    buffers[i] = ties[i] == i ? allocate(data.size()) : buffers[ties[i]];
    if (ties[i] == i) jobs[i] = job_for(data);
    jobs[i].least_piece_bytes = kHugePage;  // Or two threads would each clear the same page.
  }
  pump(jobs, execution, [&](const Piece& piece, Scratch&) {
    const Tensor& tensor = tensors[piece.job];
    reading_tensor(tensor.name, [&] {
      tensor.data->read(piece.offset, buffers[piece.job].span().subspan(piece.offset, piece.size));
    });
  });
  for (const Tensor& tensor : tensors) {
    if (verify) reading_tensor(tensor.name, [&] { tensor.data->verify(); });
  }
  return buffers;
}

}  // namespace anyweights
