#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>

#include "anyweights/check.h"
#include "anyweights/convert.h"
#include "check/diff_rest.h"
#include "check/engine_search.h"
#include "check/in_order.h"
#include "check/numbers.h"
#include "check/pairing.h"
#include "core/text.h"
#include "kernels/widen.h"
#include "llm/llm.h"
#include "schemes/search.h"
#include "transform/reshape.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

using kernels::Comparison;
using Status = TensorDiff::Status;

bool is_complex(const Tensor& tensor) {
  return info(tensor.dtype).kind == DTypeInfo::Kind::complex;
}

bool has_numbers(const Tensor& tensor) { return kernels::is_widenable(Numbers(tensor).dtype()); }

// Settles what can be settled with no values. Returns whether they must still be compared.
bool needs_values(TensorDiff& pair) {
  const Error* absence =
      pair.a.data->absence() != nullptr ? pair.a.data->absence() : pair.b.data->absence();
  if (pair.a.shape != pair.b.shape) {
    pair.status = Status::shape;
  } else if (absence != nullptr) {
    pair.status = Status::incomparable;
    pair.reason = absence->what();
  } else if (pair.a.dtype != pair.b.dtype && (!has_numbers(pair.a) || !has_numbers(pair.b) ||
                                              is_complex(pair.a) != is_complex(pair.b))) {
    pair.status = Status::incomparable;
    pair.reason = fmt::format("{} cannot be compared with {}.", info(pair.a.dtype).name,
                              info(pair.b.dtype).name);
  }
  if (pair.status == Status::equal) return true;
  pair.max_error = pair.relative_error = pair.cosine = NAN;
  return false;
}

Job job_of(const TensorDiff& pair) {
  const std::size_t widest = std::max(Numbers(pair.a).bytes_for(4), Numbers(pair.b).bytes_for(4));
  return {Numbers(pair.a).count(), combined(pair.a.data->traits(), pair.b.data->traits()),
          static_cast<std::uint32_t>(std::bit_ceil(widest) / 2)};
}

Comparison compare_piece(const TensorDiff& pair, const Piece& piece, Scratch& scratch,
                         kernels::Tolerance tolerance) {
  const Numbers a(pair.a);
  const Numbers b(pair.b);
  const std::size_t a_bytes = a.bytes_for(piece.size);
  const std::span<std::byte> room = scratch.take(a_bytes + b.bytes_for(piece.size));
  const kernels::Elements a_values = a.read(piece, room);
  const kernels::Elements b_values = b.read(piece, room.subspan(a_bytes));
  if (has_numbers(pair.a)) return kernels::compare(a_values, b_values, piece.size, tolerance);
  const bool equal = std::ranges::equal(room.first(a_bytes), room.subspan(a_bytes));
  return equal ? Comparison{} : Comparison{.max_error = HUGE_VAL, .mismatches = 1};
}

void conclude(TensorDiff& pair, const Comparison& sums) {
  if (sums.max_error == 0) return;
  if (!has_numbers(pair.a)) {
    pair.status = Status::incomparable;
    pair.reason =
        fmt::format("their bytes differ, and {} has no defined packing.", info(pair.a.dtype).name);
    pair.max_error = pair.relative_error = pair.cosine = NAN;
    return;
  }
  pair.status = sums.mismatches == 0 ? Status::close : Status::different;
  pair.mismatches = sums.mismatches;
  pair.max_error = static_cast<double>(sums.max_error);
  if (sums.error_squared == 0) return;
  pair.relative_error = static_cast<double>(sqrt(sums.error_squared / sums.a_squared));
  const kernels::Wide cosine = sums.product / sqrt(sums.a_squared * sums.b_squared);
  pair.cosine = std::clamp(static_cast<double>(cosine), -1.0, 1.0);
}

// Returns the relative error of all together.
double compare_values(std::vector<TensorDiff>& pairs, const DiffOptions& options) {
  std::vector<TensorDiff*> open;
  std::vector<Job> jobs;
  for (TensorDiff& pair : pairs) {
    if (!needs_values(pair)) continue;
    open.push_back(&pair);
    jobs.push_back(job_of(pair));
  }
  std::vector<InOrder<Comparison>> sums(jobs.size());
  std::mutex mutex;
  pump(jobs, options.execution, [&](const Piece& piece, Scratch& scratch) {
    const Comparison part =
        compare_piece(*open[piece.job], piece, scratch, {options.atol, options.rtol});
    const std::scoped_lock lock(mutex);
    sums[piece.job].add(piece, part);
  });
  Comparison whole;
  for (std::size_t i = 0; i < open.size(); ++i) {
    for (const Tensor* tensor : {&open[i]->a, &open[i]->b}) {
      reading_tensor(tensor->name, [&] { tensor->data->verify(); });
    }
    conclude(*open[i], sums[i].total());
    if (has_numbers(open[i]->a)) whole += sums[i].total();
  }
  return whole.error_squared == 0
             ? 0
             : static_cast<double>(sqrt(whole.error_squared / whole.a_squared));
}

