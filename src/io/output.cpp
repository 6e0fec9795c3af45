#include "io/output.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <mutex>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/bucket_output.h"
#include "io/checksum.h"
#include "io/publish.h"
#include "io/pump.h"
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
  transfer.part->reading([&] { data = read_piece(*transfer.part->data, piece, scratch); });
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
    transfer.part->reading([&] { transfer.part->data->verify(); });
  }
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

std::vector<std::string> Output::outdated() const {
  std::vector<std::string> paths;
  std::set<std::string> known;
  for (const OutputFile& file : files) {
    known.insert(file.path);
    if (is_in_bucket(file.path)) continue;
    const std::optional<std::string> link = OutputPath(file.path, named).linked_folder;
    if (link && known.insert(*link).second) paths.push_back(*link);
  }
  for (std::string& path : find_old ? find_old() : std::vector<std::string>()) {
    if (known.insert(path).second) paths.push_back(std::move(path));
  }
  return paths;
}

Written write_output(const Output& output, const SaveOptions& options) {
  if (goes_to_bucket(output)) return write_to_bucket(output, options);
  Written written;
  std::vector<OutputPath> paths;
  Checked total = 0;
  for (const OutputFile& file : output.files) {
    require_writable_place(file.path);
    paths.emplace_back(file.path, output.named);
    written.files.push_back({file.path, file.size()});
    total = checked_add(total, file.size());
  }
  if (is_stream_path(output.named) && (paths.size() > 1 || !paths.front().is_stream)) {
    throw misuse(printable(output.named) + " takes one file, and this output has several",
                 "give the path of a file or a folder.");
  }
  const std::vector<std::string> outdated = output.outdated();
  if (!options.force) require_vacant(paths, outdated);
  if (options.dry_run) return written;

  require_space(paths.back(), total.value_or(std::numeric_limits<std::uint64_t>::max()));
  // A program catches Ctrl-C from the first call of `progress`. That must come before any file.
  // Opening a pipe waits for its reader, and Ctrl-C must still end that.
  if (options.execution.progress && !paths.back().is_stream) options.execution.progress(0, 0);
  std::deque<Sink> sinks;
  for (std::size_t i = 0; i < paths.size(); ++i)
    sinks.emplace_back(paths[i], written.files[i].bytes);
  if (!output.suits_a_terminal && sinks.back().is_terminal()) {
    throw misuse("the output is binary, and would go to a terminal", "redirect it with > or |.");
  }
  fill(output, sinks, options.execution);
  // The new files must be on the disk before the old ones go.
  for (Sink& sink : sinks) sink.finish(options.sync || !outdated.empty());
  if (options.execution.progress) options.execution.progress(0, 0);  // A last chance to stop.
  written.removed = publish(output, sinks, options.force);
  return written;
}

void save_bytes(BytesPtr bytes, const std::string& path, const SaveOptions& options) {
  write_output(
      {.files = {{path, {{0, std::move(bytes)}}}}, .named = path, .suits_a_terminal = true},
      options);
}

}  // namespace anyweights
