// A chunk is a whole file of `torch.save` by itself, or else a tensor of a safetensors file that
// ends its `.distcp` file. A large checkpoint has a hundred thousand of them, and a process that
// loads its share needs few, so each is opened only when it is first read.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "formats/dcp/catalog.h"
#include "formats/torch/rebuilder.h"
#include "views/assembled.h"

namespace anyweights::dcp {

/// A box of a tensor, and where in the tensor it starts.
struct Piece {
  Shape start;
  Tensor tensor;
};

/// The pieces in a safetensors file that torch wrote, by the names of their tensors.
std::map<std::string, Piece> read_pieces(const Source& source, const OpenOptions& options);

/// The root of the `torch.save` file `source`.
Value* read_object(const Source& source, torch::Rebuilder& rebuilder);

/// One `.distcp` file. Thread-safe.
class DataFile {
 public:
  DataFile(Source source, const Limits& limits) : source_(std::move(source)), limits_(limits) {}

  const Source& source() const { return source_; }
  const Limits& limits() const { return limits_; }

  /// Unpacked, if it is compressed. Throws unless the file reaches to the end of `place`.
  Source at(const Catalog::Place& place) const;

  bool has_safetensors_at(std::uint64_t offset) const;
  const Piece& piece(std::uint64_t offset, const std::string& name) const;

 private:
  Source source_;
  Limits limits_;
  mutable std::mutex mutex_;
  mutable std::optional<std::uint64_t> pieces_offset_;
  mutable std::map<std::string, Piece> pieces_;
};

/// What the catalog promises of a chunk.
struct Promise {
  std::shared_ptr<const DataFile> file;
  Catalog::Place place;
  Shape start;
  Tensor tensor;  ///< With no data. Its size in bytes has been checked.
};

/// The values of the chunk. Throws if they are not what was promised.
BytesPtr open_chunk(const Promise& promise, const OpenOptions& options);

/// The same, put off until they are read.
BytesPtr lazy_chunk(Promise promise);

/// The values of a tensor of `shape`. They are absent if the tiles overlap or leave a hole,
/// for which `on_hole` is the hint.
BytesPtr put_together(std::vector<Tile> tiles, DType dtype, const Shape& shape,
                      const std::string& file, const Note& on_hole = {});

}  // namespace anyweights::dcp
