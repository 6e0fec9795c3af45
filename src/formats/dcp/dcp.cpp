#include "formats/dcp/dcp.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/rank_files.h"
#include "formats/dcp/chunks.h"
#include "formats/dcp/nesting.h"
#include "formats/dcp/safetensors_shards.h"
#include "formats/torch/objects.h"
#include "formats/torch/types.h"

namespace anyweights::dcp {
namespace {

constexpr std::string_view kDataExtension = ".distcp";
constexpr const char* kCatalogName = ".metadata";
constexpr std::uint64_t kUsualCompression = 16;

bool is_data_file(const std::string& member) {
  return member.ends_with(kDataExtension) && !base_name(member).starts_with('.');
}

// Torch's element is our block: its 4-bit floats come in pairs.
Shape in_elements(Shape shape, DType dtype) {
  if (!shape.empty()) {
    shape.back() =
        checked_multiply(shape.back(), info(dtype).block_elements).value_or(~std::uint64_t{0});
  }
  return shape;
}

class Reader {
 public:
  Reader(const ModelFile& file, Catalog catalog, const OpenOptions& options, Note on_hole = {})
      : file_(file),
        options_(options),
        on_hole_(std::move(on_hole)),
        catalog_(std::move(catalog)),
        is_visited_(catalog_.places.size()) {}

  Checkpoint read() {
    expect_data_files();
    for (const Catalog::Place& place : catalog_.places) claim(place);
    Checkpoint checkpoint = torch::read_objects(file_.name, options_, [&](torch::Rebuilder& with) {
      Nest nest(with.arena());
      for (const Catalog::Entry& entry : catalog_.entries) {
        if (!entry.object) {
          nest.put(entry, with.arena().make(torch::array_of(tensor_for(entry))));
          continue;
        }
        attempt([&] { nest.put(entry, read_object(visit(*entry.object), with)); });
      }
      return nest.root();
    });
    if (options_.on_finding) visit_the_rest();

    checkpoint.format = kName;
    checkpoint.layout = counted(data_files_.size(), "file") + " of chunks";
    checkpoint.metadata.set("format", "pt");
    checkpoint.faults = std::move(faults_);
    checkpoint.files = {file_.name};
    for (const auto& entry : data_files_)
      checkpoint.files.push_back(entry.second.file->source().name);
    return checkpoint;
  }

 private:
  struct Opened {
    std::shared_ptr<const DataFile> file;
    std::uint64_t unclaimed = 0;
  };

  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (!options_.tolerate_damage || error.kind() != Error::Kind::corrupt) throw;
      if (faults_.empty() || faults_.back().what() != std::string_view(error.what())) {
        faults_.push_back(error);
      }
    }
  }

  void expect_data_files() const {
    if (file_.directory == nullptr) return;
    std::set<std::string> members;
    for (const Catalog::Place& place : catalog_.places) {
      if (is_data_file(place.file) && parent_of(place.file).empty()) {
        members.insert(parent_of(file_.member) + place.file);
      }
    }
    file_.directory->expect(std::vector(members.begin(), members.end()));
  }

  Source open_neighbour(const std::string& name) {
    try {
      return file_.neighbour(name);
    } catch (const Error& error) {
      if (!options_.tolerate_damage || error.kind() != Error::Kind::corrupt) throw;
      faults_.push_back(error);
      return {parent_of(file_.name) + name, absent_bytes(0, error)};
    }
  }

  // Places that shared their bytes would let a small file cost any amount of work.
  void claim(const Catalog::Place& place) {
    Opened& opened = data_files_[place.file];
    if (!opened.file) {
      opened.file = std::make_shared<DataFile>(open_neighbour(place.file), options_.limits);
      opened.unclaimed = opened.file->source().bytes->size();
    }
    if (!fits(place.offset, place.length, opened.file->source().bytes->size())) return;
    if (place.length > opened.unclaimed) {
      throw damaged(file_.name, "it lists more than " + quote(place.file) + " can hold");
    }
    opened.unclaimed -= place.length;
  }

  Source visit(std::size_t place) {
    is_visited_[place] = true;
    return data_files_.at(catalog_.places[place].file).file->at(catalog_.places[place]);
  }

