#include "io/team/output.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <set>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/bucket_output.h"
#include "io/directory.h"
#include "io/publish.h"
#include "io/sink.h"
#include "io/team/staging.h"

namespace anyweights {
namespace {

using Texts = std::vector<std::string>;

// What the leader tells the others: whether shards may be shown early, and then of each file.
constexpr char kYes = 'y';
constexpr char kNo = 'n';

std::string digest_of(std::string_view text) {
  constexpr std::size_t kKeptBytes = 16;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(kKeptBytes)) {
    hex += fmt::format("{:02x}", byte);
  }
  return hex;
}

// Every header, and the place of every tensor.
std::string digest_of_layout(const Output& output) {
  Texts facts;
  for (const OutputFile& file : output.files) {
    facts.push_back(base_name(file.path));
    for (const OutputFile::Part& part : file.parts) {
      const Bytes& data = *part.data;
      const bool is_header = !part.tensor && data.resident() != nullptr;
      facts.push_back(fmt::format(
          "{} {} {}", part.offset, data.size(),
          is_header ? digest_of(read_string(data, 0, data.size())) : part.tensor.value_or("")));
    }
  }
  return digest_of(pack(facts));
}

class TeamWriter {
 public:
  TeamWriter(const Output& output, SaveOptions options, TeamSync& sync,
             std::function<LossCounts()> losses)
      : output_(output), options_(std::move(options)), sync_(sync), losses_(std::move(losses)) {
    for (const OutputFile& file : output.files) result_.files.push_back({file.path, file.size()});
  }

  TeamWritten run(const std::string& choices) {
    const std::string key = agree_on_key(choices);
    if (std::ranges::none_of(output_.files, is_shard)) return leave_to_the_leader();
    if (goes_to_bucket(output_)) return upload();

    const TeamStaging staging(output_, key);
    const std::string plan = lead([&] { return prepare(staging); });
    if (options_.dry_run) return std::move(result_);
    write_missing(staging, plan);
    take_outcome(lead([&] { return finish(staging); }));
    if (const auto kept = std::count(plan.begin() + 1, plan.end(), kYes); kept > 0) {
      result_.notes.add("shards_kept",
                        fmt::format("kept {} that an unfinished run had left whole.",
                                    counted(static_cast<std::uint64_t>(kept), "shard")));
    }
    return std::move(result_);
  }

 private:
  std::string lead(const std::function<std::string()>& work) {
    return sync_.step([&] { return sync_.leads() ? work() : std::string(); }).front();
  }

  // Names and counts in turn, of what has been lost since the last call.
  std::string take_losses() {
    Texts fresh;
    for (const auto& [name, count] : losses_()) {
      const std::uint64_t more = count - std::exchange(told_[name], count);
      if (more > 0) fresh.insert(fresh.end(), {name, std::to_string(more)});
    }
    return pack(fresh);
  }

  // The leader tells what it removed, and the losses of every file.
  void take_outcome(const std::string& told) {
    const Texts parts = unpack(told);
    result_.removed = unpack(parts.at(0));
    // A tied tensor is cast, and counted, in each shard that has it.
    const Texts fields = unpack(parts.at(1));
    for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
      result_.losses[fields[i]] = std::stoull(fields[i + 1]);
    }
  }

  // Ranks may each have a copy of the input, and the next run may have more ranks or fewer.
  std::string agree_on_key(const std::string& choices) {
    const Texts told = sync_.step([&] {
      std::random_device random;
      const std::string unique = fmt::format("{} {} {}", random(), random(), random());
      const std::string work =
          pack(Texts{std::string(version()), choices, options_.dry_run ? "dry" : "",
                     digest_of_layout(output_)});
      return pack(Texts{digest_of(work),
                        digest_of(sync_.resume_key().empty() ? unique : sync_.resume_key())});
    });
    const std::string work = unpack(told.front()).at(0);
    std::set<std::string> inputs;
    for (std::size_t rank = 0; rank < told.size(); ++rank) {
      const Texts digests = unpack(told[rank]);
      if (digests.at(0) != work) {
        throw misuse(fmt::format("ranks 0 and {} would not write the same output", rank),
                     "give every rank the same input, options and version of anyweights.");
      }
      inputs.insert(digests.at(1));
    }
    return digest_of(work + pack(Texts(inputs.begin(), inputs.end())));
  }

