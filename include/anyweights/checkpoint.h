#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"
#include "anyweights/error.h"

namespace anyweights {

struct Quantization;
struct Value;

/// Cheap to copy, and usable after the `Checkpoint` that it came from is gone.
struct Tensor {
  std::string name;
  DType dtype = DType::UNKNOWN;
  Shape shape;
  /// Never null. Always dense, row-major and little-endian, however the file stores it.
  BytesPtr data;
  /// Set if `data` holds integers that stand for real numbers.
  std::shared_ptr<const Quantization> quantization{};
};

/// real = (integer - zero_point) * scale
struct Quantization {
  Tensor scale;
  Tensor zero_point;
  /// The dimension that `scale` and `zero_point` run along, unless they are scalars.
  std::optional<std::uint64_t> axis;
};

/// Text keys and values, in file order.
struct Metadata {
  struct Entry {
    std::string key;
    std::string text;
  };

  std::vector<Entry> entries;
  /// Whether a file has a metadata section even though it has no entries.
  bool declared = false;

  const std::string* find(std::string_view key) const;
  void set(std::string_view key, std::string text);
  void erase(std::string_view key);
};

/// A model as every format opens: a plain value whose tensors are read on demand.
struct Checkpoint {
  std::string path;                ///< What was opened, for messages.
  std::string format;              ///< A name from `formats()`.
  std::string layout;              ///< For people: "zip", "legacy tar", "3 shards".
  std::vector<std::string> files;  ///< The file that was opened, then any shards.

  std::vector<Tensor> tensors;  ///< In file order, with distinct names.
  Metadata metadata;

  /// The objects around the tensors, as they were saved. Null for a flat format.
  std::shared_ptr<const Value> state;
  /// The names of the parts of `state` that `tensors` does not cover.
  std::vector<std::string> extras;
  /// If the file holds more than weights: the key under which the weights seem to lie.
  std::optional<std::string> weights_root;

  /// If the model is an archive: every member of it, tensor or not, so that all can be verified.
  std::vector<BytesPtr> members;

  /// What a user should be told about the file, short of damage.
  std::vector<std::string> notes;
  /// Damage that `OpenOptions::tolerate_damage` let pass.
  std::vector<Error> faults;

  /// Throws if there is no such tensor. Takes linear time.
  const Tensor& at(std::string_view name) const;
};

/// For each tensor, the index of the first that it is tied to, or else its own. Tied tensors are
/// one tensor under several names: they share `data`, dtype and shape.
std::vector<std::size_t> find_ties(std::span<const Tensor> tensors);

/// `count` indices along one dimension: `start`, `start + step`, and so on.
struct Range {
  std::uint64_t start = 0;
  std::uint64_t count = 0;
  std::int64_t step = 1;
};

/// A lazy part of `tensor`, of the same rank. Dimensions past `ranges` are taken whole.
Tensor slice(const Tensor& tensor, std::span<const Range> ranges);

/// Reads each tensor into aligned memory of its own, on all cores, and compares checksums unless
/// `verify` is false. Tied tensors share one buffer.
std::vector<Buffer> load(std::span<const Tensor> tensors, const Execution& execution = {},
                         bool verify = true);

/// The same with no copy for each tensor that lies in a file as it is, aligned to its elements.
/// Those are mapped as by `Bytes::map`, and `verify` applies only to the others.
std::vector<Buffer> map(std::span<const Tensor> tensors, const Execution& execution = {},
                        bool verify = true);

/// Fills `out` from `offset` of the tensor's data, on all cores.
void read(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out,
          const Execution& execution = {});

}  // namespace anyweights
