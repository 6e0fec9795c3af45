// Reports as web pages. Each is one file that fetches nothing, and appears whole or not at all.
// A URL is shown without its credentials and its query.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "anyweights/check.h"

namespace anyweights {

class ReportFile {
 public:
  /// Writes nothing yet. Throws if `path` holds anything but an earlier report, unless `force`.
  explicit ReportFile(std::string path, bool force = false);

  /// Where the bytes are, every tensor, the metadata, and what a scan finds at `source`, from
  /// which `model` was opened. `values` is empty, or what `statistics` gave for its tensors.
  void write(const std::string& source, const Checkpoint& model,
             std::span<const std::optional<Statistics>> values, const Limits& limits = {},
             const Execution& execution = {}) const;

  /// The error between two models, layer by layer. `a` and `b` are where they came from.
  void write(const DiffReport& report, const std::string& a, const std::string& b) const;

 private:
  std::string path_;
  bool replace_;
};

}  // namespace anyweights