  // Torch may unpickle what we have no use for, such as an empty chunk.
  void visit_the_rest() {
    for (std::size_t i = 0; i < catalog_.places.size(); ++i) {
      const Catalog::Place& place = catalog_.places[i];
      if (is_visited_[i] || data_files_.at(place.file).file->has_safetensors_at(place.offset)) {
        continue;
      }
      attempt([&] {
        torch::read_objects(file_.name, options_,
                            [&](torch::Rebuilder& with) { return read_object(visit(i), with); });
      });
    }
  }

  BytesPtr values_of(const Promise& promise, std::size_t place) {
    const Checked size = byte_count(promise.tensor.dtype, promise.tensor.shape);
    if (!size) throw damaged(file_.name, "the size of a chunk overflows");
    try {
      if (is_visited_[place]) throw damaged(file_.name, "two of its chunks overlap");
      is_visited_[place] = true;
      promise.file->at({{}, promise.place.offset, promise.place.length});
      // Only a broadcast or sparse chunk is larger than its place, and the limits must see it now.
      const std::uint64_t ratio = promise.place.is_compressed ? kUsualCompression : 1;
      const bool is_urgent =
          options_.tolerate_damage || options_.on_finding || *size / ratio > promise.place.length;
      return is_urgent ? open_chunk(promise, options_) : lazy_chunk(promise);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      if (error.kind() != Error::Kind::corrupt) {
        report_finding(options_, {Finding::Kind::unread, {}, error.what()});
      }
      return absent_bytes(*size, error);
    }
  }

  Tensor tensor_for(const Catalog::Entry& entry) {
    const DType dtype = torch::dtype_of_symbol(entry.dtype);
    if (!torch::holds(dtype)) {
      return torch::absent_tensor(
          DType::UNKNOWN, entry.shape,
          unsupported(file_.name, "has a tensor of the unknown dtype " + quote(entry.dtype)));
    }
    std::vector<Tile> tiles;
    for (const Catalog::Chunk& chunk : entry.chunks) {
      const Catalog::Place& place = catalog_.places[chunk.place];
      const Promise promise{data_files_.at(place.file).file,
                            place,
                            in_elements(chunk.start, dtype),
                            {entry.name, dtype, in_elements(chunk.shape, dtype), {}}};
      tiles.push_back({promise.start, promise.tensor.shape, values_of(promise, chunk.place)});
    }
    const Shape shape = in_elements(entry.shape, dtype);
    return {{}, dtype, shape, put_together(std::move(tiles), dtype, shape, file_.name, on_hole_)};
  }

  const ModelFile& file_;
  const OpenOptions& options_;
  Note on_hole_;
  Catalog catalog_;
  std::vector<bool> is_visited_;  // For each place.
  std::map<std::string, Opened> data_files_;
  std::vector<Error> faults_;
};

// With `use_collectives=False`, each rank writes "__0.metadata" beside its "__0_0.distcp".
std::optional<std::uint64_t> rank_of(const std::string& member) {
  static const RE2 pattern(R"(__(\d{1,6})(?:\.metadata|_\d+\.distcp))");
  std::uint64_t rank = 0;
  return RE2::FullMatch(base_name(member), pattern, &rank) ? std::optional(rank) : std::nullopt;
}

// Nothing records how many ranks there were. The last ones, if they are missing, leave a hole.
std::optional<Checkpoint> read_ranks(const ModelFile& any, const OpenOptions& options) {
  if (any.directory == nullptr || !any.directory->has_listing()) return std::nullopt;
  RankFiles catalogs;
  std::uint64_t count = 0;
  for (const std::string& name : listing_in(*any.directory, parent_of(any.member)).files) {
    const auto rank = rank_of(name);
    if (!rank) continue;
    count = std::max(count, *rank + 1);
    if (!is_data_file(name)) catalogs[*rank] = name;
  }
  if (catalogs.empty()) return std::nullopt;
  require_every_rank(*any.directory, catalogs, count);
  Catalog whole;
  std::set<std::string> copies;
  std::vector<std::string> files;
  for (const auto& entry : catalogs) {
    const Source source = any.neighbour(entry.second);
    files.push_back(source.name);
    for (std::string& name : merge_into(whole, read_catalog(source, options), source.name))
      copies.insert(std::move(name));
  }
  const Note on_hole("ranks_missing",
                     fmt::format("the files of rank {}, or of later ones, are missing.", count));
  const ModelFile first = ModelFile::in(*any.directory, parent_of(any.member) + catalogs.at(0));
  Checkpoint model = Reader(first, std::move(whole), options, on_hole).read();
  model.files.insert(model.files.begin() + 1, files.begin() + 1, files.end());
  if (!copies.empty()) {
    model.notes.add("copies_not_read", "several ranks saved " +
                                           quote_some(std::vector(copies.begin(), copies.end())) +
                                           ", of which the first rank's copy is read.");
  }
  return model;
}

