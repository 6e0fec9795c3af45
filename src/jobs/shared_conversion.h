#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "anyweights/convert.h"
#include "io/team/output.h"
#include "transform/cast.h"

namespace anyweights {

/// What `convert` adds for a team: it says where the values come from, so that a second run knows
/// which shards it may keep, and it gathers the overflows that each process met.
class SharedConversion {
 public:
  /// Must be made before the input is opened. Both arguments must outlive it.
  SharedConversion(TeamSync& sync, const ConvertOptions& options);

  /// Names the files that were opened, and the folder whose configuration may have been read.
  void reads_from(const Checkpoint& model, const std::optional<std::string>& folder);

  /// Fills in the report's files and overflows, and adds to its notes. `casts` may be null.
  void write(const Output& output, const CastPlan* casts, ConvertReport& report) const;

 private:
  TeamSync& sync_;
  const ConvertOptions& options_;
  std::timespec started_{};
  std::optional<std::string> input_;
};

}  // namespace anyweights
