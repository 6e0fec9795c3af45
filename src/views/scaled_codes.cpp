#include "views/scaled_codes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/errors.h"
#include "kernels/cast.h"
#include "kernels/codes.h"
#include "views/block_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kRunOfCodes = 4096;  // Their floats stay in the first-level cache.

std::uint64_t blocks_in(std::uint64_t count, std::uint64_t block) {
  return ((count - 1) / block) + 1;
}

std::uint64_t elements_of(const Shape& shape) { return element_count(shape).value_or(0); }

BytesPtr in_f32(const Tensor& tensor) { return cast_view(tensor.data, tensor.dtype, DType::F32); }

template <class T>
std::vector<T> elements_from(const BytesPtr& bytes, std::uint64_t begin, std::uint64_t end,
                             T usual = {}) {
  std::vector<T> values(end - begin, usual);
  if (bytes) bytes->read(begin * sizeof(T), std::as_writable_bytes(std::span(values)));
  return values;
}

std::vector<float> levels_of(const ScaledCodes& weight) {
  constexpr std::array<float, 8> kFp4 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::vector<float> levels = elements_from<float>(weight.levels, 0, 1U << weight.bits);
  if (weight.levels) return levels;
  std::array<std::uint8_t, 256> codes{};
  std::iota(codes.begin(), codes.end(), 0);
  if (kernels::is_castable(weight.type)) {
    kernels::cast(weight.type, std::as_bytes(std::span(codes)).data(), DType::F32,
                  std::as_writable_bytes(std::span(levels)).data(), levels.size());
    return levels;
  }
  std::ranges::transform(std::span(codes).first(levels.size()), levels.begin(), [&](int code) {
    if (weight.type == DType::F4) return code < 8 ? kFp4.at(code & 7U) : -kFp4.at(code & 7U);
    return static_cast<float>(weight.type == DType::I8 && code >= 128 ? code - 256 : code);
  });
  return levels;
}

class RealValues final : public BlockView {
 public:
  // With no codes, every level is 1.
  RealValues(const ScaledCodes& weight, DType dtype)
      : BlockView(weight.scales && !weight.codes ? weight.scales->data : weight.codes,
                  byte_count(dtype, weight.shape).value_or(0), info(dtype).block_bytes),
        weight_(weight),
        dtype_(dtype),
        scales_(weight.scales ? in_f32(*weight.scales) : nullptr) {
    if (weight.factor) scales_ = rescaled(scales_, *weight.factor, weight.divides);
    for (const BytesPtr& part :
         {scales_, weight.zeros, weight.biases, weight.levels, weight.groups}) {
      if (part) add_source(part);
    }
    const std::uint64_t count = elements_of(weight.shape);
    if (weight.codes && weight.is_dense() && !weight.groups && weight.block.rows == 1 &&
        weight.columns() % weight.block.columns == 0) {
      weight_.shape = {count};  // One long row, so that short ones cost nothing.
    }
    if (weight.codes) row_bytes_ = weight.codes->size() / (count / weight_.columns());
  }

 private:
  struct Place {
    std::uint64_t row;
    std::uint64_t column;
  };

