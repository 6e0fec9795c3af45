#include "check/engine_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <mutex>
#include <set>
#include <unordered_map>

#include "anyweights/convert.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/pump.h"
#include "kernels/isa.h"
#include "views/blocks.h"
#include "views/strided.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kAnchorBytes = sizeof(std::uint64_t);
constexpr std::size_t kMostPlaces = 256;

// Eight bytes of a tensor that are unlikely to lie anywhere by chance.
struct Anchor {
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;
};

// The most varied among `size` bytes from `start`, or among the first few thousand of those.
std::optional<Anchor> anchor_in(const Bytes& data, std::uint64_t start, std::uint64_t size) {
  constexpr std::uint64_t kLookedAt = 4096;
  const std::string sample = read_string(data, start, std::min(size, kLookedAt));
  std::optional<Anchor> best;
  std::size_t most = 3;
  for (std::size_t at = 0; at + kAnchorBytes <= sample.size() && most < kAnchorBytes; ++at) {
    std::bitset<256> seen;
    for (std::size_t i = 0; i < kAnchorBytes; ++i)
      seen.set(static_cast<std::uint8_t>(sample[at + i]));
    if (seen.count() <= most) continue;
    most = seen.count();
    best = {kernels::load<std::uint64_t>(reinterpret_cast<const std::byte*>(&sample[at]), 0),
            start + at};
  }
  return best;
}

// One way in which a tensor may lie in an engine.
struct Form {
  Tensor tensor;
  bool is_transposed = false;
  std::optional<Anchor> anchor{};
  /// In its first two rows, which tell how far apart the rows are.
  std::array<std::optional<Anchor>, 2> of_rows{};

  std::uint64_t row_bytes() const { return tensor.data->size() / tensor.shape.front(); }
};

// The second axis goes last, which transposes a matrix and puts a convolution's channels last.
Tensor with_second_axis_last(Tensor tensor) {
  Layout layout = Layout::row_major(tensor.shape);
  const std::ptrdiff_t moved = tensor.shape.size() == 2 ? 0 : 1;
  std::rotate(layout.shape.begin() + moved, layout.shape.begin() + moved + 1, layout.shape.end());
  std::rotate(layout.strides.begin() + moved, layout.strides.begin() + moved + 1,
              layout.strides.end());
  tensor.data = strided(tensor.data, info(tensor.dtype).block_bytes, layout);
  tensor.shape = layout.shape;
  return tensor;
}

std::vector<Form> forms_of(const Tensor& tensor) {
  std::vector<Form> forms;
  if (tensor.data->absence() != nullptr || tensor.data->size() < kAnchorBytes) return forms;
  std::vector<Tensor> typed = {tensor};
  if (is_real(tensor.dtype) && info(tensor.dtype).block_bytes > 1) {
    for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
      if (dtype != tensor.dtype) typed.push_back(as_floats(tensor, dtype));
    }
  }
  for (const Tensor& each : typed) {
    forms.push_back({each});
    if (each.shape.size() > 1 && info(each.dtype).block_elements == 1)
      forms.push_back({with_second_axis_last(each), true});
  }
  for (Form& form : forms) {
    const Bytes& data = *form.tensor.data;
    // The first row of an embedding is often all zeros.
    for (const std::uint64_t start : {data.size() / 2, std::uint64_t{0}}) {
      if (!form.anchor) form.anchor = anchor_in(data, start, data.size());
    }
    if (form.tensor.shape.size() != 2 || form.tensor.shape.front() < 2) continue;
    for (std::size_t row = 0; row < form.of_rows.size(); ++row)
      form.of_rows[row] = anchor_in(data, row * form.row_bytes(), form.row_bytes());
  }
  std::erase_if(forms, [](const Form& form) { return !form.anchor; });
  return forms;
}

class EngineSearch {
 public:
  EngineSearch(BytesPtr engine, const Execution& execution)
      : engine_(std::move(engine)), execution_(execution) {}

  void want(const Form& form) {
    for (const std::optional<Anchor>& anchor : {form.anchor, form.of_rows[0], form.of_rows[1]}) {
      if (!anchor) continue;
      places_.try_emplace(anchor->bytes);
      maybe_[slot_of(anchor->bytes)] = true;
    }
  }

  // One pass finds the anchors of all.
  void scan() {
    std::mutex mutex;
    pump(std::array{job_for(*engine_)}, execution_, [&](const Piece& piece, Scratch& scratch) {
      const std::span<std::byte> bytes =
          scratch.take(std::min(piece.size + kAnchorBytes - 1, engine_->size() - piece.offset));
      engine_->read(piece.offset, bytes);
      for (std::size_t at = 0; at + kAnchorBytes <= bytes.size(); ++at) {
        const auto window = kernels::load<std::uint64_t>(&bytes[at], 0);
        const auto found = maybe_[slot_of(window)] ? places_.find(window) : places_.end();
        if (found == places_.end()) continue;
        const std::scoped_lock lock(mutex);
        found->second.insert(piece.offset + at);
        if (found->second.size() > kMostPlaces) found->second.erase(std::prev(found->second.end()));
      }
    });
    engine_->verify();
  }

