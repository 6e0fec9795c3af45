#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"

namespace anyweights {

/// A `Team` that moves in steps, and fails as one.
class TeamSync {
 public:
  explicit TeamSync(Team team);

  unsigned rank() const { return team_.rank; }
  unsigned size() const { return team_.size; }
  const std::string& resume_key() const { return team_.resume_key; }
  bool leads() const { return team_.rank == 0; }

  /// Runs `work`, waits for the others, and gives what it returned on each. If it throws on any
  /// process, this throws on all. Steps nest: a failure between the inner ones meets the others
  /// wherever they wait next.
  std::vector<std::string> step(const std::function<std::string()>& work);

 private:
  std::vector<std::string> meet(const std::string& message, const std::exception_ptr& own_failure);

  Team team_;
  std::exception_ptr shared_;  // The last failure that all the processes know of.
};

/// Any texts as one, and back.
std::string pack(std::span<const std::string> texts);
std::vector<std::string> unpack(std::string_view packed);

/// Runs `work`, which comes before a team's first step. If it throws, the others learn of it there.
void share_any_failure(const std::optional<Team>& team, const std::function<void()>& work);

}  // namespace anyweights