  // What a stretch of the weights needs, and where in their sources that starts.
  struct Inputs {
    std::uint64_t first_byte = 0;
    std::span<std::byte> codes;
    std::uint64_t first_block = 0;
    std::vector<float> scales;
    std::vector<float> zeros;
    std::vector<float> biases;
    std::vector<std::int32_t> groups;  // Empty if they are in order.
  };

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    constexpr std::uint64_t kStep = 256 << 10;
    constexpr std::uint64_t kBulk = 8 << 20;
    const std::uint64_t step = wants_bulk_reads(*this) ? kBulk : kStep;
    const std::uint64_t columns = weight_.columns();
    const kernels::CodeTable table(levels_of(weight_), weight_.bits, weight_.high_first);
    Scratch scratch;
    while (!out.empty()) {
      std::uint64_t count = std::min<std::uint64_t>(step, out.size() / block_bytes());
      if (columns > step) count = std::min(count, columns - (first % columns));
      const Inputs inputs = read_inputs(place_of(first), place_of(first + count - 1), scratch);
      for (const std::uint64_t end = first + count; first < end;) {
        const Place place = place_of(first);
        const std::uint64_t run = std::min({kRunOfCodes, end - first, columns - place.column});
        decode_run(inputs, table, place, run, out.data());
        first += run;
        out = out.subspan(run * block_bytes());
      }
    }
  }

  // With a scale for each column, zeros and biases would triple what is read.
  bool only_multiplies() const {
    return weight_.block.columns == 1 && !weight_.groups && !weight_.zeros && !weight_.biases &&
           weight_.zero == 0 && weight_.bias == 0 && std::signbit(weight_.bias);
  }

  Place place_of(std::uint64_t index) const {
    return {index / weight_.columns(), index % weight_.columns()};
  }

  // Eight codes fill whole bytes.
  std::uint64_t byte_of(Place place) const {
    return (place.row * row_bytes_) + (place.column / 8 * weight_.bits);
  }

  std::uint64_t block_of(Place place) const {
    const std::uint64_t rows = weight_.rows();
    const std::uint64_t row = (place.row / rows * blocks_in(rows, weight_.block.rows)) +
                              (place.row % rows / weight_.block.rows);
    return (row * blocks_in(weight_.columns(), weight_.block.columns)) +
           (place.column / weight_.block.columns);
  }

  Inputs read_inputs(Place first, Place last, Scratch& scratch) const {
    Inputs inputs;
    if (weight_.codes) {
      inputs.first_byte = byte_of(first);
      const std::size_t size =
          std::min(byte_of(last) + weight_.bits, weight_.codes->size()) - inputs.first_byte;
      inputs.codes = scratch.take(size + kernels::CodeTable::kOverread);
      weight_.codes->read(inputs.first_byte, inputs.codes.first(size));
      std::ranges::fill(inputs.codes.subspan(size), std::byte{0});
    }
    if (first.row != last.row || weight_.groups) {
      first.column = 0;
      last.column = weight_.columns() - 1;
    }
    inputs.first_block = block_of(first);
    const std::uint64_t end = block_of(last) + 1;
    inputs.scales = elements_from(scales_, inputs.first_block, end, 1.0F);
    if (only_multiplies()) return inputs;
    inputs.zeros = elements_from(weight_.zeros, inputs.first_block, end, weight_.zero);
    inputs.biases = elements_from(weight_.biases, inputs.first_block, end, weight_.bias);
    if (weight_.groups) inputs.groups = scattered_groups();
    return inputs;
  }

  std::vector<std::int32_t> scattered_groups() const {
    const std::uint64_t size = weight_.block.columns;
    auto groups = elements_from<std::int32_t>(weight_.groups, 0, weight_.columns());
    const auto [lowest, highest] = std::ranges::minmax(groups);
    if (lowest < 0 || std::cmp_greater_equal(highest, blocks_in(groups.size(), size))) {
      throw damaged("its g_idx", "it names a group that has no scale");
    }
    for (std::uint64_t start = 0; start < groups.size(); start += size) {
      const auto run = std::span(groups).subspan(start, std::min(size, groups.size() - start));
      if (std::ranges::count(run, static_cast<std::int32_t>(start / size)) != std::ssize(run)) {
        return groups;
      }
    }
    return {};
  }

  void decode_run(const Inputs& inputs, const kernels::CodeTable& table, Place place,
                  std::size_t count, std::byte* out) const {
    alignas(64) std::array<float, kRunOfCodes + 16> levels;
    const std::span<float> values = std::span(levels).subspan(place.column % 8, count);
    if (weight_.codes) {
      table.look_up(&inputs.codes[byte_of(place) - inputs.first_byte], (place.column % 8) + count,
                    levels.data());
    } else {
      std::ranges::fill(values, 1);
    }
    const std::size_t at =
        block_of({place.row, inputs.groups.empty() ? place.column : 0}) - inputs.first_block;
    const auto scales = [&] {
      return kernels::GroupScales{&inputs.scales[at], &inputs.zeros[at], &inputs.biases[at]};
    };
    if (only_multiplies()) {
      kernels::multiply(values, &inputs.scales[at]);
    } else if (inputs.groups.empty()) {
      kernels::apply_scales(values, place.column % weight_.block.columns, weight_.block.columns,
                            scales());
    } else {
      kernels::apply_scales(values, &inputs.groups[place.column],
                            blocks_in(weight_.columns(), weight_.block.columns), scales());
    }
    kernels::narrow(values, dtype_, out);
  }

  ScaledCodes weight_;
  DType dtype_;
  BytesPtr scales_;
  std::uint64_t row_bytes_ = 0;
};

