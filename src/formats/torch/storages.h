// Torch keeps values in flat storages, and a tensor is a strided window on one.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>

#include "core/arena.h"
#include "formats/torch/types.h"
#include "views/strided.h"

namespace anyweights::torch {

/// A storage, as the one-dimensional tensor of all that `bytes` holds.
Tensor make_storage(BytesPtr bytes, StorageType type, bool big_endian);

/// A tensor of this dtype and shape whose values cannot be had.
Tensor absent_tensor(DType dtype, Shape shape, const Error& reason);

/// A tensor that was saved with a dtype and a shape, and no values.
Tensor valueless_tensor(DType dtype, Shape shape, const std::string& file);

/// `tensor`, or an absent one if it grows from `stored_bytes` to more than the limit.
Tensor within_expansion_limit(Tensor tensor, std::uint64_t stored_bytes, const Arena& arena);

Value::Array array_of(Tensor tensor);

struct Window {
  DType dtype = DType::UNKNOWN;
  Layout layout;
  bool big_endian = false;
  /// Torch conjugates and negates lazily: with these set, the stored numbers are not the values.
  bool conjugate = false;
  bool negative = false;
};

/// Makes tensors from windows. The same window on the same storage always gives the same `data`,
/// which is what ties weights.
class Windows {
 public:
  explicit Windows(const Arena& arena) : arena_(arena) {}

  Tensor open(const BytesPtr& storage, const Window& window);

 private:
  using Key =
      std::tuple<BytesPtr, DType, std::uint64_t, Shape, std::vector<std::int64_t>, bool, bool>;

  const Arena& arena_;
  std::map<Key, BytesPtr> opened_;
};

}  // namespace anyweights::torch
