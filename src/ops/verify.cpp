#include <mutex>
#include <set>

#include "anyweights/check.h"
#include "anyweights/convert.h"
#include "formats/safetensors/state.h"
#include "io/pump.h"

namespace anyweights {
namespace {

VerifyReport::Problem problem_from(std::string tensor, const Error& error) {
  return {std::move(tensor), error.what(), error.hint()};
}

// Runs `work`, and returns what it found wrong with the file. A failure to read is not that.
template <class Work>
std::optional<Error> damage_in(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return error;
  }
  return std::nullopt;
}

// The first fault of each tensor. One that is damaged does not stop the others from being read.
std::vector<std::optional<Error>> read_all(std::span<const Tensor> tensors,
                                           const Execution& execution) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<Job> jobs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] == i && tensors[i].data->absence() == nullptr) jobs[i] = job_for(*tensors[i].data);
  }
  std::vector<std::optional<Error>> faults(tensors.size());
  std::mutex mutex;
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    if (const std::scoped_lock lock(mutex); faults[piece.job]) return;
    auto fault = damage_in([&] { read_piece(*tensors[piece.job].data, piece, scratch); });
    if (const std::scoped_lock lock(mutex); fault) faults[piece.job] = std::move(fault);
  });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!faults[i])
      faults[i] = ties[i] == i ? damage_in([&] { tensors[i].data->verify(); }) : faults[ties[i]];
  }
  return faults;
}

}  // namespace

VerifyReport verify(const std::string& path, const Limits& limits, const Execution& execution) {
  VerifyReport report;
  Checkpoint checkpoint;
  try {
    checkpoint = spell_out_quantization(open(path, {.limits = limits, .tolerate_damage = true}));
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::corrupt) throw;
    report.problems.push_back(problem_from({}, error));
    return report;
  }
  report.format = checkpoint.format;
  report.tensors = checkpoint.tensors.size();
  for (const Error& fault : checkpoint.faults) report.problems.push_back(problem_from({}, fault));

  const std::vector<std::optional<Error>> faults = read_all(checkpoint.tensors, execution);
  std::set<std::string> blamed;
  for (std::size_t i = 0; i < faults.size(); ++i) {
    const Tensor& tensor = checkpoint.tensors[i];
    report.bytes += tensor.data->size();
    // An empty tensor has no value that could change.
    report.checksummed += tensor.data->traits().checksummed || tensor.data->size() == 0 ? 1 : 0;
    if (const auto& fault = faults[i]) {
      report.problems.push_back(problem_from(tensor.name, *fault));
      blamed.insert(fault->what());
    }
  }
  for (const BytesPtr& member : checkpoint.members) {
    const auto fault = damage_in([&] { member->verify(); });
    if (fault && blamed.insert(fault->what()).second)
      report.problems.push_back(problem_from({}, *fault));
  }
  if (report.ok()) safetensors::confirm_ties(checkpoint, execution);
  report.notes = checkpoint.notes;
  return report;
}

}  // namespace anyweights