class Rescaled final : public BlockView {
 public:
  Rescaled(const BytesPtr& floats, BytesPtr factors, bool divides)
      : BlockView(floats, floats->size(), sizeof(float)),
        factors_(std::move(factors)),
        divides_(divides) {
    add_source(factors_);
  }

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::uint64_t share = size() / factors_->size();
    const std::uint64_t end = first + (out.size() / sizeof(float));
    source().read(first * sizeof(float), out);
    std::uint64_t at = first;
    for (const float factor :
         elements_from<float>(factors_, first / share, blocks_in(end, share))) {
      for (const std::uint64_t stop = std::min(end, ((at / share) + 1) * share); at < stop; ++at) {
        const auto value = kernels::load<float>(out.data(), at - first);
        kernels::store(out.data(), at - first, divides_ ? value / factor : value * factor);
      }
    }
  }

  BytesPtr factors_;
  bool divides_;
};

class RowsOfNibbles final : public View {
 public:
  RowsOfNibbles(const BytesPtr& words, std::uint64_t columns, std::span<const unsigned> shifts)
      : View(words, words->size()),
        row_bytes_(columns / 2),
        shifts_(shifts.begin(), shifts.end()) {}

 private:
  // The codes of a row of words take the same bytes as it does.
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::uint64_t band = row_bytes_ * shifts_.size();
    const std::uint64_t begin = offset / band * band;
    Scratch scratch;
    const auto words = scratch.take((blocks_in(offset + out.size(), band) * band) - begin);
    source().read(begin, words);
    while (!out.empty()) {
      const std::uint64_t lead = offset % row_bytes_;
      const std::size_t size = std::min<std::uint64_t>(out.size(), row_bytes_ - lead);
      kernels::pack_nibbles_of(&words[(offset / band * band) - begin + (lead * shifts_.size())],
                               shifts_.size() / 2, 2 * size,
                               shifts_[offset / row_bytes_ % shifts_.size()], out.data());
      offset += size;
      out = out.subspan(size);
    }
  }

  std::uint64_t row_bytes_;
  std::vector<unsigned> shifts_;
};

}  // namespace

bool ScaledCodes::is_whole() const {
  const std::uint64_t count = elements_of(shape);
  if (shape.empty() || count == 0 || !byte_count(DType::F64, shape) || bits == 0 || bits > 8 ||
      block.rows == 0 || block.columns == 0) {
    return false;
  }
  const std::uint64_t all_rows = count / columns();
  const std::uint64_t needed = packed_bytes(columns(), bits);
  const std::uint64_t matrices = all_rows / rows();
  const std::uint64_t blocks =
      matrices * blocks_in(rows(), block.rows) * blocks_in(columns(), block.columns);
  const auto has_floats = [](const std::optional<Tensor>& tensor, std::uint64_t wanted) {
    return !tensor || (kernels::is_castable(tensor->dtype) && elements_of(tensor->shape) == wanted);
  };
  const auto has_words = [](const BytesPtr& bytes, std::uint64_t wanted) {
    return !bytes || bytes->size() == 4 * wanted;
  };
  return codes->size() % all_rows == 0 && codes->size() / all_rows >= needed &&
         codes->size() / all_rows < needed + 4 &&
         (type == DType::U8 || bits == (type == DType::F4 ? 4U : 8U)) &&
         has_floats(scales, blocks) && has_words(zeros, blocks) && has_words(biases, blocks) &&
         has_words(levels, 1U << bits) && has_words(groups, columns()) &&
         (!groups || (!biases && bias == 0)) &&
         (!factor || (scales && (has_floats(factor, 1) || has_floats(factor, matrices))));
}

bool ScaledCodes::is_dense() const {
  return columns() * bits % 8 == 0 && codes->size() == packed_bytes(elements_of(shape), bits);
}

BytesPtr real_values(const ScaledCodes& weight, DType dtype) {
  return std::make_shared<RealValues>(weight, dtype);
}

BytesPtr scales_by_run(const ScaledCodes& weight, std::uint64_t columns, DType dtype) {
  ScaledCodes ones{
      .shape = weight.shape, .codes = nullptr, .block = weight.block, .scales = weight.scales};
  ones.shape.back() /= columns;
  ones.block.columns = std::min(weight.block.columns, weight.columns()) / columns;
  return real_values(ones, dtype);
}

BytesPtr rescaled(const BytesPtr& floats, const Tensor& factors, bool divides) {
  return std::make_shared<Rescaled>(floats, in_f32(factors), divides);
}

BytesPtr rows_of_nibbles(const BytesPtr& words, std::uint64_t columns,
                         std::span<const unsigned> shifts) {
  return std::make_shared<RowsOfNibbles>(words, columns, shifts);
}

}  // namespace anyweights