// The tensors of one checkpoint, as the report has them and as they are paired and read.
struct Side {
  explicit Side(std::vector<Tensor> tensors) : shown(std::move(tensors)) {
    compared.reserve(shown.size());
    for (const Tensor& tensor : shown) compared.push_back(decoded(tensor));
  }

  std::vector<Tensor> shown;
  std::vector<Tensor> compared;
};

void align(const Checkpoint& model, const Checkpoint& gguf, Side& of_model, Side& of_gguf,
           Notes& notes) {
  std::optional<llm::Alignment> alignment = llm::align(model, gguf);
  if (!alignment) return;
  of_model = Side(std::move(alignment->tensors));
  of_gguf = Side(std::move(alignment->partners));
  for (std::size_t i = 0; i < of_model.shown.size(); ++i)
    of_model.shown[i].name = alignment->names[i];
  notes = std::move(alignment->notes);
}

std::uint64_t stored_size(const Checkpoint& model, const Side& side) {
  const std::vector<std::size_t> ties = find_ties(side.shown);
  std::uint64_t size = 0;
  for (std::size_t i = 0; i < ties.size(); ++i) {
    const schemes::Weight* origin = schemes::origin_of(model, side.shown[i]);
    if (ties[i] == i)
      size += origin != nullptr ? origin->stored_bytes() : side.shown[i].data->size();
  }
  return size;
}

unsigned code_bits_of(const Checkpoint& model, const Tensor& tensor) {
  const schemes::Weight* origin = schemes::origin_of(model, tensor);
  return origin != nullptr ? origin->codes.bits : 0;
}

DiffReport diff_decoded(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options) {
  DiffReport report;
  Side left(spell_out_quantization(with_true_shapes(a)).tensors);
  Side right(spell_out_quantization(with_true_shapes(b)).tensors);
  report.bytes_of_a = stored_size(a, left);
  report.bytes_of_b = stored_size(b, right);
  const bool by_name = options.by == DiffOptions::By::name;
  if (by_name) {
    align(a, b, left, right, report.notes);
    align(b, a, right, left, report.notes);
  }
  const Partners partners = by_name
                                ? pair_by_name(left.compared, right.compared)
                                : pair_by_value(left.compared, right.compared, options.execution);
  std::vector<std::pair<Tensor, Tensor>> shown;
  std::vector<bool> paired(right.shown.size());
  for (std::size_t i = 0; i < partners.size(); ++i) {
    if (const auto& partner = partners[i]) {
      const auto [j, transposed] = *partner;
      report.pairs.push_back({.a = left.compared[i],
                              .b = transposed ? transpose(right.compared[j]) : right.compared[j],
                              .transposed = transposed});
      report.pairs.back().code_bits = {code_bits_of(a, left.shown[i]),
                                       code_bits_of(b, right.shown[j])};
      shown.emplace_back(left.shown[i], transposed ? report.pairs.back().b : right.shown[j]);
      paired[j] = true;
    } else {
      report.only_in_a.push_back(left.shown[i].name);
    }
  }
  for (std::size_t j = 0; j < paired.size(); ++j) {
    if (!paired[j]) report.only_in_b.push_back(right.shown[j].name);
  }
  report.relative_error = compare_values(report.pairs, options);
  for (std::size_t i = 0; i < shown.size(); ++i) {
    std::tie(report.pairs[i].a, report.pairs[i].b) = std::move(shown[i]);
  }
  compare_the_rest(a, b, options.execution, report);
  return report;
}

}  // namespace

std::string_view name_of(Status status) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"equal", "close", "different", "shape", "incomparable"});
  return kNames.at(static_cast<std::size_t>(status));
}

bool DiffReport::same() const {
  return only_in_a.empty() && only_in_b.empty() && other_bytes.empty() &&
         std::ranges::all_of(pairs, &TensorDiff::agrees);
}

DiffReport diff(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options) {
  if (!(options.atol >= 0 && options.rtol >= 0)) throw misuse("a tolerance must be 0 or more");
  if (options.by == DiffOptions::By::value && (is_searchable(a) || is_searchable(b)))
    return search_engine(a, b, options);
  a.require_weights();
  b.require_weights();
  const auto [first, second] = schemes::decode_both(a, b);
  return diff_decoded(first, second, options);
}

}  // namespace anyweights
