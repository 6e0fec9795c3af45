// `Writer`: tensors that come one at a time wait in a file, and are then saved as any others.

#include <unordered_set>

#include "anyweights/convert.h"
#include "core/errors.h"
#include "formats/common/writing.h"
#include "io/pump.h"
#include "io/sink.h"
#include "io/temporary.h"
#include "model/target.h"

namespace anyweights {

struct Writer::State {
  State(std::string output, SaveOptions save_options, const Target& target)
      : path(std::move(output)),
        options(std::move(save_options)),
        format(target.format),
        spool({join_path(is_in_bucket(path) ? temporary_folder() : target.destination.folder,
                         target.destination.stem + ".spool"),
               {}},
              0) {
    // A mistake should show now, and not after all the work.
    SaveOptions trial = options;
    trial.dry_run = true;
    trial.on_note = nullptr;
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
  const Format* format;
  Sink spool;
  std::uint64_t size = 0;
  std::vector<Tensor> tensors;  // With no data until the end.
  std::vector<std::uint64_t> ends;
  std::unordered_set<std::string> names;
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
  require_writable(parts, *self.format);
  std::vector<std::uint64_t> ends;
  std::uint64_t end = self.size;
  for (const Tensor& part : parts) {
    if (self.names.contains(part.name)) throw name_is_taken(part.name);
    self.copy(part, end);
    ends.push_back(end += part.data->size());
  }
  for (const Tensor& part : parts) {
    self.names.insert(part.name);
    self.tensors.push_back({part.name, part.dtype, part.shape, {}});
  }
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
  for (std::size_t i = 0; i < self.ends.size(); ++i) {
    checkpoint.tensors[i].data = subrange(spooled, begin, self.ends[i] - begin);
    begin = self.ends[i];
  }
  std::vector<SavedFile> files = save(checkpoint, self.path, self.options);
  state_.reset();
  return files;
}

}  // namespace anyweights
