#include "jobs/save.h"

#include <set>

#include "anyweights/convert.h"
#include "core/errors.h"
#include "formats/common/state.h"
#include "formats/python_objects/flatten.h"
#include "formats/safetensors/state.h"
#include "io/pump.h"
#include "io/sink.h"
#include "io/team/output.h"

namespace anyweights {

namespace {

std::set<std::string> names_of(std::span<const Tensor> tensors) {
  std::set<std::string> names;
  for (const Tensor& tensor : tensors) names.insert(tensor.name);
  return names;
}

// A caller may have renamed tensors, which a state with the old keys would undo.
bool state_gives_the_names(const Checkpoint& checkpoint) {
  const auto arena = std::make_shared<Arena>("the state", Limits{});
  return names_of(python::flatten(arena, checkpoint.state.get()).tensors) ==
         names_of(checkpoint.tensors);
}

}  // namespace

Output plan_saving(Checkpoint checkpoint, const Target& target, const SaveOptions& options) {
  checkpoint.notes.clear();
  if (!target.format->keeps_state) checkpoint.state = nullptr;
  safetensors::confirm_ties(checkpoint, options.execution);
  settle_state(checkpoint, checkpoint.tensors);
  if (!checkpoint.state && !checkpoint.extras.empty()) {
    checkpoint.notes.add(note_on_extras(checkpoint.extras));
  }
  checkpoint = spell_out_quantization(std::move(checkpoint));
  Output output = lay_out(checkpoint, target, options);
  checkpoint.notes.append(output.notes);
  output.notes = checkpoint.notes;
  return output;
}

std::vector<SavedFile> save(const Checkpoint& checkpoint, const std::string& path,
                            const SaveOptions& options) {
  const Target target = resolve_target(path, options, false);
  Checkpoint model = checkpoint;
  if (model.state && !state_gives_the_names(model)) model.state = nullptr;
  return write_alone_or_together(plan_saving(std::move(model), target, options), options);
}

struct Writer::State {
  State(std::string output, SaveOptions save_options, const Target& target)
      : path(std::move(output)),
        options(std::move(save_options)),
        check(*target.format),
        spool(join_path(target.destination.folder, target.destination.stem + ".spool"), 0) {
    // A mistake should show now, and not after all the work.
    SaveOptions trial = options;
    trial.dry_run = true;
    save({}, path, trial);
  }

  // Appends to the spool. The bytes count only once `size` has been moved past them.
  void copy(const Tensor& tensor, std::uint64_t offset) const {
    const Job job = job_for(*tensor.data);
    pump({&job, 1}, options.execution, [&](const Piece& piece, Scratch& scratch) {
      std::span<const std::byte> data;
      reading_tensor(tensor.name, [&] { data = read_piece(*tensor.data, piece, scratch); });
      spool.write(offset + piece.offset, data);
    });
    reading_tensor(tensor.name, [&] { tensor.data->verify(); });
  }

  std::string path;
  SaveOptions options;
  SaveCheck check;
  Sink spool;
  std::uint64_t size = 0;
  std::vector<Tensor> tensors;  // With no data until the end.
  std::vector<std::uint64_t> ends;
};

Writer::Writer(std::string path, SaveOptions options) {
  const Target target = resolve_target(path, options, false);
  state_ = std::make_unique<State>(std::move(path), std::move(options), target);
}

Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;
Writer::~Writer() = default;

Writer::State& Writer::state() {
  if (!state_) throw misuse("the writer is closed");
  return *state_;
}

void Writer::add(const Tensor& tensor) {
  State& self = state();
  Checkpoint single;
  single.tensors = {tensor};
  const std::vector<Tensor> parts = spell_out_quantization(std::move(single)).tensors;
  std::vector<std::uint64_t> ends;
  std::size_t admitted = 0;
  try {
    std::uint64_t end = self.size;
    for (const Tensor& part : parts) {
      self.check.admit(part);
      ++admitted;
      self.copy(part, end);
      ends.push_back(end += part.data->size());
    }
  } catch (...) {
    for (const Tensor& part : std::span(parts).first(admitted)) self.check.withdraw(part);
    throw;
  }
  for (const Tensor& part : parts) self.tensors.push_back({part.name, part.dtype, part.shape, {}});
  self.ends.insert(self.ends.end(), ends.begin(), ends.end());
  self.size = ends.back();
}

std::vector<SavedFile> Writer::finish(const Metadata& metadata) {
  const State& self = state();
  const BytesPtr spooled = self.spool.read_back(self.size);
  Checkpoint checkpoint;
  checkpoint.metadata = metadata;
  checkpoint.tensors = self.tensors;
  std::uint64_t begin = 0;
  for (std::size_t i = 0; i < self.ends.size(); begin = self.ends[i++]) {
    checkpoint.tensors[i].data = subrange(spooled, begin, self.ends[i] - begin);
  }
  std::vector<SavedFile> files = save(checkpoint, self.path, self.options);
  state_.reset();
  return files;
}

}  // namespace anyweights
