#include "llm/changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "core/bytes.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "views/assembled.h"
#include "views/blocks.h"
#include "views/elementwise.h"
#include "views/joined.h"
#include "views/strided.h"

namespace anyweights::llm {
namespace {

using Axes = std::vector<std::size_t>;
using Factor = Change::Factor;

void require_fit(bool fits, const Tensor& tensor) {
  if (fits) return;
  throw damaged("tensor " + quote(tensor.name),
                fmt::format("its shape, {}, does not fit the settings", shape_text(tensor.shape)),
                "the settings and the weights may be of different models.");
}

// How many groups of `length` a dimension holds.
std::uint64_t groups_in(const Tensor& tensor, std::size_t axis, Checked length) {
  const std::uint64_t group = length.value_or(0);
  require_fit(axis < tensor.shape.size() && group > 0 && tensor.data->size() > 0 &&
                  tensor.shape[axis] % group == 0,
              tensor);
  return tensor.shape[axis] / group;
}

std::uint64_t product_of(std::span<const std::uint64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{1}, std::multiplies());
}

Checked sum_of(const Shape& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), Checked(0), checked_add);
}

Tensor with_shape(Tensor tensor, const Shape& shape) {
  require_fit(element_count(shape) == element_count(tensor.shape), tensor);
  if (shape.empty() || shape.back() % info(tensor.dtype).block_elements != 0)
    tensor = decoded(std::move(tensor));
  tensor.shape = shape;
  return tensor;
}

Tensor with_axes(Tensor tensor, const Axes& axes) {
  require_fit(tensor.shape.size() == axes.size(), tensor);
  if (axes.back() != axes.size() - 1) tensor = decoded(std::move(tensor));
  Shape blocks = tensor.shape;
  blocks.back() /= info(tensor.dtype).block_elements;
  const Layout stored = Layout::row_major(blocks);
  Layout layout;
  Shape shape;
  for (const std::size_t axis : axes) {
    layout.shape.push_back(stored.shape[axis]);
    layout.strides.push_back(stored.strides[axis]);
    shape.push_back(tensor.shape[axis]);
  }
  return {tensor.name, tensor.dtype, shape,
          strided(tensor.data, info(tensor.dtype).block_bytes, layout)};
}

Change::Step swapping(bool of_rows, std::uint64_t first, std::uint64_t second,
                      std::uint64_t inner) {
  return [=](const Tensor& tensor) {
    const std::size_t axis = of_rows ? 0 : tensor.shape.size() - 1;
    const std::uint64_t groups =
        groups_in(tensor, axis, checked_multiply(checked_multiply(first, second), inner));
    const std::span<const std::uint64_t> sizes = tensor.shape;
    const Shape seen = {product_of(sizes.first(axis)) * groups, first, second,
                        inner * product_of(sizes.subspan(axis + 1))};
    return with_shape(with_axes(with_shape(tensor, seen), {0, 2, 1, 3}), tensor.shape);
  };
}

template <class Function>
Change::Step for_each_value(Function function) {
  return [function](const Tensor& tensor) {
    Tensor floats = as_floats(tensor);
    floats.data = changed(floats.data, DType::F32, [function](std::span<std::byte> values) {
      for (std::size_t i = 0; i < values.size() / sizeof(float); ++i)
        kernels::store(values.data(), i, function(kernels::load<float>(values.data(), i)));
    });
    return floats;
  };
}

// Rows are dropped or added at the start, or else at the end.
Change::Step dropping(std::uint64_t count, bool at_start) {
  return [=](const Tensor& tensor) {
    require_fit(tensor.shape.size() == 2 && tensor.shape[0] > count, tensor);
    return slice(tensor, std::array{Range{at_start ? count : 0, tensor.shape[0] - count}});
  };
}

