#include "llm/costs.h"

#include <algorithm>
#include <numeric>

#include "core/errors.h"
#include "io/pump.h"
#include "kernels/cast.h"
#include "kernels/quantize.h"
#include "views/blocks.h"

namespace anyweights::llm {
namespace {

// Enough to estimate an error within a few percent. The errors of two types differ by a third or
// more.
constexpr std::uint64_t kSampledWeights = 16 << 10;
constexpr std::uint64_t kFewestRows = 4;
// Of a row that is longer, only the start is looked at.
constexpr std::uint64_t kLongestRow = 64 << 10;

// Evenly spaced along the sum of `sensitivity`, or along the rows if that is empty.
std::vector<std::uint64_t> sampled_rows(std::uint64_t rows, std::uint64_t count,
                                        const std::vector<float>& sensitivity, double total) {
  std::vector<std::uint64_t> sampled(count);
  std::uint64_t row = 0;
  double passed = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(count);
    if (total == 0) row = static_cast<std::uint64_t>(share * static_cast<double>(rows));
    for (; total > 0 && row + 1 < rows && passed + sensitivity[row] < share * total; ++row)
      passed += sensitivity[row];
    sampled[i] = row;
  }
  return sampled;
}

// A few inputs are huge for the first token alone, and any type can be fitted to those. Variances
// are capped at this value, so that they do not hide the errors for all other tokens.
float variance_cap(std::span<const float> variances) {
  constexpr float kMostOverMedian = 30;
  return median_of({variances.begin(), variances.end()}) * kMostOverMedian;
}

// Some rows of a matrix, with what an error in each weight costs.
class RowSample {
 public:
  RowSample(const Tensor& tensor, const ImportanceMatrix* matrix, const Prior& prior)
      : columns_(std::min(tensor.shape.back(), kLongestRow)) {
    const std::uint64_t length = tensor.shape.back();
    const std::uint64_t rows = element_count(tensor.shape).value_or(0) / length;
    const std::vector<float> sensitivity =
        matrix != nullptr ? matrix->sensitivity_of(tensor) : std::vector<float>();
    total_ = std::accumulate(sensitivity.begin(), sensitivity.end(), 0.0);
    const std::vector<float> variances = matrix != nullptr && matrix->covers(tensor)
                                             ? matrix->variances_of(tensor)
                                             : prior.importance;
    std::vector<float> remaining = variances;
    if (const FeedbackSource source = matrix != nullptr ? matrix->feedback_for(tensor) : nullptr) {
      auto place = remaining.begin();
      for (const kernels::Feedback& span : source())
        place = std::ranges::copy(span.importance, place).out;
    }
    const BytesPtr floats = as_floats(tensor).data;
    const std::uint64_t count = std::min(rows, std::max(kFewestRows, kSampledWeights / columns_));
    weights_.resize(count * columns_);
    for (std::vector<float>* each : {&importance_, &variances_, &remaining_})
      each->assign(weights_.size(), 1);
    std::size_t at = 0;
    for (const std::uint64_t row : sampled_rows(rows, count, sensitivity, total_)) {
      floats->read(row * length * sizeof(float),
                   std::as_writable_bytes(std::span(weights_).subspan(at, columns_)));
      if (!variances.empty()) {
        const std::uint64_t start = row / (rows / (variances.size() / length)) * length;
        const std::span<const float> own = std::span(variances).subspan(start, columns_);
        const float most = is_measured() ? 1 : variance_cap(own);
        for (std::size_t i = 0; i < columns_; ++i) {
          importance_[at + i] = remaining[start + i];
          variances_[at + i] = std::min(own[i], most);
          remaining_[at + i] = remaining[start + i] * (variances_[at + i] / own[i]);
        }
      }
      at += columns_;
    }
    is_weighted_ = !variances.empty();
    largest_ = kernels::largest_magnitude(weights_);
    require_finite(largest_);
  }

  bool is_measured() const { return total_ > 0; }
  bool fits(DType dtype) const { return largest_ <= range_of(dtype); }

  double divergence_of(DType dtype, const Prior& prior) const {
    const std::vector<float> rounded = rounded_to(dtype);
    const std::vector<float>& costs = kernels::takes_feedback(dtype) ? remaining_ : variances_;
    double errors = 0;
    double signal = 0;
    for (std::size_t start = 0; start < weights_.size(); start += columns_) {
      double error = 0;
      double power = 0;
      double inputs = 0;
      for (std::size_t i = start; i < start + columns_; ++i) {
        const double weight = weights_[i];
        error += costs[i] * (rounded[i] - weight) * (rounded[i] - weight);
        power += weight * weight;
        inputs += variances_[i];
      }
      errors += error / inputs;
      signal += power / static_cast<double>(columns_);
    }
    const double mean =
        errors * static_cast<double>(columns_) / static_cast<double>(weights_.size());
    if (is_measured()) return total_ / 2 * mean;
    return (prior.of_error * mean) + (signal > 0 ? prior.of_relative_error * errors / signal : 0);
  }

 private:
  std::vector<float> rounded_to(DType dtype) const {
    std::vector<float> rounded(weights_.size());
    std::vector<std::byte> bytes(byte_count(dtype, {weights_.size()}).value_or(0));
    if (is_block_type(dtype)) {
      kernels::quantize(dtype, weights_, is_weighted_ ? importance_.data() : nullptr, bytes.data());
      kernels::dequantize(dtype, bytes.data(), rounded);
    } else {
      kernels::cast(DType::F32, std::as_bytes(std::span(weights_)).data(), dtype, bytes.data(),
                    rounded.size());
      kernels::cast(dtype, bytes.data(), DType::F32,
                    std::as_writable_bytes(std::span(rounded)).data(), rounded.size());
    }
    return rounded;
  }

  std::uint64_t columns_;
  std::vector<float> weights_;
  std::vector<float> importance_;  // What the quantizer is told.
  std::vector<float> variances_;
  std::vector<float> remaining_;  // What is left of those after feedback.
  double total_ = 0;              // Of the sensitivities of all rows.
  float largest_ = 0;
  bool is_weighted_ = false;
};

Costs costs_of_one(const Tensor& tensor, const std::vector<DType>& types,
                   const ImportanceMatrix* importance, const Prior& prior) {
  const RowSample sample(tensor, importance, prior);
  Costs costs{{}, sample.is_measured()};
  for (const DType dtype : types) {
    if (dtype != tensor.dtype && !sample.fits(dtype)) continue;
    costs.types.push_back({dtype, byte_count(dtype, tensor.shape).value_or(0),
                           dtype == tensor.dtype ? 0 : sample.divergence_of(dtype, prior)});
  }
  return costs;
}

}  // namespace

std::vector<Costs> costs_of(const Checkpoint& model, std::span<const std::vector<DType>> types,
                            const ImportanceMatrix* importance, const Priors& priors,
                            const Execution& execution) {
  constexpr std::uint32_t kWorthAThread = 1 << 20;
  std::vector<Job> jobs(types.size());
  for (std::size_t i = 0; i < jobs.size(); ++i)
    jobs[i] = {types[i].empty() ? 0U : 1U, {}, kWorthAThread, kWorthAThread};
  std::vector<Costs> costs(types.size());
  pump(jobs, {.threads = execution.threads}, [&](const Piece& piece, Scratch&) {
    if (piece.size == 0) return;
    const Tensor& tensor = model.tensors[piece.job];
    reading_tensor(tensor.name, [&] {
      costs[piece.job] = costs_of_one(tensor, types[piece.job], importance, priors.of(tensor));
    });
  });
  return costs;
}

}  // namespace anyweights::llm
