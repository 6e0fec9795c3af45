#pragma once

#include <cstdint>
#include <memory>

#include "io/directory.h"

namespace anyweights {

struct Limits;

/// What a file may still unpack to under `Limits::compression_ratio`. Everything inside the file
/// draws on one budget, or else each level of nesting would multiply the ratio. Copies share
/// it, and belong to one thread.
class UnpackBudget {
 public:
  /// Outside of any compressed file or archive.
  UnpackBudget() = default;

  /// This one if we are inside some file already, or else a new one for `wrapper`.
  UnpackBudget entering(const Source& wrapper, const Limits& limits) const;

  /// Both throw once it is used up.
  void spend(std::uint64_t bytes) const;
  /// Spends what `members` hold beyond the size of `archive`.
  void spend(const Source& archive, const Archive::Members& members) const;

 private:
  struct Account;
  std::shared_ptr<Account> account_;
};

}  // namespace anyweights
