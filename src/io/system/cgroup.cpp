#include "io/system/cgroup.h"

#include <algorithm>
#include <cmath>
#include <fstream>

namespace anyweights::os {
namespace {

constexpr double kNoQuota = 1 << 20;

// In cores. With no quota, version 2 says "max" and version 1 says -1.
double quota_in(const std::string& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kNoQuota;
}

}  // namespace

std::optional<unsigned> cgroup_cores(const std::string& membership, const std::string& mount) {
  double cores = kNoQuota;
  std::ifstream lines(membership);
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = is_version_2 ? mount : mount + "/cpu";
    // A container may be told the host's name for its group, and have that group as its root.
    cores = std::min(cores, quota_in(root));
    for (; group.starts_with('/'); group.resize(group.rfind('/')))
      cores = std::min(cores, quota_in(root + group));
  }
  if (cores >= kNoQuota) return std::nullopt;
  return static_cast<unsigned>(std::ceil(cores));
}

}  // namespace anyweights::os
