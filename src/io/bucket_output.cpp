#include "io/bucket_output.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <future>
#include <map>
#include <mutex>
#include <numeric>

#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/output_path.h"
#include "io/pump.h"
#include "io/team/sync.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kSmallestUploadPart = 8 << 20;
constexpr std::uint64_t kLargestUploadPart = 1 << 30;
constexpr std::uint64_t kUploadBudget = 64 << 20;  // For the parts of all threads together.

std::string key_of(const std::string& path) { return remote::BucketAddress::parse(path).key; }

// A file, cut into the parts of its upload.
class Slicer {
 public:
  explicit Slicer(const OutputFile& file)
      : size_(file.size()),
        step_(std::max(kSmallestUploadPart,
                       std::bit_ceil((size_ / remote::Upload::kMostParts) + 1))) {
    if (step_ > kLargestUploadPart) throw refused("write", file.path, EFBIG);
    for (const OutputFile::Part& part : file.parts) {
      if (part.data->size() > 0) sources_.push_back(&part);
    }
    std::ranges::sort(sources_, {}, &OutputFile::Part::offset);
  }

  std::uint64_t step() const { return step_; }
  std::size_t count() const { return (size_ + step_ - 1) / step_; }
  std::uint64_t size_of(std::size_t slice) const {
    return std::min(step_, size_ - (slice * step_));
  }

  std::span<const OutputFile::Part* const> sources_of(std::size_t slice) const {
    const auto after = [&](std::uint64_t offset) {
      return std::ranges::upper_bound(sources_, offset, {}, &OutputFile::Part::offset);
    };
    return {after(slice * step_) - 1, after((slice * step_) + size_of(slice) - 1)};
  }

  /// Reads those of a slice's sources that are late, or those that are not.
  void fill(std::size_t slice, bool late, std::span<std::byte> out) const {
    constexpr std::uint64_t kCachedStep = 1 << 20;
    const std::uint64_t start = slice * step_;
    for (const OutputFile::Part* source : sources_of(slice)) {
      if ((source->mode == OutputFile::Part::Mode::late) != late) continue;
      const Bytes::Traits traits = source->data->traits();
      const std::uint64_t step =
          traits.remote || traits.scattered ? kSmallestUploadPart : kCachedStep;
      const std::uint64_t end = std::min(source->offset + source->data->size(), start + out.size());
      for (std::uint64_t at = std::max(source->offset, start); at < end; at += step) {
        StopCheck::run_all();
        const std::span<std::byte> piece = out.subspan(at - start, std::min(step, end - at));
        source->reading([&] { source->data->read(at - source->offset, piece); });
        if (source->crc) source->crc->add(at - source->offset, piece);
      }
    }
  }

 private:
  std::uint64_t size_;
  std::uint64_t step_;
  std::vector<const OutputFile::Part*> sources_;
};

struct Slice {
  const Slicer* slicer;
  remote::Upload* upload;
  std::size_t index;
};

// Sources that are costly to read out of order are read in turns, while the uploads overlap.
void send_slices(std::span<const Slice> slices, Execution execution) {
  std::vector<Job> jobs;
  std::uint64_t largest = kSmallestUploadPart;
  bool takes_turns = false;
  for (const auto& [slicer, upload, index] : slices) {
    jobs.push_back(
        {slicer->size_of(index), {.remote = true}, 1, static_cast<std::uint32_t>(slicer->step())});
    largest = std::max(largest, slicer->step());
    for (const OutputFile::Part* source : slicer->sources_of(index))
      takes_turns |= source->data->traits().forward_only;
  }
  if (execution.threads == 0)
    execution.threads = static_cast<unsigned>(std::max<std::uint64_t>(1, kUploadBudget / largest));
  std::atomic<std::size_t> turn = 0;
  std::mutex late;
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const Slice& slice = slices[piece.job];
    const std::span<std::byte> bytes = scratch.take(piece.size);
    while (takes_turns && turn != piece.job) sleep_unless_stopped(std::chrono::milliseconds(1));
    slice.slicer->fill(slice.index, false, bytes);
    ++turn;
    {
      const std::scoped_lock lock(late);
      slice.slicer->fill(slice.index, true, bytes);
    }
    slice.upload->send(slice.index, bytes);
  });
}

}  // namespace

bool goes_to_bucket(const Output& output) {
  return std::ranges::any_of(output.files, is_in_bucket, &OutputFile::path);
}

BucketWriter::BucketWriter(const Output& output, const SaveOptions& options)
    : output_(output), options_(options) {
  const auto bucket_of = [](const OutputFile& file) {
    return is_in_bucket(file.path) ? remote::BucketAddress::parse(file.path).bucket : "";
  };
  for (const OutputFile& file : output.files) {
    if (bucket_of(file) != bucket_of(output.files.back()))
      throw misuse("the files of one output must all go to one bucket, or all to this machine");
    if (base_name(key_of(file.path)).empty()) throw refused("write", file.path, EISDIR);
  }
  bucket_ = std::make_shared<remote::Bucket>(bucket_of(output.files.back()),
                                             remote::Settings::from_environment());
  for (const OutputFile& file : output.files) uploads_.emplace_back(bucket_, key_of(file.path));
}

