#include "formats/dcp/chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "codecs/json.h"
#include "codecs/zip.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/safetensors/safetensors.h"
#include "formats/torch/layouts.h"
#include "formats/torch/objects.h"
#include "io/compression.h"

namespace anyweights::dcp {
namespace {

constexpr std::string_view kShardingKey = "DCP_SHARDING_INFO";

std::uint64_t size_of(const Tensor& tensor) {
  return byte_count(tensor.dtype, tensor.shape).value_or(0);
}

// An archive of `torch.save` is always longer than its values, and safetensors is given as theirs.
bool is_in_safetensors(const Promise& promise) {
  return !promise.place.is_compressed && promise.place.length == size_of(promise.tensor);
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Tensor stored_tensor(const Promise& promise, const OpenOptions& options) {
  const DataFile& file = *promise.file;
  const std::string& name = file.source().name;
  const Source source = file.at(promise.place);
  if (is_in_safetensors(promise) && file.has_safetensors_at(promise.place.offset)) {
    const Piece& piece = file.piece(promise.place.offset, promise.tensor.name);
    if (piece.start == promise.start) return piece.tensor;
    throw damaged(name, "it lacks the chunk at " + shape_text(promise.start),
                  "in safetensors, torch keeps only one chunk of a tensor for each process.");
  }
  const Checkpoint saved = torch::read_objects(
      name, options, [&](torch::Rebuilder& with) { return read_object(source, with); });
  const auto* array = saved.state->as<Value::Array>();
  if (array == nullptr || array->tensor->quantization) {
    throw unsupported(name, "has a chunk that is not a plain tensor");
  }
  return *array->tensor;
}

class LazyChunk final : public Bytes {
 public:
  explicit LazyChunk(Promise promise)
      : Bytes(size_of(promise.tensor)), promise_(std::move(promise)) {}

  void verify() const override { values().verify(); }
  std::optional<Location> location() const override { return values().location(); }

  Traits traits() const override {
    Traits traits = promise_.file->source().bytes->traits();
    traits.checksummed |= !is_in_safetensors(promise_);
    return traits;
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    values().read(offset, out);
  }

  const Bytes& values() const {
    if (!is_open_) {
      const std::scoped_lock lock(mutex_);
      if (!values_) values_ = open_chunk(promise_, {promise_.file->limits()});
      is_open_ = true;
    }
    return *values_;
  }

  Promise promise_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_open_ = false;
  mutable BytesPtr values_;
};

}  // namespace

std::map<std::string, Piece> read_pieces(const Source& source, const OpenOptions& options) {
  Checkpoint stored = safetensors::read_as_stored(source, {options.limits});
  const std::string* text = stored.metadata.find(kShardingKey);
  if (text == nullptr) throw damaged(source.name, "it does not say where its chunks belong");
  std::map<std::string_view, Json> listed;
  const Json sharding({source.name, own_bytes(*text)}, options.limits);
  for (const auto& [name, entry] : sharding.members()) listed[name] = entry["saved_offsets"];

  std::map<std::string, Piece> pieces;
  for (const Tensor& tensor : stored.tensors) {
    const Json offsets = listed[tensor.name];
    Shape start;
    for (const Json& offset : offsets.items()) {
      if (const auto count = offset.count()) start.push_back(*count);
    }
    if (!offsets.is_list() || start.size() != tensor.shape.size()) {
      throw damaged(source.name,
                    "it does not say where its chunk of " + quote(tensor.name) + " belongs");
    }
    if (!start.empty()) {
      start.back() = checked_multiply(start.back(), info(tensor.dtype).block_elements)
                         .value_or(~std::uint64_t{0});
    }
    pieces[tensor.name] = {std::move(start), tensor};
  }
  return pieces;
}

Value* read_object(const Source& source, torch::Rebuilder& rebuilder) {
  const std::string head = read_string(*source.bytes, 0, 32);
  if (torch::looks_like_legacy_stream(head)) return torch::read_legacy_stream(source, rebuilder);
  if (!looks_like_zip(head)) {
    throw damaged(source.name, "no saved object starts where the checkpoint's metadata says",
                  "the files may be of different checkpoints.");
  }
  const Archive archive(source.name, read_zip(source, rebuilder.arena().limits()));
  const auto top = torch::find_top_folder(archive, "data.pkl");
  // Torch would hand this to its TorchScript loader, and run the code in it.
  if (top && archive.contains(*top + "constants.pkl")) {
    throw unsupported(source.name, "has a TorchScript program in the place of a saved object");
  }
  return torch::read_saved_zip(archive, rebuilder);
}

Source DataFile::at(const Catalog::Place& place) const {
  if (const Error* absence = source_.bytes->absence()) throw Error(*absence);
  if (!fits(place.offset, place.length, source_.bytes->size())) {
    throw cut_short(source_.name,
                    fmt::format("it has {}, and a chunk of {} should start at byte {}",
                                counted(source_.bytes->size(), "byte"),
                                counted(place.length, "byte"), grouped(place.offset)));
  }
  const Source stored{source_.name, subrange(source_.bytes, place.offset, place.length)};
  // What is compressed is a zip, which is read from its end.
  return place.is_compressed ? decompress(stored, limits_) : stored;
}

bool DataFile::has_safetensors_at(std::uint64_t offset) const {
  constexpr std::string_view kHighBytesAndBrace("\0\0\0\0{", 5);
  const std::string head = read_string(*source_.bytes, offset, safetensors::kLengthBytes + 1);
  return head.size() > safetensors::kLengthBytes && head.ends_with(kHighBytesAndBrace) &&
         !looks_like_zip(head) && !head.starts_with("\x80\x02\x8a");
}

const Piece& DataFile::piece(std::uint64_t offset, const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  if (!pieces_offset_) {
    pieces_ = read_pieces(at({{}, offset, source_.bytes->size() - offset}), {limits_});
    pieces_offset_ = offset;
  }
  const auto found = pieces_.find(name);
  if (pieces_offset_ != offset || found == pieces_.end()) {
    throw damaged(source_.name, "it lacks its chunk of " + quote(name));
  }
  return found->second;
}

BytesPtr open_chunk(const Promise& promise, const OpenOptions& options) {
  const Tensor& wanted = promise.tensor;
  const Tensor found = stored_tensor(promise, options);
  if (const Error* absence = found.data->absence()) throw Error(*absence);
  if (found.dtype != wanted.dtype || squeezed(found.shape) != squeezed(wanted.shape)) {
    throw damaged(
        promise.file->source().name,
        fmt::format("the chunk at {} is {} {}, but should be {} {}", shape_text(promise.start),
                    info(found.dtype).name, shape_text(found.shape), info(wanted.dtype).name,
                    shape_text(wanted.shape)),
        "the files may be of different checkpoints.");
  }
  return found.data;
}

BytesPtr lazy_chunk(Promise promise) { return std::make_shared<LazyChunk>(std::move(promise)); }

BytesPtr put_together(std::vector<Tile> tiles, DType dtype, const Shape& shape,
                      const std::string& file, const Note& on_hole) {
  const Checked size = byte_count(dtype, shape);
  if (!size)
    throw damaged(file, "the size of a tensor of shape " + shape_text(shape) + " overflows");
  Checked covered = 0;
  for (const Tile& tile : tiles) covered = checked_add(covered, tile.data->size());
  if (covered == size) {
    if (BytesPtr data = assembled(std::move(tiles), shape)) return data;
  }
  const std::string detail =
      covered && covered < size
          ? fmt::format("its chunks leave a hole: they cover {} of its {}", grouped(*covered),
                        counted(*size, "byte"))
          : "its chunks overlap, or do not divide " + shape_text(shape) + " by straight cuts";
  return absent_bytes(*size, damaged(file, detail, covered && covered < size ? on_hole : Note()));
}

}  // namespace anyweights::dcp
