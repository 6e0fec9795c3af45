// What `inspect` says of a model that is in a quantization scheme.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "anyweights/anyweights.h"
#include "anyweights/json_writer.h"

namespace anyweights::cli {

class SchemeSummary {
 public:
  SchemeSummary() = default;
  /// For a whole model, before any selection. One that cannot be decoded gets a note.
  explicit SchemeSummary(Checkpoint& model);

  /// The real weights that a tensor stands for. Of those of one weight, only the first counts.
  std::uint64_t parameters_of(const Tensor& tensor) const;

  /// One for each kind of weight.
  std::vector<std::string> lines() const;

  /// Adds the member "quantization", unless there is no scheme.
  void write(JsonWriter& json) const;

 private:
  struct Kind {
    std::string scheme;
    std::uint64_t weights = 0;
    std::uint64_t parameters = 0;
    std::uint64_t bytes = 0;

    double bits() const { return 8 * static_cast<double>(bytes) / static_cast<double>(parameters); }
  };

  std::vector<Kind> kinds_;
  std::map<BytesPtr, std::uint64_t> parameters_;
  bool is_unknown_ = false;
};

}  // namespace anyweights::cli
