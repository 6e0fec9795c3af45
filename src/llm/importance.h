// Importance matrices: the mean square of the activations that each column is multiplied with.
// Those that we calibrate also hold the sensitivity of each row, and the correlations of the
// inputs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"
#include "views/fed_blocks.h"

namespace anyweights::llm {

/// What follows the name of a tensor in the file. docs/metadata.md has the last three.
namespace figures {
constexpr std::string_view kSquares = ".in_sum2";
constexpr std::string_view kCounts = ".counts";
constexpr std::string_view kSensitivity = ".sensitivity.v1";
constexpr std::string_view kVariance = ".variance.v1";
constexpr std::string_view kCorrelation = ".correlation.v1";
}  // namespace figures

/// How many correlations are stored for a matrix with so many columns.
std::uint64_t correlation_count(std::uint64_t columns);

class ImportanceMatrix {
 public:
  /// Opens the GGUF form or the older one. Only headers are read.
  ImportanceMatrix(const std::string& path, const OpenOptions& options);

  /// A figure for each column of each matrix of `tensor`, or none if it has no entry. Throws if the
  /// entry does not fit.
  std::vector<float> of(const Tensor& tensor) const;

  /// The same for one matrix under its name in Hugging Face, which may be that of one expert.
  std::vector<float> of_hub_matrix(const Tensor& matrix) const;

  /// For each row, twice the KL divergence that an error of 1 in each column causes. None if the
  /// file does not say.
  std::vector<float> sensitivity_of(const Tensor& tensor) const;

  /// The input variance of each column, on which `feedback_for` builds. Falls back to `of`.
  std::vector<float> variances_of(const Tensor& tensor) const;

  /// Null if the file has no covariance for the tensor. Calling it throws if that is damaged.
  FeedbackSource feedback_for(const Tensor& tensor) const;

  bool covers(const Tensor& tensor) const { return entries_.contains(tensor.name); }
  const std::string& path() const { return path_; }

  /// Says in `metadata` what the model was quantized with.
  void describe(Metadata& metadata) const;

 private:
  std::vector<float> figures_for(const Tensor& tensor, const BytesPtr& entry) const;

  /// Null if there is none. Throws unless it has `count` numbers.
  BytesPtr own_figures(const Tensor& tensor, std::string_view kind, std::uint64_t count) const;

  // Only ratios within a matrix matter, so the counts that would make these means are not needed.
  std::map<std::string, BytesPtr> entries_;
  std::map<std::string, Tensor> tensors_;  // All that the GGUF form has.
  std::string path_;
};

/// Scales each run of `columns` into (0, 1]. A run of zeros, as of an expert that was never used,
/// becomes ones. Empty if a figure is negative or not finite.
std::vector<float> normalized(std::vector<float> importance, std::uint64_t columns);

/// `values` must not be empty. Of an even number, this gives the upper of the middle two.
float median_of(std::vector<float> values);

}  // namespace anyweights::llm
