#include "views/products.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <vector>

#include "kernels/mixing.h"
#include "kernels/product.h"
#include "views/block_view.h"
#include "views/combined.h"
#include "views/strided.h"
#include "views/survey.h"

namespace anyweights {
namespace {

class Product final : public BlockView {
 public:
  Product(const Tensor& left, const Tensor& right, float scale, BytesPtr base)
      : BlockView(left.data, left.shape[0] * right.shape[1] * sizeof(float), sizeof(float)),
        right_(right.data),
        base_(std::move(base)),
        rank_(right.shape[0]),
        columns_(right.shape[1]),
        scale_(scale) {
    add_source(right_);
    if (base_) add_source(base_);
  }

  // Each factor is read whole, so where and how it lies does not matter.
  Traits traits() const override {
    return combined(base_ ? base_->traits() : Traits(),
                    {.checksummed = View::traits().checksummed});
  }

 private:
  struct Factors {
    std::vector<float> left;
    kernels::Panels right;
  };

  // The factors are cached until reads add up to the product's size, which usually ends a pass.
  std::shared_ptr<const Factors> factors_for(std::uint64_t bytes) const {
    const std::scoped_lock lock(mutex_);
    if (!factors_) {
      std::vector<float> left = all_floats(source());
      for (float& value : left) value *= scale_;
      factors_ = std::make_shared<Factors>(
          Factors{std::move(left), kernels::Panels(all_floats(*right_), rank_)});
      asked_ = 0;
    }
    asked_ += bytes;
    return asked_ < size() ? factors_ : std::exchange(factors_, nullptr);
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::shared_ptr<const Factors> factors = factors_for(out.size());
    if (base_) {
      base_->read(first * sizeof(float), out);
    } else {
      std::ranges::fill(out, std::byte{0});
    }
    const std::size_t row_bytes = columns_ * sizeof(float);
    while (!out.empty()) {
      const std::size_t lead = first % columns_ * sizeof(float);
      const std::size_t rows = lead == 0 ? out.size() / row_bytes : 0;
      const std::size_t size = rows > 0 ? rows * row_bytes : std::min(out.size(), row_bytes - lead);
      const auto left = std::span(factors->left).subspan(first / columns_ * rank_);
      if (rows > 0) {
        factors->right.add_product(left.first(rows * rank_), out.data());
      } else {
        std::vector<std::byte> row(row_bytes);
        std::copy_n(out.data(), size, &row[lead]);
        factors->right.add_product(left.first(rank_), row.data());
        std::copy_n(&row[lead], size, out.data());
      }
      first += size / sizeof(float);
      out = out.subspan(size);
    }
  }

  BytesPtr right_;
  BytesPtr base_;
  std::uint64_t rank_;
  std::uint64_t columns_;
  float scale_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Factors> factors_;
  mutable std::uint64_t asked_ = 0;
};

class Kronecker final : public BlockView {
 public:
  Kronecker(Tensor a, Tensor b)
      : BlockView(a.data, a.data->size() / sizeof(float) * b.data->size(), sizeof(float)),
        a_(std::move(a)),
        b_(std::move(b)) {
    add_source(b_.data);
  }

 private:
  static std::vector<float> row_of(const Tensor& matrix, std::uint64_t row) {
    const std::uint64_t size = matrix.shape[1] * sizeof(float);
    return all_floats(*subrange(matrix.data, row * size, size));
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::uint64_t columns = a_.shape[1] * b_.shape[1];
    std::vector<float> values(columns);
    while (!out.empty()) {
      const std::vector<float> right = row_of(b_, first / columns % b_.shape[0]);
      auto next = values.begin();
      for (const float factor : row_of(a_, first / columns / b_.shape[0])) {
        next = std::ranges::transform(right, next, [=](float value) { return factor * value; }).out;
      }
      const auto rest = std::as_bytes(std::span(values).subspan(first % columns));
      const std::size_t size = std::min(rest.size(), out.size());
      std::copy_n(rest.data(), size, out.data());
      first += size / sizeof(float);
      out = out.subspan(size);
    }
  }

