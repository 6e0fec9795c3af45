// One output, written by several processes. Each has laid all of it out, and fills whole files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "io/output.h"
#include "io/team/sync.h"

namespace anyweights {

/// How many values a cast has lost, under keys that stand for a tensor and a kind of loss.
using LossCounts = std::map<std::string, std::uint64_t>;

struct TeamWritten : Written {
  LossCounts losses{};  ///< In all files, whichever process or run wrote them.
  Notes notes{};
};

/// Gives the files that `write_output` would. `choices` stands for the options that decide the
/// values, and must be the same on every process. `losses` gives this process's counts so far.
TeamWritten write_as_team(const Output& output, const SaveOptions& options, TeamSync& sync,
                          const std::string& choices, const std::function<LossCounts()>& losses);

}  // namespace anyweights
