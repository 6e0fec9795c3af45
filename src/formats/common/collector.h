#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"
#include "core/bytes.h"
#include "core/names.h"

namespace anyweights {

/// Builds a `Checkpoint` from tensors that a file declares one at a time, each with a name, a type
/// and a shape, as graphs and tables do.
class Collector {
 public:
  /// Gives the `size` bytes of a tensor, or throws the reason why it has none.
  using Describe = std::function<BytesPtr(std::uint64_t size)>;

  Collector(std::string file, const OpenOptions& options)
      : file_(std::move(file)), options_(options) {}

  const std::string& file() const { return file_; }
  const OpenOptions& options() const { return options_; }
  const Limits& limits() const { return options_.limits; }
  Checkpoint& checkpoint() { return checkpoint_; }

  /// Throws if a dimension is negative, or if there are too many or they are too large.
  Shape shape_of(std::span<const std::int64_t> dimensions) const;

  /// A name that is taken gets a number. If `describe` throws, the tensor is listed as absent.
  void add(const std::string& name, DType dtype, Shape shape, const Describe& describe);

  /// Lists a tensor whose type has the number `type` in its format, and no `DType`.
  void add_unknown(const std::string& name, std::uint64_t type, Shape shape);

  /// Lists what is not a tensor of numbers.
  void add_extra(const std::string& name);

  /// Each text is noted once.
  void note(std::string code, std::string text);

  /// Throws if `stored` bytes may not stand for `size`.
  void allow_growth(std::uint64_t stored, std::uint64_t size) const;

 private:
  std::string claim(const std::string& name);

  std::string file_;
  const OpenOptions& options_;
  Checkpoint checkpoint_;
  DistinctNames names_;
  std::uint64_t name_bytes_ = 0;
};

/// The error for a tensor whose values take `found` bytes where its shape needs `size`.
Error wrong_size(const std::string& file, std::uint64_t found, std::uint64_t size);

/// The error for a tensor of `size` bytes from `offset` that does not lie within `file`.
Error runs_past(const Source& file, std::uint64_t offset, std::uint64_t size);

/// Leaves what `Metadata::set` would have made of the entries. That takes linear time for each, so
/// a reader appends all that a file lists, and then calls this.
void drop_repeated_keys(Metadata& metadata);

}  // namespace anyweights
