// A read-only subset of HDF5: all that Keras writes, and the numeric datasets that h5py writes.
//
// Nothing here opens another file. A link out of the file, storage outside it and a filter that
// would need a plugin are described to the caller, and never followed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights::hdf5 {

/// The type of the elements of a dataset or an attribute.
struct Type {
  enum class Kind : std::uint8_t { number, text, heap_text, opaque, other };

  Kind kind = Kind::other;
  std::string_view name;         ///< Of its class, for messages: "compound".
  DType dtype = DType::UNKNOWN;  ///< Of a number, unless its bits are laid out in an unusual way.
  std::uint32_t bytes = 0;
  bool big_endian = false;
};

struct Attribute {
  std::string name;
  bool is_list = false;
  /// At most one of these is set, and neither if the value is of another type.
  std::optional<std::vector<std::string>> texts{};
  std::optional<Tensor> numbers{};
};

struct ChunkGrid;

struct Dataset {
  Type type;
  Shape shape;
  /// Dense and little-endian, or absent with the reason. Null if the elements are neither numbers
  /// nor opaque, or if the dataset has no shape at all.
  BytesPtr data;
  std::uint64_t stored_bytes = 0;
  std::shared_ptr<const ChunkGrid> grid;  ///< If it is chunked.

  // What libhdf5 would reach for to read it.
  std::vector<std::string> external_files;
  std::vector<std::string> plugins;
  bool is_virtual = false;
};

struct Object {
  enum class Kind : std::uint8_t { group, dataset, named_type, alias, soft_link, external_link };

  Kind kind = Kind::group;
  std::string path;      ///< With no leading slash, so the root's is empty.
  std::string target{};  ///< Of a link, or of an alias: a second name of a group.
  std::vector<Attribute> attributes{};
  std::shared_ptr<const Dataset> dataset{};  ///< Shared by all the names of one dataset.
};

/// Where the superblock lies: at 0, or after a user block of 512, 1024, 2048... bytes.
std::optional<std::uint64_t> find_superblock(const Bytes& bytes);

/// Every object, the root first and each group before its members. Members stand in the order of
/// their names, with numbers compared by value.
std::vector<Object> walk(const Source& source, const Limits& limits);

}  // namespace anyweights::hdf5
