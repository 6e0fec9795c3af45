// Tensors into memory: copied, or mapped where that is possible.

#include <algorithm>
#include <limits>
#include <map>

#include "anyweights/arrays.h"
#include "anyweights/checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/file.h"
#include "io/memory.h"
#include "io/pump.h"

namespace anyweights {
namespace {

// Smaller pieces would have two threads clear the same huge page.
Job filling(const Bytes& data, std::uint64_t size) {
  return {.size = size, .traits = data.traits(), .least_piece_bytes = kHugePage};
}

void fill_memories(std::span<const Tensor> tensors, std::span<const std::span<std::byte>> memories,
                   const Execution& execution) {
  std::vector<Job> jobs;
  jobs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) jobs.push_back(filling(*tensor.data, tensor.data->size()));
  pump(jobs, execution, [&](const Piece& piece, Scratch&) {
    const Tensor& tensor = tensors[piece.job];
    const std::span<std::byte> out = memories[piece.job].subspan(piece.offset, piece.size);
    reading_tensor(tensor.name, [&] { tensor.data->read(piece.offset, out); });
  });
}

// Copies the tensors whose buffers are still null.
void load_missing(std::span<const Tensor> tensors, std::vector<Buffer>& buffers,
                  const Execution& execution, bool verify) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<std::size_t> indices;
  std::vector<Tensor> wanted;
  std::vector<std::size_t> sizes;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Bytes& data = *tensors[i].data;
    if (const Error* absence = data.absence()) throw about_tensor(tensors[i].name, *absence);
    if (buffers[i].data || ties[i] != i) continue;
    indices.push_back(i);
    wanted.push_back(tensors[i]);
    sizes.push_back(data.size());
  }

  const std::vector<Buffer> fresh = allocate(sizes);
  std::vector<std::span<std::byte>> memories;
  memories.reserve(fresh.size());
  for (const Buffer& buffer : fresh) memories.push_back(buffer.span());
  fill_memories(wanted, memories, execution);
  for (std::size_t job = 0; job < wanted.size(); ++job) {
    if (verify) reading_tensor(wanted[job].name, [&] { wanted[job].data->verify(); });
    buffers[indices[job]] = fresh[job];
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

void read_into(std::span<const Tensor> tensors, std::span<const std::span<std::byte>> memories,
               const Execution& execution) {
  if (memories.size() != tensors.size()) throw misuse("there must be memory for each tensor");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (memories[i].size() != tensors[i].data->size()) {
      throw misuse("the memory does not fit tensor " + quote(tensors[i].name));
    }
    prefer_huge_pages(memories[i]);
  }
  fill_memories(tensors, memories, execution);
}

}  // namespace anyweights
