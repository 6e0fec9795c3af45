#include "check/verify.h"

#include <mutex>
#include <set>

#include "anyweights/check.h"
#include "anyweights/convert.h"
#include "anyweights/value.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/pump.h"
#include "kernels/cast.h"
#include "kernels/elementwise.h"
#include "kernels/statistics.h"
#include "views/blocks.h"
#include "views/restaged.h"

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

struct Reading {
  std::optional<Error> fault;  // The first.
  kernels::NonFinite non_finite;
};

// A block type as floats, if it can be decoded.
Tensor decoded_if_possible(const Tensor& tensor) {
  Tensor floats = decoded(tensor);
  return floats.data->absence() == nullptr ? floats : tensor;
}

kernels::NonFinite non_finite_in(DType dtype, std::span<const std::byte> data) {
  const DTypeInfo& type = info(kernels::component_of(dtype));
  if (!kernels::is_castable(type.dtype)) return {};  // No other type has such values.
  return kernels::count_non_finite({type.dtype, data.data()}, data.size() / type.block_bytes);
}

// A tensor that is damaged does not stop the others from being read.
std::vector<Reading> read_all(std::vector<Tensor> tensors, const Execution& execution,
                              bool finite) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<Job> jobs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i || tensors[i].data->absence() != nullptr) continue;
    tensors[i].data = in_any_order(tensors[i].data);
    if (finite) tensors[i] = decoded_if_possible(tensors[i]);
    jobs[i] = job_for(*tensors[i].data);
  }
  std::vector<Reading> readings(tensors.size());
  std::mutex mutex;
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const Tensor& tensor = tensors[piece.job];
    Reading& reading = readings[piece.job];
    if (const std::scoped_lock lock(mutex); reading.fault) return;
    kernels::NonFinite found;
    auto fault = damage_in([&] {
      const std::span<const std::byte> data = read_piece(*tensor.data, piece, scratch);
      if (finite) found = non_finite_in(tensor.dtype, data);
    });
    const std::scoped_lock lock(mutex);
    reading.non_finite += found;
    if (fault) reading.fault = std::move(fault);
  });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i) {
      readings[i] = readings[ties[i]];
    } else if (!readings[i].fault) {
      readings[i].fault = damage_in([&] { tensors[i].data->verify(); });
    }
  }
  return readings;
}

VerifyReport::Problem problem_from(const Tensor& tensor, kernels::NonFinite found) {
  const auto [nans, infinities] = found;
  std::string held = nans == 0 ? "" : counted(nans, "NaN");
  if (infinities > 0) held += (nans == 0 ? "" : " and ") + counted(infinities, "infinite value");
  return {tensor.name,
          "it holds " + held + ".",
          {"not_finite",
           "training may have diverged, or a cast overflowed. `inspect --stats` shows more."},
          nans,
          infinities};
}

void note_unseen_values(const Checkpoint& checkpoint, Notes& notes) {
  std::vector<std::string> names;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (tensor.data->absence() != nullptr) continue;  // That is a problem already.
    if (tensor.dtype == DType::UNKNOWN || decoded(tensor).data->absence() != nullptr)
      names.push_back(tensor.name);
  }
  if (checkpoint.sealed) notes.add("weights_unreadable", checkpoint.sealed->what());
  if (names.empty()) return;
  notes.add("values_unchecked", "the values of " + quote_some(names) +
                                    " cannot be read as numbers, so a NaN "
                                    "among them would not show.");
}

}  // namespace

VerifyReport verify_model(const Checkpoint& model, const Execution& execution, bool finite) {
  const Checkpoint checkpoint = spell_out_quantization(model);
  VerifyReport report;
  report.format = checkpoint.format;
  report.tensors = checkpoint.tensors.size();
  const bool has_whole_tensors = std::ranges::any_of(
      checkpoint.tensors, [](const Tensor& tensor) { return tensor.data->absence() == nullptr; });
  for (const Error& fault : checkpoint.faults) {
    const bool is_worth_salvaging = has_whole_tensors && may_be_salvaged(fault);
    report.problems.push_back(
        problem_from({}, is_worth_salvaging ? with_salvage_hint(fault) : fault));
  }

  const std::vector<Reading> readings = read_all(checkpoint.tensors, execution, finite);
  std::set<std::string> blamed;
  for (std::size_t i = 0; i < readings.size(); ++i) {
    const Tensor& tensor = checkpoint.tensors[i];
    report.bytes += tensor.data->size();
    report.has_checksums |= tensor.data->traits().checksummed;
    // An empty tensor has no value that could change.
    report.checksummed += tensor.data->traits().checksummed || tensor.data->size() == 0 ? 1 : 0;
    const auto& [fault, non_finite] = readings[i];
    if (fault) {
      report.problems.push_back(problem_from(tensor.name, *fault));
      blamed.insert(fault->what());
    } else if (non_finite.nans + non_finite.infinities > 0) {
      report.problems.push_back(problem_from(tensor, non_finite));
    }
  }
  std::vector<BytesPtr> others = checkpoint.members;
  for (const UnreadBytes& run : checkpoint.unread) {
    if (run.data->absence() == nullptr) others.push_back(run.data);
  }
  for (const BytesPtr& member : others) {
    report.has_checksums |= member->traits().checksummed;
    const auto fault = damage_in([&] { member->verify(); });
    if (fault && blamed.insert(fault->what()).second)
      report.problems.push_back(problem_from({}, *fault));
  }
  if (!report.has_checksums) report.checksummed = 0;
  report.notes = checkpoint.notes;
  if (report.ok() && checkpoint.state) {
    if (auto fault = fault_of_state(checkpoint, execution)) report.notes.add(std::move(*fault));
  }
  if (finite) note_unseen_values(checkpoint, report.notes);
  return report;
}

VerifyReport verify(const std::string& path, const Limits& limits, const Execution& execution,
                    bool finite, const std::shared_ptr<RemoteSession>& session) {
  Checkpoint model;
  try {
    model = open(path, {.limits = limits, .tolerate_damage = true, .session = session});
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::corrupt) throw;
    VerifyReport report;
    report.problems.push_back(problem_from({}, error));
    return report;
  }
  VerifyReport report = verify_model(model, execution, finite);
  verify_rest_of_folder(model, execution, finite, report);
  return report;
}

std::size_t compare_checksums(std::span<const Tensor> tensors, const Execution& execution) {
  std::vector<Tensor> checked;
  std::size_t unchecked = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.data->size() == 0 || tensor.data->absence() != nullptr) continue;
    if (tensor.data->traits().checksummed) {
      checked.push_back(tensor);
    } else {
      ++unchecked;
    }
  }
  const std::vector<Reading> readings = read_all(checked, execution, false);
  for (std::size_t i = 0; i < checked.size(); ++i) {
    if (const auto& fault = readings[i].fault) throw about_tensor(checked[i].name, *fault);
  }
  return unchecked;
}

}  // namespace anyweights