  TeamWritten leave_to_the_leader() {
    take_outcome(lead([&] {
      const Written written = write_output(output_, options_);
      return pack(Texts{pack(written.removed), take_losses()});
    }));
    if (sync_.size() > 1) {
      result_.notes.add("no_shards_to_share",
                        "rank 0 did all the work, since there are no shards to share out. " +
                            option("max-shard-size") +
                            " makes them, in safetensors, GGUF and PyTorch.");
    }
    return std::move(result_);
  }

  std::string prepare(const TeamStaging& staging) const {
    const Texts in_the_way = staging.in_the_way();
    if (!options_.force) require_vacant({}, in_the_way);
    if (options_.dry_run) return {};

    std::string plan(1, in_the_way.empty() ? kYes : kNo);
    const std::vector<bool> kept = staging.sweep();
    Checked needed = 0;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      plan += kept[i] ? kYes : kNo;
      if (!kept[i]) needed = checked_add(needed, result_.files[i].bytes);
    }
    require_space({output_.files.back().path, output_.named}, needed.value_or(~std::uint64_t{0}));
    return plan;
  }

  // The ranks meet after each file, so that none waits for long, or works on after a failure.
  // Going by size makes the files of one round take about as long.
  void share_out(std::vector<std::size_t> files,
                 const std::function<void(std::size_t file)>& write) {
    std::ranges::stable_sort(files, std::greater(),
                             [&](std::size_t i) { return result_.files[i].bytes; });
    for (std::size_t first = 0; first < files.size(); first += sync_.size()) {
      sync_.step([&] {
        if (const std::size_t turn = first + sync_.rank(); turn < files.size()) write(files[turn]);
        return std::string();
      });
    }
  }

  void write_missing(const TeamStaging& staging, const std::string& plan) {
    std::vector<std::size_t> missing;
    for (std::size_t i = 0; i < output_.files.size(); ++i) {
      if (plan.at(i + 1) == kNo) missing.push_back(i);
    }
    share_out(missing, [&](std::size_t file) {
      write_file(staging, file);
      if (plan.front() == kYes) staging.show(file);
    });
  }

  // Each rank aborts its own uploads if any fails, and the leader completes them all.
  TeamWritten upload() {
    BucketWriter writer(output_, options_);
    lead([&] {
      writer.require_room();
      return std::string();
    });
    if (options_.dry_run) return std::move(result_);
    std::vector<std::size_t> files(output_.files.size());
    std::iota(files.begin(), files.end(), 0);
    share_out(files, [&](std::size_t file) { writer.upload(std::array{file}); });
    const Texts told = sync_.step([&] { return pack(Texts{writer.receipts(), take_losses()}); });
    take_outcome(lead([&] {
      std::string losses;
      for (const std::string& message : told) {
        writer.take_receipts(unpack(message).at(0));
        losses += unpack(message).at(1);
      }
      return pack(Texts{pack(writer.publish()), losses});
    }));
    writer.mark_published();
    return std::move(result_);
  }

  void write_file(const TeamStaging& staging, std::size_t index) {
    // A later run trusts these files, so they must outlast a power cut.
    const SaveOptions durable{.force = true, .sync = true, .execution = options_.execution};
    write_output({{{staging.path_of(index), output_.files[index].parts}}, {}}, durable);
    write_output({{{staging.losses_of(index), {{0, own_bytes(take_losses())}}}}, {}}, durable);
  }

  std::string finish(const TeamStaging& staging) const {
    staging.require_all();
    std::string losses;
    for (std::size_t i = 0; i < output_.files.size(); ++i) {
      const BytesPtr bytes = open_file(staging.losses_of(i)).bytes;
      losses += read_string(*bytes, 0, bytes->size());
    }
    return pack(Texts{pack(staging.publish(options_.force)), losses});
  }

  const Output& output_;
  SaveOptions options_;
  TeamSync& sync_;
  std::function<LossCounts()> losses_;
  LossCounts told_;
  TeamWritten result_;
};

}  // namespace

TeamWritten write_as_team(const Output& output, const SaveOptions& options, TeamSync& sync,
                          const std::string& choices, const std::function<LossCounts()>& losses) {
  return TeamWriter(output, options, sync, losses).run(choices);
}

}  // namespace anyweights