Change::Step padding(std::uint64_t count, bool at_start) {
  return [=](const Tensor& tensor) {
    require_fit(tensor.shape.size() == 2, tensor);
    if (count == 0) return tensor;
    const Tensor rows = decoded(tensor);
    std::vector<Tensor> parts = {rows, zeros({count, rows.shape[1]}, rows.dtype)};
    if (at_start) std::ranges::reverse(parts);
    parts[0].name = rows.name;
    const Shape lengths = {parts[0].shape[0], parts[1].shape[0]};
    return unsplit(std::move(parts), 0, lengths);
  };
}

Shape times(Shape lengths, std::uint64_t factor) {
  for (std::uint64_t& length : lengths) length *= factor;
  return lengths;
}

}  // namespace

Tensor apply_all(const Changes& changes, Tensor tensor) {
  for (const Change& change : changes) tensor = change.apply(tensor);
  return tensor;
}

Tensor undo_all(const Changes& changes, Tensor tensor) {
  for (std::size_t i = changes.size(); i-- > 0;) tensor = changes[i].undo(tensor);
  return tensor;
}

Change rows_swapped(std::uint64_t first, std::uint64_t second, std::uint64_t inner) {
  // NOLINTNEXTLINE(readability-suspicious-call-argument): the way back has them swapped.
  return {Factor::left, swapping(true, first, second, inner), swapping(true, second, first, inner)};
}

Change columns_swapped(std::uint64_t first, std::uint64_t second, std::uint64_t inner) {
  return {Factor::right, swapping(false, first, second, inner),
          // NOLINTNEXTLINE(readability-suspicious-call-argument): the way back has them swapped.
          swapping(false, second, first, inner)};
}

Change rows_gathered(const Shape& lengths) {
  const auto totals = [lengths](const Tensor& tensor) {
    return times(lengths, groups_in(tensor, 0, sum_of(lengths)));
  };
  return {
      Factor::left,
      [=](const Tensor& tensor) { return unsplit(split(tensor, 0, lengths), 0, totals(tensor)); },
      [=](const Tensor& tensor) { return unsplit(split(tensor, 0, totals(tensor)), 0, lengths); }};
}

Change by_rows(const std::vector<std::pair<std::uint64_t, Changes>>& runs) {
  const auto each = [&runs](Tensor (*change)(const Changes&, Tensor)) {
    return [runs, change](const Tensor& tensor) {
      Shape lengths;
      for (const auto& run : runs) lengths.push_back(run.first);
      std::vector<Tensor> parts = split(tensor, 0, lengths);
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = change(runs[i].second, parts[i]);
      return unsplit(std::move(parts), 0, lengths);
    };
  };
  return {Factor::left, each(apply_all), each(undo_all)};
}

Change transposed() {
  const auto step = [](const Tensor& tensor) {
    return with_axes(tensor, tensor.shape.size() == 3 ? Axes{0, 2, 1} : Axes{1, 0});
  };
  return {Factor::both_transposed, step, step};
}

