#include "llm/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "llm/header.h"
#include "llm/importance.h"
#include "llm/keys.h"
#include "llm/llm.h"
#include "llm/mixes.h"
#include "llm/tensors.h"
#include "views/blocks.h"
#include "views/combined.h"

namespace anyweights::llm {
namespace {

using Floats = std::vector<float>;
using kernels::kSpan;
static_assert(kSpan == kCalibrationSpan);

Tensor tensor_with(std::string name, Shape shape, const Floats& values, DType dtype = DType::F32) {
  std::string bytes(values.size() * info(dtype).block_bytes, '\0');
  kernels::cast(DType::F32, std::as_bytes(std::span(values)).data(), dtype,
                reinterpret_cast<std::byte*>(bytes.data()), values.size());
  return {std::move(name), dtype, std::move(shape), own_bytes(std::move(bytes))};
}

double total_of(const Floats& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

std::uint64_t inputs_of(const MatrixSums& sums) {
  return sums.shape.rbegin()[sums.has_inputs_last ? 0 : 1];
}

Floats diagonal_of(const Floats& products) {
  Floats diagonal(products.size() / kSpan);
  for (std::size_t i = 0; i < diagonal.size(); ++i)
    diagonal[i] = products[(i * kSpan) + (i % kSpan)];
  return diagonal;
}

void check_sums(const MatrixSums& sums) {
  const Shape& shape = sums.shape;
  const std::uint64_t count = shape.size() == 3 ? shape[0] : 1;
  const bool fits = (shape.size() == 2 || shape.size() == 3) &&
                    element_count(shape).value_or(0) > 0 && sums.counts.size() == count &&
                    sums.squares.size() == count * inputs_of(sums) &&
                    sums.gradients.size() == count * shape.rbegin()[sums.has_inputs_last ? 1 : 0] &&
                    (sums.products.empty() ||
                     (shape.size() == 2 && sums.products.size() == inputs_of(sums) * kSpan));
  if (!fits) throw misuse("the sums for " + quote(sums.name) + " do not fit its shape");
  if (!std::isfinite(total_of(sums.squares) + total_of(sums.gradients) + total_of(sums.products))) {
    throw unsupported("tensor " + quote(sums.name), "met values that are not finite",
                      "run the model in F32; if that is no better, it is broken.");
  }
}

// For a matrix that is used in two places. Each use's input statistics are weighted by its share of
// the gradient sums.
void add_use(MatrixSums& sums, const MatrixSums& other) {
  if (sums.shape != other.shape || sums.has_inputs_last != other.has_inputs_last ||
      sums.products.size() != other.products.size())
    throw misuse("the two uses of " + quote(sums.name) + " do not have the same sizes");
  const double ratio = total_of(other.gradients) / total_of(sums.gradients);
  const auto add = [](Floats& to, const Floats& from, double factor) {
    if (!std::isfinite(factor)) return;
    for (std::size_t i = 0; i < to.size(); ++i) to[i] += static_cast<float>(factor * from[i]);
  };
  add(sums.squares, other.squares, ratio * total_of(sums.squares) / total_of(other.squares));
  add(sums.products, other.products,
      ratio * total_of(diagonal_of(sums.products)) / total_of(diagonal_of(other.products)));
  add(sums.gradients, other.gradients, 1);
}

// A rank-1 stand-in for a weight, a column times a row, which goes through the rule's changes to
// show where each statistic ends up. The vector along the inputs holds their indices. The one along
// the outputs holds 1 / sqrt(gradient sum), which scales as the weight's rows do.
struct Sides {
  Tensor left;
  Tensor right;
  bool has_inputs_right;

  static Sides of(const MatrixSums& sums) {
    Floats places(sums.squares.size());
    std::iota(places.begin(), places.end(), 0.0F);
    Floats tolerances = sums.gradients;
    for (float& value : tolerances) value = 1 / std::sqrt(value);
    Shape column = sums.shape;
    Shape row = sums.shape;
    column.back() = row.rbegin()[1] = 1;
    const bool is_last = sums.has_inputs_last;
    return {tensor_with(sums.name, column, is_last ? tolerances : places),
            tensor_with(sums.name, row, is_last ? places : tolerances), is_last};
  }

  bool take(const Changes& changes) {
    for (const Change& change : changes) {
      if (change.factor == Change::Factor::neither) return false;
      if (change.factor == Change::Factor::left) left = change.apply(left);
      if (change.factor == Change::Factor::right) right = change.apply(right);
      if (change.factor == Change::Factor::both_transposed)
        *this = {change.apply(right), change.apply(left), !has_inputs_right};
    }
    return true;
  }

  Sides part(const Rule& rule, std::size_t index) const {
    if (rule.parts.size() == 1) return *this;
    Sides own = *this;
    Tensor& side = rule.axis + 1 == left.shape.size() ? own.right : own.left;
    side = split(side, rule.axis, rule.lengths())[index];
    return own;
  }
};

Floats correlations_of(const Floats& products) {
  const Floats variances = diagonal_of(products);
  Floats correlations;
  correlations.reserve(correlation_count(variances.size()));
  for (std::size_t i = 0; i < variances.size(); ++i) {
    for (std::size_t j = i / kSpan * kSpan; j < i; ++j) {
      const float both = std::sqrt(variances[i]) * std::sqrt(variances[j]);
      correlations.push_back(both > 0 ? products[(i * kSpan) + (j % kSpan)] / both : 0);
    }
  }
  return correlations;
}

void add_figures(const std::string& name, const MatrixSums& sums, const Sides& sides, double tokens,
                 std::vector<Tensor>& tensors) {
  const auto add = [&](std::string_view kind, Shape shape, const Floats& values,
                       DType dtype = DType::F32) {
    tensors.push_back(tensor_with(name + std::string(kind), std::move(shape), values, dtype));
  };
  const std::uint64_t count = sums.counts.size();
  const Floats places = all_floats(*as_floats(sides.right).data);
  Floats squares = places;
  for (float& value : squares) value = sums.squares.at(static_cast<std::size_t>(value));
  add(figures::kSquares, {count, squares.size() / count}, squares);
  add(figures::kCounts, {count, 1}, sums.counts);
  Floats rows = all_floats(*as_floats(sides.left).data);
  for (float& value : rows) value = value != 0 ? static_cast<float>(1 / tokens / value / value) : 0;
  add(figures::kSensitivity, {count, rows.size() / count}, rows);
  const bool is_in_place = places.size() == sums.squares.size() && std::ranges::is_sorted(places);
  if (sums.products.empty() || !is_in_place || places.size() % kernels::kLargestGroup != 0) return;
  add(figures::kVariance, {places.size()}, diagonal_of(sums.products));
  add(figures::kCorrelation, {correlation_count(places.size())}, correlations_of(sums.products),
      DType::F16);
}

using SumsByName = std::map<std::string, MatrixSums>;

// Removes the sums for `rule` from `all`, and returns them. Experts that were measured one by one
// are stacked, with zeros for those that never ran.
std::optional<MatrixSums> take_sums(const Rule& rule, const Config& config, SumsByName& all) {
  const auto plain = [&](const std::string& name) {
    return std::string(plain_name(name, config.architecture().prefix));
  };
  if (!rule.is_stack()) {
    const auto found = all.find(plain(rule.hub));
    if (found == all.end() || !has_shape_of(rule, found->second.shape)) return std::nullopt;
    return std::move(all.extract(found).mapped());
  }
  if (rule.shape.size() != 3 || all.empty()) return std::nullopt;
  std::optional<MatrixSums> stack;
  for (std::uint64_t i = 0; i < rule.shape[0]; ++i) {
    const auto found = all.find(plain(rule.hub_at(i)));
    if (found == all.end() || !found->second.has_inputs_last ||
        found->second.shape != Shape{rule.shape[1], rule.shape[2]})
      continue;
    const MatrixSums one = std::move(all.extract(found).mapped());
    const std::uint64_t count = rule.shape[0];
    if (!stack) {
      stack = {rule.hub,
               rule.shape,
               true,
               Floats(count),
               Floats(count * one.squares.size()),
               Floats(count * one.gradients.size())};
    }
    stack->counts[i] = one.counts[0];
    std::ranges::copy(one.squares, &stack->squares[i * one.squares.size()]);
    std::ranges::copy(one.gradients, &stack->gradients[i * one.gradients.size()]);
  }
  return stack;
}

void describe_run(const Calibration& calibration, Metadata& metadata) {
  metadata.set("general.type", "imatrix");
  metadata.set(gguf::list_entry("imatrix.datasets", DType::UNKNOWN,
                                std::vector<std::string>{as_utf8(calibration.dataset)}));
  metadata.set(gguf::number_entry("imatrix.chunk_count", DType::U32, calibration.chunks));
  metadata.set(gguf::number_entry("imatrix.chunk_size", DType::U32, calibration.chunk_size));
}

}  // namespace

Checkpoint importance_matrix_of(const Checkpoint& model, Calibration calibration) {
  const double tokens = static_cast<double>(calibration.chunks) * calibration.chunk_size;
  if (tokens == 0) throw misuse("a calibration needs at least one token");
  const Config config = config_of_folder(model);
  const Plan plan = plan_of(config);
  const Metadata header = header_of(config).metadata;
  SumsByName all;
  for (MatrixSums& sums : calibration.matrices) {
    check_sums(sums);
    const std::string name = name_in_plan(sums.name, plan, config);
    if (const auto known = all.find(name); known != all.end()) {
      add_use(known->second, sums);
    } else {
      all.emplace(name, std::move(sums));
    }
  }

  Checkpoint result;
  result.format = "gguf";
  describe_run(calibration, result.metadata);
  std::vector<std::string> passed_over;
  for (const Rule& rule : plan.rules) {
    const std::optional<MatrixSums> sums = take_sums(rule, config, all);
    if (!sums) continue;
    Sides whole = Sides::of(*sums);
    const bool follows = whole.take(rule.changes);
    for (std::size_t i = 0; i < rule.parts.size(); ++i) {
      const std::string& name = rule.parts[i].gguf;
      if (!may_be_narrowed({name, DType::F32, sums->shape, nullptr}, header)) continue;
      Sides sides = follows ? whole.part(rule, i) : whole;
      if (follows && sides.take(rule.parts[i].changes) && sides.has_inputs_right) {
        add_figures(name, *sums, sides, tokens, result.tensors);
      } else {
        passed_over.push_back(name);
      }
    }
  }
  for (const auto& entry : all) passed_over.push_back(entry.second.name);
  if (!passed_over.empty()) {
    result.notes.add("importance_missing",
                     fmt::format("the importance matrix has nothing for {} that GGUF keeps in "
                                 "another form, or not at all: {}.",
                                 counted(passed_over.size(), "tensor"), quote_some(passed_over)));
  }
  return result;
}

}  // namespace anyweights::llm