  Tensor a_;
  Tensor b_;
};

class Norms {
 public:
  Norms(BytesPtr values, BytesPtr magnitudes, std::uint64_t inner)
      : values_(std::move(values)),
        magnitudes_(std::move(magnitudes)),
        slices_(magnitudes_->size() / sizeof(float)),
        inner_(inner),
        survey_(values_->size() / sizeof(float)),
        squares_(survey_.chunks()) {}

  void apply(std::uint64_t first, std::span<const float> values, std::span<float> out) {
    survey_.require([this](Survey::Chunk chunk) { measure(chunk); }, [this] { finish(); });
    for_each_stretch(first, values, [&](std::size_t slice, std::span<const float> stretch) {
      const float factor = factors_[slice];
      std::ranges::transform(stretch, out.begin() + (stretch.data() - values.data()),
                             [=](float value) { return factor * value; });
    });
  }

 private:
  template <class Take>
  void for_each_stretch(std::uint64_t first, std::span<const float> values,
                        const Take& take) const {
    std::size_t slice = first / inner_ % slices_;
    for (std::size_t room = inner_ - (first % inner_); !values.empty(); room = inner_) {
      const std::size_t size = std::min(room, values.size());
      take(slice, values.first(size));
      values = values.subspan(size);
      slice = slice + 1 == slices_ ? 0 : slice + 1;
    }
  }

  // A chunk has sums only for the slices that it meets, from its first one on.
  void measure(Survey::Chunk chunk) {
    const std::size_t start = chunk.first / inner_ % slices_;
    std::vector<double> sums(std::min(slices_, (chunk.count / inner_) + 2));
    for_each_run({&values_, 1}, chunk.first, chunk.count, [&](std::uint64_t at, FloatRuns runs) {
      for_each_stretch(at, runs[0], [&](std::size_t slice, std::span<const float> stretch) {
        sums[slice >= start ? slice - start : slice + slices_ - start] +=
            inner_ == 1 ? double{stretch[0]} * stretch[0] : kernels::dot(stretch, stretch);
      });
    });
    squares_[chunk.index] = {start, std::move(sums)};
  }

  void finish() {
    factors_ = all_floats(*magnitudes_);
    std::vector<double> totals(slices_);
    for (const auto& [start, sums] : std::exchange(squares_, {})) {
      for (std::size_t i = 0; i < sums.size(); ++i) totals[(start + i) % slices_] += sums[i];
    }
    for (std::size_t i = 0; i < slices_; ++i) {
      factors_[i] = totals[i] == 0 ? 0 : static_cast<float>(factors_[i] / std::sqrt(totals[i]));
    }
  }

  BytesPtr values_;
  BytesPtr magnitudes_;
  std::uint64_t slices_;
  std::uint64_t inner_;
  Survey survey_;
  std::vector<std::pair<std::size_t, std::vector<double>>> squares_;
  std::vector<float> factors_;
};

}  // namespace

BytesPtr product(const Tensor& left, const Tensor& right, float scale, const BytesPtr& base) {
  return std::make_shared<Product>(left, right, scale, base);
}

Tensor transposed_matrix(Tensor matrix) {
  std::ranges::reverse(matrix.shape);
  matrix.data = strided(matrix.data, sizeof(float), Layout::column_major(matrix.shape));
  return matrix;
}

BytesPtr kronecker(const Tensor& a, const Tensor& b) { return std::make_shared<Kronecker>(a, b); }

BytesPtr with_norms(const BytesPtr& values, const BytesPtr& magnitudes, std::uint64_t inner) {
  const auto norms = std::make_shared<Norms>(values, magnitudes, inner);
  const auto scale = [norms](std::uint64_t first, FloatRuns runs, std::span<float> out) {
    norms->apply(first, runs[0], out);
  };
  return combined({values}, scale, magnitudes);
}

}  // namespace anyweights