// One file is looked for by its name, since its folder may be vast.
std::vector<std::string> BucketWriter::taken_paths() const {
  std::map<std::string, std::vector<std::string>> folders;
  for (const OutputFile& file : output_.files) folders[parent_of(file.path)].push_back(file.path);
  std::vector<std::string> taken;
  for (const auto& [folder, paths] : folders) {
    try {
      const Listing listing =
          bucket_->list(key_of(folder), paths.size() == 1 ? base_name(paths.front()) : "");
      std::ranges::copy_if(paths, std::back_inserter(taken), [&](const std::string& path) {
        return std::ranges::binary_search(listing.files, base_name(path));
      });
    } catch (const Error& error) {
      // Some may write objects and not list them. The store itself then refuses to replace one.
      if (error.details().system_error != EACCES) throw;
    }
  }
  return taken;
}

void BucketWriter::require_room() const {
  const std::vector<std::string> taken = taken_paths();
  if (options_.force) return;
  if (!taken.empty()) throw already_exists(taken.back());
  if (const auto outdated = output_.outdated(); !outdated.empty())
    throw already_exists(outdated.front());
}

void BucketWriter::upload(std::span<const std::size_t> files) {
  // A program catches Ctrl-C from the first call of `progress`. That must come before any upload.
  if (options_.execution.progress) options_.execution.progress(0, 0);
  std::deque<Slicer> slicers;
  for (const std::size_t file : files) slicers.emplace_back(output_.files[file]);
  pump(std::vector(files.size(), Job{.traits = {.remote = true}}), {options_.execution.threads},
       [&](const Piece& piece, Scratch&) {
         uploads_[files[piece.job]].begin(slicers[piece.job].count());
       });

  std::vector<Slice> slices;
  for (std::size_t i = 0; i < files.size(); ++i) {
    // A header that holds checksums goes last, when those are known.
    for (std::size_t index = 0; index < slicers[i].count(); ++index)
      slices.push_back({&slicers[i], &uploads_[files[i]], index});
    const auto own = std::span(slices).last(slicers[i].count());
    if (!own.empty() && slicers[i].sources_of(0).front()->mode == OutputFile::Part::Mode::late)
      std::ranges::rotate(own, own.begin() + 1);
  }
  send_slices(slices, options_.execution);
  for (const std::size_t file : files) {
    for (const OutputFile::Part& part : output_.files[file].parts)
      part.reading([&] { part.data->verify(); });
    uploaded_.push_back(file);
  }
}

std::string BucketWriter::receipts() const {
  std::vector<std::string> fields;
  for (const std::size_t file : uploaded_)
    fields.insert(fields.end(), {std::to_string(file), pack(uploads_[file].receipt())});
  return pack(fields);
}

void BucketWriter::take_receipts(const std::string& receipts) {
  const std::vector<std::string> fields = unpack(receipts);
  for (std::size_t i = 0; i + 1 < fields.size(); i += 2)
    uploads_.at(std::stoull(fields[i])).take_receipt(unpack(fields[i + 1]));
}

// A store changes one object at a time. So that no reader finds a mixture, the file that readers
// open goes first and comes back last. Nothing stops this halfway but a failure of the store.
std::vector<std::string> BucketWriter::publish() {
  require_room();
  const std::vector<std::string> outdated = output_.outdated();
  if (options_.execution.progress) options_.execution.progress(0, 0);  // A last chance to stop.
  std::async(std::launch::async, [&] {
    const std::string& entry = output_.files.back().path;
    const bool replaces_several = options_.force && output_.files.size() > 1;
    if (replaces_several) remote::remove_object(*bucket_, key_of(entry));
    std::size_t done = 0;
    try {
      for (; done < uploads_.size(); ++done) uploads_[done].complete(options_.force);
    } catch (const Error&) {
      while (!options_.force && done > 0)
        remote::remove_object(*bucket_, key_of(output_.files[--done].path));
      throw;
    }
    for (const std::string& path : outdated) remote::remove_object(*bucket_, key_of(path));
  }).get();
  return outdated;
}

void BucketWriter::mark_published() {
  for (remote::Upload& upload : uploads_) upload.mark_complete();
}

Written write_to_bucket(const Output& output, const SaveOptions& options) {
  Written written;
  for (const OutputFile& file : output.files) written.files.push_back({file.path, file.size()});
  BucketWriter writer(output, options);
  writer.require_room();
  if (options.dry_run) return written;
  std::vector<std::size_t> files(output.files.size());
  std::iota(files.begin(), files.end(), 0);
  writer.upload(files);
  written.removed = writer.publish();
  return written;
}

}  // namespace anyweights
