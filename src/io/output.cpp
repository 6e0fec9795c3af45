#include "io/output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <deque>
#include <limits>
#include <unordered_map>

#include "core/checked.h"
#include "core/errors.h"
#include "io/pump.h"
#include "io/sink.h"

namespace anyweights {
namespace {

using Part = OutputFile::Part;

// One source, and every place where it goes.
struct Transfer {
  struct Destination {
    const Sink* sink;
    std::uint64_t offset;
  };

  const Part* part;
  std::vector<Destination> destinations;

  template <class Work>
  void reading(const Work& work) const {
    if (part->tensor) {
      reading_tensor(*part->tensor, work);
    } else {
      work();
    }
  }
};

// Holds Ctrl-C back, so that it cannot come between the files of one model.
class SignalsDeferred {
 public:
  SignalsDeferred() {
    sigset_t deferred;
    sigemptyset(&deferred);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&deferred, signal);
    pthread_sigmask(SIG_BLOCK, &deferred, &before_);
  }
  SignalsDeferred(const SignalsDeferred&) = delete;
  SignalsDeferred& operator=(const SignalsDeferred&) = delete;
  ~SignalsDeferred() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

std::vector<Transfer> plan_transfers(const Output& output, const std::deque<Sink>& sinks) {
  std::vector<Transfer> transfers;
  std::unordered_map<const Bytes*, std::size_t> planned;
  for (std::size_t i = 0; i < sinks.size(); ++i) {
    const Sink& sink = sinks[i];
    const std::size_t first = transfers.size();
    for (const Part& part : output.files[i].parts) {
      std::size_t index = transfers.size();
      if (!sink.is_stream()) index = planned.try_emplace(part.data.get(), index).first->second;
      if (index == transfers.size()) transfers.push_back({&part, {}});
      transfers[index].destinations.push_back({&sink, part.offset});
    }
    if (sink.is_stream()) {
      std::ranges::sort(std::span(transfers).subspan(first), {},
                        [](const Transfer& transfer) { return transfer.part->offset; });
    }
  }
  return transfers;
}

void fill(const Output& output, const std::deque<Sink>& sinks, Execution execution) {
  if (std::ranges::any_of(sinks, &Sink::is_stream)) execution.threads = 1;
  const std::vector<Transfer> transfers = plan_transfers(output, sinks);
  std::vector<Job> jobs;
  jobs.reserve(transfers.size());
  for (const Transfer& transfer : transfers) jobs.push_back(job_for(*transfer.part->data));

  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const Transfer& transfer = transfers[piece.job];
    std::span<const std::byte> data;
    transfer.reading([&] { data = read_piece(*transfer.part->data, piece, scratch); });
    for (const auto& [sink, offset] : transfer.destinations)
      sink->write(offset + piece.offset, data);
  });
  for (const Transfer& transfer : transfers) {
    transfer.reading([&] { transfer.part->data->verify(); });
  }
}

void remove_file(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw refused("remove", path, errno);
}

void publish(const Output& output, std::deque<Sink>& sinks, const SaveOptions& options) {
  // The new files must be on the disk before the old ones go.
  for (Sink& sink : sinks) sink.finish(options.sync || !output.outdated.empty());
  if (options.execution.progress) options.execution.progress(0, 0);  // A last chance to stop.

  const SignalsDeferred deferred;
  for (Sink& sink : sinks) sink.publish(options.force);
  for (const std::string& path : output.outdated) remove_file(path);
}

}  // namespace

std::uint64_t OutputFile::size() const {
  std::uint64_t end = 0;
  for (const Part& part : parts) end = std::max(end, part.offset + part.data->size());
  return end;
}

std::vector<SavedFile> write_output(const Output& output, const SaveOptions& options) {
  std::vector<SavedFile> saved;
  Checked total = 0;
  for (const OutputFile& file : output.files) {
    if (!options.force && would_replace(file.path)) throw already_exists(file.path);
    saved.push_back({file.path, file.size()});
    total = checked_add(total, saved.back().bytes);
  }
  if (!options.force && !output.outdated.empty()) throw already_exists(output.outdated.front());
  if (options.dry_run) return saved;

  require_space(saved.back().path, total.value_or(std::numeric_limits<std::uint64_t>::max()));
  std::deque<Sink> sinks;
  for (const SavedFile& file : saved) sinks.emplace_back(file.path, file.bytes);
  fill(output, sinks, options.execution);
  publish(output, sinks, options);
  return saved;
}

}  // namespace anyweights