Change permuted(const Axes& axes) {
  Axes inverse(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return {Factor::neither, [axes](const Tensor& tensor) { return with_axes(tensor, axes); },
          [inverse](const Tensor& tensor) { return with_axes(tensor, inverse); }};
}

Change reshaped(const Shape& from, const Shape& to) {
  return {Factor::neither, [to](const Tensor& tensor) { return with_shape(tensor, to); },
          [from](const Tensor& tensor) { return with_shape(tensor, from); }};
}

Change plus_one() {
  return {Factor::neither, for_each_value([](float x) { return x + 1; }),
          for_each_value([](float x) { return x - 1; })};
}

Change negative_exp() {
  return {Factor::neither,
          for_each_value([](double x) { return static_cast<float>(-std::exp(x)); }),
          for_each_value([](double x) { return static_cast<float>(std::log(-x)); })};
}

Change scaled(double factor) {
  const auto by = static_cast<float>(factor);
  if (by == 1) return {Factor::left, std::identity(), std::identity()};
  return {Factor::left, for_each_value([by](float x) { return x * by; }),
          for_each_value([by](float x) { return x / by; })};
}

Change first_rows_dropped(std::uint64_t count) {
  return {Factor::left, dropping(count, true), padding(count, true)};
}

Change zero_rows_added(std::uint64_t count) {
  return {Factor::left, padding(count, false), dropping(count, false)};
}

Change row_taken(std::uint64_t index) {
  const auto take = [index](const Tensor& tensor) {
    require_fit(tensor.shape.size() == 2 && index < tensor.shape[0], tensor);
    return unstacked(tensor, index);
  };
  return {Factor::neither, take, {}};
}

std::vector<Tensor> split(const Tensor& tensor, std::size_t axis, const Shape& lengths) {
  const std::uint64_t groups = groups_in(tensor, axis, sum_of(lengths));
  const std::span<const std::uint64_t> sizes = tensor.shape;
  const std::uint64_t outer = product_of(sizes.first(axis)) * groups;
  const std::uint64_t inner = product_of(sizes.subspan(axis + 1));
  const Tensor matrix = with_shape(axis + 1 == sizes.size() ? decoded(tensor) : tensor,
                                   {outer, product_of(sizes) / outer});
  std::vector<Tensor> parts;
  std::uint64_t start = 0;
  for (const std::uint64_t length : lengths) {
    Tensor& part = parts.emplace_back(
        slice(matrix, std::array{Range{0, outer}, Range{start * inner, length * inner}}));
    part.shape = tensor.shape;
    part.shape[axis] = groups * length;
    start += length;
  }
  return parts;
}

Tensor unsplit(std::vector<Tensor> parts, std::size_t axis, const Shape& lengths) {
  Tensor whole = parts.front();
  const std::uint64_t groups = groups_in(whole, axis, lengths.front());
  const std::uint64_t outer = product_of(std::span(whole.shape).first(axis)) * groups;
  const bool are_alike =
      std::ranges::count(parts, whole.dtype, &Tensor::dtype) == std::ssize(parts);
  if (!are_alike || (outer > 1 && is_block_type(whole.dtype))) whole.dtype = DType::F32;
  std::vector<Tile> tiles;
  std::vector<BytesPtr> pieces;
  std::uint64_t columns = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    whole.shape[axis] = groups * lengths[i];
    require_fit(parts[i].shape == whole.shape && parts[i].data->size() > 0, parts[i]);
    pieces.push_back(parts[i].dtype == whole.dtype ? parts[i].data : as_floats(parts[i]).data);
    tiles.push_back({{0, columns}, {outer, product_of(whole.shape) / outer}, pieces.back()});
    columns += tiles.back().shape[1];
  }
  whole.shape[axis] = groups * sum_of(lengths).value_or(0);
  require_fit(byte_count(whole.dtype, whole.shape).has_value(), whole);
  whole.data =
      outer == 1 ? joined(std::move(pieces)) : assembled(std::move(tiles), {outer, columns});
  return whole;
}

Tensor stacked(std::span<const Tensor> parts) {
  const Tensor& first = parts.front();
  const bool mixed = std::ranges::count(parts, first.dtype, &Tensor::dtype) != std::ssize(parts);
  std::vector<BytesPtr> data;
  for (const Tensor& part : parts) {
    if (part.shape != first.shape || (mixed && !is_real(part.dtype))) {
      throw damaged("tensor " + quote(part.name),
                    "it is unlike " + quote(first.name) + ", of another expert");
    }
    data.push_back(mixed ? as_floats(part).data : part.data);
  }
  Shape shape = first.shape;
  shape.insert(shape.begin(), parts.size());
  return {first.name, mixed ? DType::F32 : first.dtype, shape, joined(std::move(data))};
}

Tensor unstacked(const Tensor& stack, std::uint64_t index) {
  Tensor part = slice(stack, std::array{Range{index, 1}});
  part.shape.erase(part.shape.begin());
  return part;
}

Tensor zeros(const Shape& shape, DType dtype) {
  if (!byte_count(dtype, shape))
    throw damaged("the model", "its settings ask for a tensor of " + shape_text(shape));
  return {{}, dtype, shape, padded(own_bytes({}), info(dtype).block_bytes, product_of(shape))};
}

}  // namespace anyweights::llm
