#include "io/unpack_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights {
namespace {

// bzip2 packs zeros a million to one, so an honest file of this size may have any ratio.
constexpr std::uint64_t kAlwaysAllowed = 256 << 20;
constexpr std::uint64_t kEndless = std::numeric_limits<std::uint64_t>::max();

}  // namespace

struct UnpackBudget::Account {
  std::string file;
  Limits limits;
  std::uint64_t stored = 0;
  std::uint64_t allowed = 0;
  std::uint64_t spent = 0;
};

UnpackBudget UnpackBudget::entering(const Source& wrapper, const Limits& limits) const {
  if (account_) return *this;
  const std::uint64_t stored = wrapper.bytes->size();
  const std::uint64_t allowed =
      std::max(std::min(kAlwaysAllowed, limits.expanded_bytes),
               checked_multiply(stored, limits.compression_ratio).value_or(kEndless));
  UnpackBudget fresh;
  fresh.account_ = std::make_shared<Account>(Account{wrapper.name, limits, stored, allowed});
  return fresh;
}

void UnpackBudget::spend(std::uint64_t bytes) const {
  if (!account_) return;
  auto& [file, limits, stored, allowed, spent] = *account_;
  spent = checked_add(spent, bytes).value_or(kEndless);
  if (spent <= allowed) return;
  throw over_limit(
      file, fmt::format("its {} unpack to over {}", human_bytes(stored), human_bytes(allowed)),
      limits, &Limits::compression_ratio);
}

void UnpackBudget::spend(const Source& archive, const Archive::Members& members) const {
  std::uint64_t total = 0;
  for (const auto& [name, bytes] : members) {
    if (bytes->absence() == nullptr) total = checked_add(total, bytes->size()).value_or(kEndless);
  }
  spend(total - std::min(total, archive.bytes->size()));
}

}  // namespace anyweights
