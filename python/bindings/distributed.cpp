// What `anyweights.distributed` needs.

#include <deque>

#include "bindings.h"
#include "core/errors.h"
#include "io/memory.h"
#include "io/pump.h"
#include "kernels/cast.h"
#include "views/share.h"

namespace anyweights::bindings {
namespace {

using Runs = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

void join_team(SaveOptions& options, unsigned rank, unsigned size, const nb::callable& exchange) {
  // Options are copied and destroyed where the GIL is not held.
  const std::shared_ptr<nb::callable> held(new nb::callable(exchange), [](nb::callable* function) {
    const nb::gil_scoped_acquire acquired;
    delete function;
  });
  options.team = {
      rank, size, [held](const std::string& message) {
        const nb::gil_scoped_acquire acquired;
        std::vector<std::string> messages;
        for (const nb::handle item : (*held)(nb::bytes(message.data(), message.size()))) {
          messages.push_back(from_python(nb::cast<nb::bytes>(item)));
        }
        return messages;
      }};
}

Tensor take_share(const Tensor& tensor, const std::vector<Runs>& runs) {
  std::vector<std::vector<Range>> ranges(runs.size());
  for (std::size_t axis = 0; axis < runs.size(); ++axis) {
    for (const auto& [start, count] : runs[axis]) ranges[axis].push_back({start, count});
  }
  return share_of(tensor, ranges);
}

std::optional<Tensor> try_cast(const Tensor& tensor, std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (dtype == tensor.dtype) return tensor;
  if (!dtype || !kernels::is_castable(*dtype) || !kernels::is_castable(tensor.dtype)) return {};
  return cast(tensor, *dtype);
}

void fill(const std::vector<Tensor>& tensors, const std::vector<nb::object>& targets,
          unsigned threads) {
  std::deque<Borrowed> memories;
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Bytes& data = *tensors[i].data;
    const std::span<std::byte> memory = memories.emplace_back(targets.at(i), true).span();
    if (memory.size() != data.size()) throw misuse("the memory does not fit the tensor");
    prefer_huge_pages(memory);
    jobs.push_back({.size = data.size(), .traits = data.traits(), .least_piece_bytes = kHugePage});
  }
  const Execution execution = interruptible(threads);
  without_gil([&] {
    pump(jobs, execution, [&](const Piece& piece, Scratch&) {
      const Tensor& tensor = tensors[piece.job];
      const std::span<std::byte> out = memories[piece.job].span().subspan(piece.offset, piece.size);
      reading_tensor(tensor.name, [&] { tensor.data->read(piece.offset, out); });
    });
  });
}

}  // namespace

void bind_distributed(nb::module_& module) {
  module.def("join_team", join_team);
  module.def("take_share", take_share);
  module.def("try_cast", try_cast);
  module.def("fill", fill);
}

}  // namespace anyweights::bindings
