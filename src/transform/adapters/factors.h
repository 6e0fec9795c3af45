// From the tensors of a module to what is added to a weight, with every shape checked.
#pragma once

#include <optional>
#include <set>
#include <string_view>

#include "transform/adapters/adapter.h"

namespace anyweights::adapters {

/// F32 matrices, whose product is added to a weight as that is stored.
struct Factors {
  Tensor left;
  Tensor right;

  Factors transposed() const;
  bool fits(std::uint64_t rows, std::uint64_t columns) const {
    return left.shape[0] == rows && right.shape[1] == columns;
  }
};

/// Hands out the tensors of a module as F32, and records which have been taken.
class Parts {
 public:
  Parts(const Module& module, std::string file) : module_(module), file_(std::move(file)) {}

  bool has(std::string_view role) const { return module_.find(role) != nullptr; }
  /// Throws if there is none, or if it is empty.
  Tensor take(std::string_view role);
  /// The same, with all dimensions but the first flattened into one.
  Tensor matrix(std::string_view role);

  /// Two parts as they are stored, which must be [any, rank] and [rank, any].
  Factors pair(std::string_view left, std::string_view right);

  /// Those of a LoRA, as [outputs, rank] and [rank, inputs]. Empty if the module is none.
  std::optional<Factors> lora();

  /// The whole difference of a LoHa or a LoKr for a weight of this shape, or null.
  BytesPtr dense(std::uint64_t rows, std::uint64_t columns);

  /// Throws if a part has not been taken.
  void require_all_taken() const;

  /// "FILE has KEY SHAPE, and ..., which DETAIL."
  Error misfit(std::string_view detail) const;

 private:
  Factors checked(Factors factors) const;
  Factors around_core(std::string_view up, std::string_view core, std::string_view down,
                      bool up_is_transposed);
  Tensor multiplied(std::string_view start);

  const Module& module_;
  std::string file_;
  std::set<std::string, std::less<>> taken_;
};

/// `count` rows of a matrix.
Tensor rows_of(const Tensor& matrix, std::uint64_t first, std::uint64_t count);

}  // namespace anyweights::adapters
