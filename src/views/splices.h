#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/checksum.h"
#include "io/output.h"

namespace anyweights {

/// Other bytes for some ranges of a source. Offsets are always those of the source as it is.
class Splices {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;

    std::uint64_t end() const { return offset + size; }
    auto operator<=>(const Range&) const = default;
  };

  explicit Splices(BytesPtr source) : source_(std::move(source)) {}

  const BytesPtr& source() const { return source_; }
  Range whole() const { return {0, source_->size()}; }

  /// Puts `data`, of any size, in the place of `range` and of the splices that lie within it.
  /// The range is not empty. Throws if it cuts through a splice.
  void replace(Range range, BytesPtr data, std::optional<std::string> tensor = {});
  void replace(Range range, OutputFile::Part part);

  /// Adds bytes after the end. Only `parts()` shows them.
  void append(BytesPtr data) { appended_.push_back(std::move(data)); }

  /// The CRC of what `range` now becomes, which is taken as the output is written.
  std::shared_ptr<RunningCrc> checksum(Range range, RunningCrc::Kind kind);

  bool touches(Range range) const;

  /// Whether a splice within `range` has another size than what it replaces.
  bool resizes(Range range) const;

  /// What the source becomes.
  std::vector<OutputFile::Part> parts() const;

  /// What `range` becomes. If that is one splice or no splice, it keeps its location.
  BytesPtr bytes(Range range) const;

 private:
  struct Splice {
    Range range;
    OutputFile::Part part;
  };

  /// The splices that overlap `range`.
  auto overlapping(Range range) const;
  std::vector<OutputFile::Part> parts_of(Range range) const;

  BytesPtr source_;
  std::map<std::uint64_t, Splice> by_end_;
  std::vector<BytesPtr> appended_;
};

}  // namespace anyweights
