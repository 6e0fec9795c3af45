#include "formats/dcp/dcp.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/dcp/chunks.h"
#include "formats/dcp/nesting.h"
#include "formats/dcp/safetensors_shards.h"
#include "formats/torch/objects.h"
#include "formats/torch/types.h"

namespace anyweights::dcp {
namespace {

constexpr std::string_view kDataExtension = ".distcp";
constexpr const char* kCatalogName = ".metadata";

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
  Reader(const ModelFile& file, const OpenOptions& options)
      : file_(file),
        options_(options),
        catalog_(read_catalog(file, options)),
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
      visit(place);
      // Only a broadcast or sparse chunk is larger than its place, and the limits must see it now.
      const bool is_urgent =
          options_.tolerate_damage || options_.on_finding || *size > promise.place.length;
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
    return {{}, dtype, shape, put_together(std::move(tiles), dtype, shape, file_.name)};
  }

  const ModelFile& file_;
  const OpenOptions& options_;
  Catalog catalog_;
  std::vector<bool> is_visited_;  // For each place.
  std::map<std::string, Opened> data_files_;
  std::vector<Error> faults_;
};

Error without_catalog(const ModelFile& data) {
  if (data.has_neighbour("__0.metadata")) {
    return unsupported(data.name,
                       "was saved with use_collectives=False, as a checkpoint for each process",
                       "give the path of one of them, such as __0.metadata.");
  }
  return damaged(data.name, "it needs the file '.metadata', which is not beside it",
                 "that file is hidden, so `cp *` leaves it behind. Torch writes it last, so the "
                 "save may also have been cut short.");
}

Checkpoint read(const ModelFile& file, const OpenOptions& options) {
  if (looks_like_catalog(file.head)) return Reader(file, options).read();
  if (!file.has_neighbour(kCatalogName)) throw without_catalog(file);
  const ModelFile catalog = ModelFile::in(*file.directory, parent_of(file.member) + kCatalogName);
  Checkpoint checkpoint = Reader(catalog, options).read();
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
                     [](const std::string& file) { return file.ends_with(kDataExtension); }},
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
  if (process_of(shards.back()).ends_with("shard-00001")) return std::nullopt;
  return with_note_on_others(read_safetensors_shards(directory, shards, options), members);
}

}  // namespace anyweights::dcp