Checkpoint read_by_catalog(const ModelFile& file, const OpenOptions& options) {
  if (!rank_of(file.member)) return Reader(file, read_catalog(file, options), options).read();
  // A scan meets the files of all ranks, and none of them is whole by itself.
  if (auto whole = options.on_finding ? read_ranks(file, options) : std::nullopt) return *whole;
  const Note part(
      kOneRank, "this is one rank's part of a checkpoint, whose folder opens as the whole.", true);
  Checkpoint model = Reader(file, read_catalog(file, options), options, part).read();
  if (rank_of(file.member) != 0U || file.has_neighbour("__1.metadata")) model.notes.add(part);
  return model;
}

Checkpoint read(const ModelFile& file, const OpenOptions& options) {
  if (looks_like_catalog(file.head)) return read_by_catalog(file, options);
  std::optional<Checkpoint> found =
      file.has_neighbour(kCatalogName)
          ? read_by_catalog(ModelFile::in(*file.directory, parent_of(file.member) + kCatalogName),
                            options)
          : read_ranks(file, options);
  if (!found) {
    throw damaged(file.name, "it needs the file '.metadata', which is not beside it",
                  "that file is hidden, so `cp *` leaves it behind. Torch writes it last, so the "
                  "save may also have been cut short.");
  }
  Checkpoint checkpoint = std::move(*found);
  if (std::ranges::count(checkpoint.files, file.name) == 0) {
    throw unsupported(file.name, "is no part of the checkpoint beside it",
                      "it may be left from an earlier one.");
  }
  return checkpoint;
}

// Trainers keep some of their state in files of their own, such as Megatron's common.pt.
Checkpoint with_note_on_others(Checkpoint checkpoint, std::span<const std::string> members) {
  std::vector<std::string> others;
  std::ranges::copy_if(members, std::back_inserter(others), [](const std::string& member) {
    return has_model_extension(member) && !is_data_file(member) && !is_safetensors_shard(member);
  });
  if (!others.empty()) {
    checkpoint.notes.add("files_passed_over",
                         "passed over what lies beside the distributed checkpoint: " +
                             quote_some(others) + ". Give its path to open it.");
  }
  return checkpoint;
}

// A file of chunks looks like its first chunk, so only its name can tell.
bool probe(const ModelFile& file) {
  return looks_like_catalog(file.head) || (file.directory != nullptr && is_data_file(file.member));
}

}  // namespace

Format format() {
  return {
      .info = {kName, "torch.distributed.checkpoint: a folder of chunks", {kDataExtension}},
      .probe_file = probe,
      .read_file = read,
      .shards = {.read_among = read_among,
                 .is_scanned_whole =
                     [](const std::string& file) {
                       return file.ends_with(kDataExtension) || rank_of(file).has_value();
                     }},
  };
}

std::optional<Checkpoint> read_among(const Directory& directory,
                                     std::span<const std::string> members,
                                     const OpenOptions& options) {
  std::map<std::string, std::string> found;  // For each folder, a member that leads to the rest.
  std::vector<std::string> shards;
  for (const std::string& member : members) {
    if (is_safetensors_shard(member)) shards.push_back(member);
    if (base_name(member) == kCatalogName && probe(ModelFile::in(directory, member))) {
      found[parent_of(member)] = member;
    } else if (is_data_file(member) || is_safetensors_shard(member)) {
      found.try_emplace(parent_of(member), member);
    }
  }
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) {
    throw unsupported(directory.name(), "holds several distributed checkpoints",
                      "unpack it, and give the folder of one.");
  }
  const std::string& member = found.begin()->second;
  if (!is_safetensors_shard(member)) {
    return with_note_on_others(read(ModelFile::in(directory, member), options), members);
  }
  // The shards of a single process hold whole tensors, and open as any others do.
  const auto process_of = [](const std::string& name) {
    return name.substr(0, name.rfind("-model-"));
  };
  require_whole_set(directory, shards, options);
  if (process_of(shards.back()).ends_with("shard-00001")) return std::nullopt;
  return with_note_on_others(read_safetensors_shards(directory, shards, options), members);
}

}  // namespace anyweights::dcp
