#pragma once

#include <optional>
#include <string>

namespace anyweights::os {

/// The tightest CPU quota of a process's control groups and their parents, rounded up to whole
/// cores. Empty if there is none. A container with a quota still sees every core of its host.
///
/// `membership` is the process's file `cgroup`, and `mount` is where the groups of version 2, or
/// the controllers of version 1, are mounted.
std::optional<unsigned> cgroup_cores(const std::string& membership, const std::string& mount);

}  // namespace anyweights::os