  // Where it starts, if all of its bytes are there.
  std::optional<std::uint64_t> find(const Form& form) const {
    const std::uint64_t size = form.tensor.data->size();
    for (const std::uint64_t start : starts_by(form.anchor)) {
      if (holds(form, {{size}, {1}, start})) return start;
    }
    const std::vector<std::uint64_t> seconds = starts_by(form.of_rows[1]);
    for (const std::uint64_t start : starts_by(form.of_rows[0])) {
      // By its second row, the tensor would start later by the gap between two rows.
      const auto second = std::ranges::upper_bound(seconds, start);
      if (second == seconds.end()) break;
      const auto pitch = static_cast<std::int64_t>(form.row_bytes() + (*second - start));
      if (holds(form, {{form.tensor.shape.front(), form.row_bytes()}, {pitch, 1}, start}))
        return start;
    }
    return std::nullopt;
  }

 private:
  static constexpr int kSlotBits = 22;

  static std::size_t slot_of(std::uint64_t bytes) {
    return bytes * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
  }

  std::vector<std::uint64_t> starts_by(const std::optional<Anchor>& anchor) const {
    std::vector<std::uint64_t> starts;
    if (!anchor) return starts;
    for (const std::uint64_t place : places_.at(anchor->bytes)) {
      if (place >= anchor->offset) starts.push_back(place - anchor->offset);
    }
    return starts;
  }

  bool holds(const Form& form, const Layout& bytes) const {
    return bytes.lies_within(engine_->size()) &&
           same_bytes(*form.tensor.data, *strided(engine_, 1, bytes), execution_);
  }

  BytesPtr engine_;
  const Execution& execution_;
  std::vector<bool> maybe_ = std::vector<bool>(std::size_t{1} << kSlotBits);
  std::unordered_map<std::uint64_t, std::set<std::uint64_t>> places_;
};

TensorDiff pair_for(const Tensor& tensor, const Form& form, std::uint64_t start) {
  TensorDiff pair{.a = tensor, .b = form.tensor, .transposed = form.is_transposed};
  pair.b.name = fmt::format("at byte {}", grouped(start));
  if (form.tensor.dtype != tensor.dtype && form.tensor.dtype != DType::F32) {
    pair.status = TensorDiff::Status::close;
    pair.reason = fmt::format("rounded to {}", info(form.tensor.dtype).name);
    pair.max_error = pair.relative_error = pair.cosine = NAN;
  }
  return pair;
}

}  // namespace

bool is_searchable(const Checkpoint& model) { return model.sealed && !model.attachments.empty(); }

DiffReport search_engine(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options) {
  const bool is_first = is_searchable(a);
  const Checkpoint& source = is_first ? b : a;
  source.require_weights();
  if (options.atol > 0 || options.rtol > 0)
    throw misuse("a search in an engine finds equal bytes, and takes no tolerance");
  const BytesPtr engine = (is_first ? a : b).attachments.front().data;
  EngineSearch search(engine, options.execution);
  DiffReport report{.pairs = {}, .only_in_a = {}, .only_in_b = {}, .notes = {}, .is_search = true};
  std::vector<std::pair<Tensor, std::vector<Form>>> wanted;
  for (const Tensor& tensor : spell_out_quantization(source).tensors) {
    report.bytes_of_a += tensor.data->size();
    reading_tensor(tensor.name, [&] { wanted.emplace_back(tensor, forms_of(tensor)); });
    for (const Form& form : wanted.back().second) search.want(form);
    if (!wanted.back().second.empty()) continue;
    report.not_compared.push_back(tensor.name);
    wanted.pop_back();
  }
  if (wanted.empty())
    throw unsupported(source.path, "has no weights that could be told in an engine");
  search.scan();
  for (const auto& [tensor, forms] : wanted) {
    const std::size_t before = report.pairs.size();
    for (std::size_t i = 0; i < forms.size() && report.pairs.size() == before; ++i) {
      if (const auto start = search.find(forms[i]))
        report.pairs.push_back(pair_for(tensor, forms[i], *start));
    }
    if (report.pairs.size() == before) report.only_in_a.push_back(tensor.name);
  }
  if (!report.only_in_a.empty()) {
    report.notes.add("not_found",
                     "a weight that is not found may be in the engine all the same: TensorRT folds "
                     "some into others, and rearranges some for the GPU.");
  }
  report.bytes_of_b = engine->size();
  if (!is_first) return report;
  std::swap(report.only_in_a, report.only_in_b);
  std::swap(report.bytes_of_a, report.bytes_of_b);
  for (TensorDiff& pair : report.pairs) std::swap(pair.a, pair.b);
  return report;
}

}  // namespace anyweights
