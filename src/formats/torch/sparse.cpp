#include "formats/torch/sparse.h"

#include <algorithm>
#include <ranges>

#include "core/errors.h"
#include "core/text.h"
#include "formats/torch/storages.h"
#include "io/cursor.h"
#include "views/sparse.h"

namespace anyweights::torch {
namespace {

using Locate = SparseRuns::Locate;

Error out_of_range(const std::string& file) {
  return damaged(file, "an index of the sparse tensor is out of range");
}

class IndexReader {
 public:
  IndexReader(const std::string& file, const Tensor& indices)
      : cursor_({file, indices.data}, "a sparse tensor's indices"),
        wide_(indices.dtype == DType::I64) {}

  // The index at `place`, which must be less than `bound`.
  std::uint64_t at(std::uint64_t place, std::uint64_t bound) {
    cursor_.seek(place * (wide_ ? 8 : 4));
    const auto index = static_cast<std::uint64_t>(wide_ ? cursor_.number<std::int64_t>()
                                                        : cursor_.number<std::int32_t>());
    if (index >= bound) throw out_of_range(cursor_.file());
    return index;
  }

 private:
  Cursor cursor_;
  bool wide_;
};

Shape joined(std::initializer_list<std::span<const std::uint64_t>> parts) {
  Shape shape;
  for (const auto part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

// Only for parts of a shape whose whole has been checked.
std::uint64_t product(std::span<const std::uint64_t> dimensions) {
  return element_count({dimensions.begin(), dimensions.end()}).value_or(0);
}

struct Geometry {
  std::uint64_t run_elements = 0;
  Locate locate;
};

// Indices are [sparse dimensions, entries], and values are [entries, dense dimensions...].
std::optional<Geometry> coordinates(const std::string& file, const Tensor& indices,
                                    const Tensor& values, const Shape& shape) {
  if (indices.shape.size() != 2 || indices.shape[0] > shape.size()) return std::nullopt;
  const std::uint64_t sparse_rank = indices.shape[0];
  const std::uint64_t entries = indices.shape[1];
  const auto dense = std::span(shape).subspan(sparse_rank);
  if (values.shape != joined({{&entries, 1}, dense})) return std::nullopt;
  return Geometry{product(dense), [=](std::uint64_t first, std::span<std::uint64_t> places) {
                    IndexReader reader(file, indices);
                    std::ranges::fill(places, 0);
                    for (std::size_t axis = 0; axis < sparse_rank; ++axis) {
                      std::uint64_t next = (axis * entries) + first;
                      for (std::uint64_t& place : places) {
                        place = (place * shape[axis]) + reader.at(next++, shape[axis]);
                      }
                    }
                  }};
}

// CSR, CSC, BSR and BSC. A run is one row of one block, and plain CSR has blocks of one by one.
struct Compressed {
  std::string file;
  Tensor starts;
  Tensor others;
  bool by_row = true;
  std::uint64_t entries = 0;  // In each matrix of the batch.
  std::uint64_t block_height = 1;
  std::uint64_t block_rows = 0;
  std::uint64_t block_columns = 0;

  void operator()(std::uint64_t first, std::span<std::uint64_t> places) const {
    IndexReader start_reader(file, starts);
    IndexReader other_reader(file, others);
    const std::uint64_t lines = by_row ? block_rows : block_columns;
    std::uint64_t line = 0;
    for (std::uint64_t run = first; run < first + places.size(); ++run) {
      const std::uint64_t block = run / block_height;
      const std::uint64_t matrix = block / entries;
      const std::uint64_t entry = block % entries;
      const auto starts_by_entry = [&](std::uint64_t candidate) {
        return start_reader.at((matrix * (lines + 1)) + candidate, entries + 1) <= entry;
      };
      // The line is usually the last one or the next, and is searched for otherwise.
      const auto holds_entry = [&] {
        return line < lines && starts_by_entry(line) && !starts_by_entry(line + 1);
      };
      if (!holds_entry()) ++line;
      if (!holds_entry()) {
        const auto candidates = std::views::iota(std::uint64_t{0}, lines);
        line = *std::ranges::partition_point(candidates, starts_by_entry) - 1;
        if (!holds_entry()) throw out_of_range(file);
      }
      const std::uint64_t other = other_reader.at(block, by_row ? block_columns : block_rows);
      const std::uint64_t block_row = (matrix * block_rows) + (by_row ? line : other);
      const std::uint64_t row = (block_row * block_height) + (run % block_height);
      places[run - first] = (row * block_columns) + (by_row ? other : line);
    }
  }
};

std::optional<Geometry> compressed(const std::string& file, std::string_view layout,
                                   const std::vector<Tensor>& indices, const Tensor& values,
                                   const Shape& shape) {
  Compressed runs{file, indices[0], indices[1], layout.ends_with('r')};
  const bool blocked = layout.starts_with("torch.sparse_b");
  const std::size_t batch_rank = runs.others.shape.size() - 1;
  if (runs.others.shape.empty() || shape.size() < batch_rank + 2 ||
      values.shape.size() < batch_rank + (blocked ? 3 : 1)) {
    return std::nullopt;
  }
  const auto batch = std::span(shape).first(batch_rank);
  const auto dense = std::span(shape).subspan(batch_rank + 2);
  const auto block = std::span(values.shape).subspan(batch_rank + 1, blocked ? 2 : 0);
  const std::uint64_t block_width = blocked ? block[1] : 1;
  runs.block_height = blocked ? block[0] : 1;
  if (runs.block_height == 0 || block_width == 0 || shape[batch_rank] % runs.block_height != 0 ||
      shape[batch_rank + 1] % block_width != 0) {
    return std::nullopt;
  }
  runs.entries = runs.others.shape.back();
  runs.block_rows = shape[batch_rank] / runs.block_height;
  runs.block_columns = shape[batch_rank + 1] / block_width;
  const std::uint64_t starts = (runs.by_row ? runs.block_rows : runs.block_columns) + 1;
  if (runs.starts.shape != joined({batch, {&starts, 1}}) ||
      runs.others.shape != joined({batch, {&runs.entries, 1}}) ||
      values.shape != joined({runs.others.shape, block, dense})) {
    return std::nullopt;
  }
  return Geometry{block_width * product(dense), std::move(runs)};
}

bool is_compressed(std::string_view layout) {
  return layout == "torch.sparse_csr" || layout == "torch.sparse_csc" ||
         layout == "torch.sparse_bsr" || layout == "torch.sparse_bsc";
}

}  // namespace

Tensor densify(std::string_view layout, const std::vector<Tensor>& indices, const Tensor& values,
               const Shape& shape, const Arena& arena) {
  const std::string& file = arena.file();
  const auto absent = [&](const Error& reason) {
    return absent_tensor(values.dtype, shape, reason);
  };
  if (const Error* absence = values.data->absence()) return absent(*absence);
  const auto size = byte_count(values.dtype, shape);
  if (!size || info(values.dtype).block_elements != 1 || values.quantization) {
    return absent(unsupported(file, "holds it as a sparse tensor that cannot be made dense"));
  }

  SparseRuns runs{.dtype = values.dtype, .values = values.data, .locate = {}, .indices = {}};
  bool integers = true;
  for (const Tensor& part : indices) {
    if (const Error* absence = part.data->absence()) return absent(*absence);
    integers = integers && (part.dtype == DType::I64 || part.dtype == DType::I32);
    runs.indices.push_back(part.data);
  }
  std::optional<Geometry> geometry;
  if (layout == "torch.sparse_coo" && indices.size() == 1) {
    geometry = coordinates(file, indices[0], values, shape);
  } else if (is_compressed(layout) && indices.size() == 2) {
    geometry = compressed(file, layout, indices, values, shape);
  } else {
    return absent(unsupported(file, "gives it the unknown layout " + quote(layout)));
  }
  if (!geometry || !integers) {
    return absent(
        damaged(file, "the indices and values of the sparse tensor do not fit its shape"));
  }
  runs.run_bytes = geometry->run_elements * info(values.dtype).block_bytes;
  runs.locate = std::move(geometry->locate);
  return within_expansion_limit({{}, values.dtype, shape, densified(std::move(runs), *size)},
                                values.data->size(), arena);
}

}  // namespace anyweights::torch
