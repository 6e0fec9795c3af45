// Importance matrices from llama-imatrix: the mean square of what each column was multiplied with.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights::llm {

class ImportanceMatrix {
 public:
  /// Opens the GGUF form or the older one. Only headers are read.
  ImportanceMatrix(const std::string& path, const OpenOptions& options);

  /// A figure for each column of each matrix of `tensor`, or none if it has no entry. Throws if the
  /// entry does not fit.
  std::vector<float> of(const Tensor& tensor) const;

  /// The same for one matrix under its name in Hugging Face, which may be that of one expert.
  std::vector<float> of_hub_matrix(const Tensor& matrix) const;

  bool covers(const Tensor& tensor) const { return entries_.contains(tensor.name); }
  const std::string& path() const { return path_; }

  /// Says in `metadata` what the model was quantized with.
  void describe(Metadata& metadata) const;

 private:
  std::vector<float> figures_for(const Tensor& tensor, const BytesPtr& entry) const;

  // Only ratios within a matrix matter, so the counts that would make these means are not needed.
  std::map<std::string, BytesPtr> entries_;
  std::string path_;
};

/// Scales each run of `columns` into (0, 1]. A run of zeros, as of an expert that was never used,
/// becomes ones. Empty if a figure is negative or not finite.
std::vector<float> normalized(std::vector<float> importance, std::uint64_t columns);

}  // namespace anyweights::llm
