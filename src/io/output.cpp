#include "io/output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <deque>
#include <limits>
#include <mutex>
#include <ranges>
#include <stdexcept>
#include <unordered_map>

#include "core/checked.h"
#include "core/errors.h"
#include "io/checksum.h"
#include "io/pump.h"
#include "io/remote.h"
#include "io/sink.h"

namespace anyweights {
namespace {

using Part = OutputFile::Part;

class Deferred final : public Bytes {
 public:
  Deferred(std::uint64_t size, std::function<std::string()> make)
      : Bytes(size), make_(std::move(make)) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::scoped_lock lock(mutex_);
    if (content_.empty()) content_ = make_();
    if (content_.size() != size()) throw std::logic_error("a late part changed its size");
    std::memcpy(out.data(), content_.data() + offset, out.size());
  }

  std::function<std::string()> make_;
  mutable std::mutex mutex_;
  mutable std::string content_;
};

// One source, and every place where it goes.
struct Transfer {
  struct Destination {
    const Sink* sink;
    std::uint64_t offset;
    RunningCrc* crc;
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
      transfers[index].destinations.push_back({&sink, part.offset, part.crc.get()});
    }
    if (sink.is_stream()) {
      std::ranges::sort(std::span(transfers).subspan(first), {},
                        [](const Transfer& transfer) { return transfer.part->offset; });
    }
  }
  return transfers;
}

void copy_piece(const Transfer& transfer, const Piece& piece, Scratch& scratch) {
  std::span<const std::byte> data;
  transfer.reading([&] { data = read_piece(*transfer.part->data, piece, scratch); });
  for (const auto& [sink, offset, crc] : transfer.destinations) {
    if (crc != nullptr) crc->add(piece.offset, data);
    sink->write(offset + piece.offset, data);
  }
}

void clone_piece(const Transfer& transfer, const Piece& piece, Scratch& scratch) {
  constexpr std::size_t kStep = 1 << 20;
  std::size_t done = 0;
  if (const auto from = transfer.part->data->location();
      from && transfer.destinations.size() == 1) {
    const Transfer::Destination& to = transfer.destinations.front();
    done = to.sink->clone(to.offset + piece.offset, *from->file, from->offset + piece.offset,
                          piece.size);
  }
  for (; done < piece.size; done += kStep) {
    copy_piece(transfer, {piece.job, piece.offset + done, std::min(kStep, piece.size - done)},
               scratch);
  }
}

void run_transfers(std::span<const Transfer> transfers, const Execution& execution) {
  constexpr std::uint32_t kClonedPiece = 64 << 20;
  constexpr std::uint32_t kResidentPiece = 16 << 20;
  const auto is_cloned = [&](std::size_t i) {
    return transfers[i].part->mode == Part::Mode::cloned;
  };
  std::vector<Job> jobs;
  jobs.reserve(transfers.size());
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    jobs.push_back(job_for(*transfers[i].part->data));
    if (transfers[i].part->data->resident() != nullptr)
      jobs.back().least_piece_bytes = kResidentPiece;
    if (is_cloned(i)) jobs.back().least_piece_bytes = kClonedPiece;
  }
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    (is_cloned(piece.job) ? clone_piece : copy_piece)(transfers[piece.job], piece, scratch);
  });
}

// A stream cannot wait for its late parts, so what they cover is read twice.
void fill(const Output& output, const std::deque<Sink>& sinks, Execution execution) {
  std::vector<Transfer> transfers = plan_transfers(output, sinks);
  // A file takes one write at a time. With nothing to read or work out, more threads would only
  // contend for it.
  const auto is_ready = [](const Transfer& transfer) {
    return transfer.part->data->resident() != nullptr;
  };
  if (sinks.size() == 1 && std::ranges::all_of(transfers, is_ready)) execution.threads = 1;
  std::size_t late = 0;
  if (std::ranges::any_of(sinks, &Sink::is_stream)) {
    execution.threads = 1;
  } else {
    late = std::ranges::stable_partition(transfers, [](const Transfer& transfer) {
             return transfer.part->mode != Part::Mode::late;
           }).size();
  }
  run_transfers(std::span(transfers).first(transfers.size() - late), execution);
  run_transfers(std::span(transfers).last(late), {.threads = 1});
  for (const Transfer& transfer : transfers) {
    transfer.reading([&] { transfer.part->data->verify(); });
  }
}

void remove_file(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw refused("remove", path, errno);
}

// No system call swaps several files at once. So the old ones step aside first, led by the one that
// readers open: whenever this is cut off, a reader finds the old model, the new one or an
// incomplete one, and never a mixture.
void swap_in(std::deque<Sink>& sinks, bool replace) {
  try {
    if (std::any_of(sinks.begin(), sinks.end() - 1, std::mem_fn(&Sink::replaces))) {
      for (Sink& sink : std::views::reverse(sinks)) sink.set_old_aside();
    }
    for (Sink& sink : sinks) sink.publish(replace);
  } catch (const Error& error) {
    if (sinks.back().is_published()) throw;
    for (Sink& sink : sinks) sink.withdraw();
    if (std::ranges::all_of(sinks, &Sink::restore_old)) throw;
    ErrorDetails details = error.details();
    details.hint = "the old files are beside it, named .anyweights-*.old.NAME. Rename them back.";
    throw Error(error.kind(), error.what(), std::move(details));
  }
  for (Sink& sink : sinks) sink.drop_old();
}

void publish(const Output& output, std::deque<Sink>& sinks, const SaveOptions& options) {
  // The new files must be on the disk before the old ones go.
  for (Sink& sink : sinks) sink.finish(options.sync || !output.outdated.empty());
  if (options.execution.progress) options.execution.progress(0, 0);  // A last chance to stop.

  const SignalsDeferred deferred;
  swap_in(sinks, options.force);
  for (const std::string& path : output.outdated) remove_file(path);
}

}  // namespace

Part late_part(std::uint64_t offset, std::uint64_t size, std::function<std::string()> make) {
  return {.offset = offset,
          .data = std::make_shared<Deferred>(size, std::move(make)),
          .mode = Part::Mode::late};
}

std::uint64_t OutputFile::size() const {
  std::uint64_t end = 0;
  for (const Part& part : parts) end = std::max(end, part.offset + part.data->size());
  return end;
}

std::vector<SavedFile> write_output(const Output& output, const SaveOptions& options) {
  std::vector<SavedFile> saved;
  Checked total = 0;
  for (const OutputFile& file : output.files) {
    require_local(file.path);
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
