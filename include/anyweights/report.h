// Reports as web pages and as JSON.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "anyweights/check.h"
#include "anyweights/convert.h"

namespace anyweights {

class JsonWriter;

/// What `anyweights convert --json` prints.
std::string to_json(const ConvertReport& report);

/// The results of a scan as SARIF 2.1, which code scanning services read. The file appears whole or
/// not at all. Throws if `path` holds anything but an earlier one.
void write_sarif(const ScanResults& results, const std::string& path);

/// Writes the member "tensors". `hashes` and `values` are empty, or have an item for each tensor.
void write_tensors(JsonWriter& json, std::span<const Tensor> tensors,
                   std::span<const std::string> hashes = {},
                   std::span<const std::optional<Statistics>> values = {});

/// Writes the members "notes" and "note_codes".
void write_notes(JsonWriter& json, const Notes& notes);

/// A web page: one file that fetches nothing, and appears whole or not at all. A URL is shown
/// without its credentials and its query.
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
