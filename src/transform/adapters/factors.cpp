#include "transform/adapters/factors.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "schemes/layer.h"
#include "views/blocks.h"
#include "views/combined.h"
#include "views/products.h"

namespace anyweights::adapters {
namespace {

// A factor is held in memory, and a pickle can make a huge one of a few bytes.
constexpr std::uint64_t kLargestRank = 1 << 16;

}  // namespace

Factors Factors::transposed() const { return {transposed_matrix(right), transposed_matrix(left)}; }

Tensor rows_of(const Tensor& matrix, std::uint64_t first, std::uint64_t count) {
  const std::uint64_t row = matrix.shape[1] * sizeof(float);
  return {matrix.name,
          DType::F32,
          {count, matrix.shape[1]},
          subrange(matrix.data, first * row, count * row)};
}

Error Parts::misfit(std::string_view detail) const {
  std::string parts;
  for (const auto& [role, tensor] : module_.parts) {
    parts += fmt::format("{}{} {}", parts.empty() ? "" : " and ", quote(tensor.name),
                         shape_text(tensor.shape));
  }
  return unsupported(
      file_, fmt::format("has {}, which {}", parts, detail),
      {"adapter_does_not_fit",
       "it may be for another model, or of a variant that this version does not know."});
}

Tensor Parts::take(std::string_view role) {
  const Tensor* part = module_.find(role);
  if (part == nullptr) throw misfit("lack a factor");
  if (!is_real(part->dtype) || part->quantization || part->data->size() == 0 ||
      !byte_count(DType::F32, part->shape))
    throw misfit("are not all floating and filled");
  taken_.emplace(role);
  return as_floats(*part);
}

Tensor Parts::matrix(std::string_view role) {
  Tensor part = take(role);
  if (part.shape.size() < 2) throw misfit("are not all matrices");
  part.shape = {part.shape[0], part.data->size() / sizeof(float) / part.shape[0]};
  return part;
}

Factors Parts::checked(Factors factors) const {
  const std::uint64_t rank = factors.right.shape[0];
  if (factors.left.shape[1] != rank) throw misfit("do not have one rank");
  if (rank > kLargestRank ||
      !byte_count(DType::F32, {factors.left.shape[0], factors.right.shape[1]}))
    throw misfit("are too large");
  return factors;
}

Factors Parts::pair(std::string_view left, std::string_view right) {
  return checked({matrix(left), matrix(right)});
}

// Tucker's form, for a convolution: the core [rank, rank, kernel...] is folded into the right
// factor.
Factors Parts::around_core(std::string_view up, std::string_view core, std::string_view down,
                           bool up_is_transposed) {
  if (!has(core)) return pair(up, down);
  const Tensor middle = take(core);
  const Tensor right = matrix(down);
  const std::uint64_t rank = right.shape[0];
  if (middle.shape.size() < 2 || middle.shape[0] != rank || middle.shape[1] != rank)
    throw misfit("do not have one rank");
  const std::uint64_t kernel = middle.data->size() / sizeof(float) / rank / rank;
  const Tensor by_place{{},
                        DType::F32,
                        {rank * kernel, rank},
                        schemes::transposed(middle.data, sizeof(float), {rank, rank, kernel})};
  const Factors inner = checked({by_place, right});
  const std::uint64_t inputs = right.shape[1];
  const BytesPtr folded =
      schemes::transposed(product(inner.left, inner.right), sizeof(float), {rank, kernel, inputs});
  return checked({up_is_transposed ? transposed_matrix(matrix(up)) : matrix(up),
                  {{}, DType::F32, {rank, inputs * kernel}, folded}});
}

std::optional<Factors> Parts::lora() {
  if (has("down")) return around_core("up", "mid", "down", false);
  if (has("embedding_down")) return pair("embedding_up", "embedding_down");
  if (has("mlx_down")) return pair("mlx_down", "mlx_up").transposed();
  return std::nullopt;
}

// A matrix of LyCORIS, which lies whole under `start`, or as factors.
Tensor Parts::multiplied(std::string_view start) {
  if (has(start)) return matrix(start);
  const auto role = [&](const char* end) { return std::string(start) + end; };
  const auto [left, right] = around_core(role("_up"), role("_core"), role("_down"), true);
  return {{}, DType::F32, {left.shape[0], right.shape[1]}, product(left, right)};
}

BytesPtr Parts::dense(std::uint64_t rows, std::uint64_t columns) {
  const Shape shape = {rows, columns};
  const auto require = [&](bool fits) {
    if (!fits) throw misfit("do not make a weight of " + shape_text(shape));
  };
  if (has("first_down")) {
    const Tensor first = multiplied("first");
    const Tensor second = multiplied("second");
    require(first.shape == shape && second.shape == shape);
    return combined({first.data, second.data},
                    [](std::uint64_t, FloatRuns runs, std::span<float> out) {
                      std::ranges::transform(runs[0], runs[1], out.begin(), std::multiplies());
                    });
  }
  if (!has("outer") && !has("outer_down")) return nullptr;
  const Tensor outer = multiplied("outer");
  const Tensor inner = multiplied("inner");
  require(checked_multiply(outer.shape[0], inner.shape[0]) == rows &&
          checked_multiply(outer.shape[1], inner.shape[1]) == columns);
  return kronecker(outer, inner);
}

void Parts::require_all_taken() const {
  for (const auto& [role, tensor] : module_.parts) {
    if (!taken_.contains(role)) throw misfit("make no kind of adapter that is known");
  }
}

}  // namespace anyweights::adapters
