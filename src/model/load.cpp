// Tensors into memory: copied, or mapped where that is possible.

#include <algorithm>
#include <limits>
#include <map>

#include "anyweights/checkpoint.h"
#include "core/errors.h"
#include "io/file.h"
#include "io/memory.h"
#include "io/pump.h"

namespace anyweights {
namespace {

// Smaller pieces would have two threads clear the same huge page.
Job filling(const Bytes& data, std::uint64_t size) {
  return {.size = size, .traits = data.traits(), .least_piece_bytes = kHugePage};
}

// Copies the tensors whose buffers are still null.
void load_missing(std::span<const Tensor> tensors, std::vector<Buffer>& buffers,
                  const Execution& execution, bool verify) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<const Tensor*> wanted;
  std::vector<std::size_t> sizes;
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Bytes& data = *tensors[i].data;
    if (const Error* absence = data.absence()) throw about_tensor(tensors[i].name, *absence);
    if (buffers[i].data || ties[i] != i) continue;
    wanted.push_back(&tensors[i]);
    sizes.push_back(data.size());
    jobs.push_back(filling(data, data.size()));
  }

  const std::vector<Buffer> fresh = allocate(sizes);
  pump(jobs, execution, [&](const Piece& piece, Scratch&) {
    const Tensor& tensor = *wanted[piece.job];
    const std::span<std::byte> out = fresh[piece.job].span().subspan(piece.offset, piece.size);
    reading_tensor(tensor.name, [&] { tensor.data->read(piece.offset, out); });
  });
  for (std::size_t job = 0; job < wanted.size(); ++job) {
    if (verify) reading_tensor(wanted[job]->name, [&] { wanted[job]->data->verify(); });
    buffers[static_cast<std::size_t>(wanted[job] - tensors.data())] = fresh[job];
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) buffers[i] = buffers[ties[i]];
}

// The tensors that can be mapped from one file, and the range that spans them.
struct Span {
  std::uint64_t begin = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t end = 0;
  std::vector<std::pair<std::size_t, std::uint64_t>> offsets;  // By the tensor's index.
};

}  // namespace

std::vector<Buffer> load(std::span<const Tensor> tensors, const Execution& execution, bool verify) {
  std::vector<Buffer> buffers(tensors.size());
  load_missing(tensors, buffers, execution, verify);
  return buffers;
}

// Each call maps afresh, so that writing to one result never shows in the next.
std::vector<Buffer> map(std::span<const Tensor> tensors, const Execution& execution, bool verify) {
  std::map<std::shared_ptr<const File>, Span> spans;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (tensor.data->traits().remote) continue;  // Even its place may take a request.
    std::optional<Bytes::Location> place;
    reading_tensor(tensor.name, [&] { place = tensor.data->location(); });
    if (!place || tensor.data->size() == 0 || place->offset % info(tensor.dtype).block_bytes != 0)
      continue;
    Span& span = spans[place->file];
    span.begin = std::min(span.begin, place->offset);
    span.end = std::max(span.end, place->offset + tensor.data->size());
    span.offsets.emplace_back(i, place->offset);
  }

  std::vector<Buffer> buffers(tensors.size());
  for (const auto& [file, span] : spans) {
    const std::optional<Buffer> whole = file->map_range(span.begin, span.end - span.begin);
    if (!whole) continue;
    for (const auto& [i, offset] : span.offsets) {
      buffers[i] = {{whole->data, whole->data.get() + (offset - span.begin)},
                    tensors[i].data->size()};
    }
  }
  load_missing(tensors, buffers, execution, verify);
  return buffers;
}

void read(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out,
          const Execution& execution) {
  const Job job = filling(*tensor.data, out.size());
  pump({&job, 1}, execution, [&](const Piece& piece, Scratch&) {
    reading_tensor(tensor.name, [&] {
      tensor.data->read(offset + piece.offset, out.subspan(piece.offset, piece.size));
    });
  });
}

}  // namespace anyweights
