#include "jobs/fitting.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "core/errors.h"
#include "core/optimizer_state.h"
#include "core/reversible.h"
#include "core/text.h"
#include "io/pump.h"
#include "kernels/cast.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

// Everything that is wrong, so that it need not be found out one run at a time.
class Mismatches {
 public:
  void add(const std::string& line, std::string_view hint) {
    lines_ += "\n  " + line;
    ++count_;
    if (hints_.find(hint) == std::string::npos)
      hints_.append(hints_.empty() ? "" : "\n").append(hint);
  }

  void raise(Error::Kind kind, const std::string& model) const {
    if (count_ == 0) return;
    throw Error(
        kind,
        fmt::format("{} cannot go into {}:{}", counted(count_, "tensor"), printable(model), lines_),
        {.hint = hints_});
  }

 private:
  std::string lines_;
  std::string hints_;
  std::uint64_t count_ = 0;
};

std::string type_text(const Tensor& tensor) {
  return fmt::format("{} {}", info(tensor.dtype).name, shape_text(tensor.shape));
}

std::string hint_for(const Tensor& given, const Tensor& wanted) {
  if (given.shape != wanted.shape) {
    return "shapes must be the model's own: no tensor is transposed or reshaped on the way.";
  }
  if (is_real(given.dtype) && is_real(wanted.dtype)) {
    return option("match-dtypes") + " casts or quantizes floats to the types that the model has.";
  }
  return "integers need the model's own type. For a quantized model, give its integers and scales.";
}

// Blocks leave a model as F32. If those come back unchanged, they stand for the same blocks, which
// quantizing them again would not always give.
bool is_decoding_of(const Tensor& given, const Tensor& wanted) {
  if (!is_block_type(wanted.dtype) || given.dtype != DType::F32 || given.shape != wanted.shape) {
    return false;
  }
  const BytesPtr floats = decoded(wanted).data;
  return !floats->absence() && !given.data->absence() && same_bytes(*floats, *given.data);
}

// What one tensor needs a range of a file to hold.
struct RangeWrite {
  Revision::Site site;
  const Tensor* tensor = nullptr;
  BytesPtr content;
  bool is_new = false;

  bool resizes() const { return content->size() != site.range.size; }

  BytesPtr between(std::uint64_t begin, std::uint64_t end) const {
    return subrange(content, begin - site.range.offset, end - begin);
  }
};

// `later` starts within `earlier`.
bool agree(const RangeWrite& earlier, const RangeWrite& later) {
  if (!earlier.is_new && !later.is_new) return true;
  if (earlier.resizes() || later.resizes()) {
    return earlier.site.range == later.site.range && same_bytes(*earlier.content, *later.content);
  }
  const std::uint64_t begin = later.site.range.offset;
  const std::uint64_t end = std::min(earlier.site.range.end(), later.site.range.end());
  return same_bytes(*earlier.between(begin, end), *later.between(begin, end));
}

// Writes the ranges in order. Overlapping ones must agree, and it is enough to compare each with
// the earlier range that ends last.
void apply_writes(std::vector<RangeWrite> writes, Mismatches& mismatches) {
  std::ranges::stable_sort(writes, {}, [](const RangeWrite& write) {
    return std::tuple(write.site.file, write.site.range.offset);
  });
  const RangeWrite* furthest = nullptr;
  for (const RangeWrite& write : writes) {
    const auto& [file, range] = write.site;
    const bool overlaps = furthest != nullptr && furthest->site.file == file &&
                          range.offset < furthest->site.range.end();
    if (overlaps && !agree(*furthest, write)) {
      mismatches.add(fmt::format("{} shares its bytes with {}, and their values would differ",
                                 quote(write.tensor->name), quote(furthest->tensor->name)),
                     "the model stores these tensors once. Give them all the same values, or "
                     "export the model again from weights in which they differ.");
      continue;
    }
    const std::uint64_t begin = overlaps ? furthest->site.range.end() : range.offset;
    if (begin >= range.end()) continue;
    furthest = &write;
    if (!write.is_new) continue;
    file->replace({begin, range.end() - begin},
                  overlaps ? write.between(begin, range.end()) : write.content, write.tensor->name);
  }
}

// Values that are not plain bytes of the file are compared first, so that those that are as they
// were keep their encoding, even if it is one that we cannot write.
bool is_change(const Tensor& tensor, const BytesPtr& values) {
  if (!values) return false;
  if (tensor.data->location() || !same_bytes(*tensor.data, *values)) return true;
  values->verify();
  return false;
}

}  // namespace

Fitting::Fitting(const Checkpoint& weights, const Checkpoint& model, const ConvertOptions& options)
    : model_(model), values_(model.tensors.size()) {
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (std::size_t i = 0; i < values_.size(); ++i) by_name.emplace(model.tensors[i].name, i);

  Mismatches mismatches;
  for (Tensor given : weights.tensors) {
    const auto found = by_name.find(given.name);
    if (found == by_name.end()) {
      mismatches.add(
          quote(given.name) + " is not in the model",
          fmt::format("`anyweights inspect {} --all` lists its names. {} and {} change yours, and "
                      "{} leaves a tensor out.",
                      shell_word(model.path), option("root"), option("rename"), option("exclude")));
      continue;
    }
    const Tensor& wanted = model.tensors[found->second];
    DType dtype = options.into.match_dtypes ? wanted.dtype : options.dtype.value_or(given.dtype);
    if (is_step_counter(given) && given.dtype == wanted.dtype) dtype = given.dtype;
    given = is_decoding_of(given, wanted) ? wanted : converted(given, dtype);
    const Error* absence = given.data->absence() ? given.data->absence() : wanted.data->absence();
    if (absence != nullptr) {
      mismatches.add(quote(given.name) + ": " + absence->what(),
                     option("exclude") + " leaves a tensor out.");
    } else if (given.dtype != wanted.dtype || given.shape != wanted.shape) {
      mismatches.add(fmt::format("{} is {}, and the model has {}", quote(given.name),
                                 type_text(given), type_text(wanted)),
                     hint_for(given, wanted));
    }
    values_[found->second] = given.data;
  }
  mismatches.raise(Error::Kind::usage, model.path);
}

Tensor Fitting::converted(Tensor tensor, DType dtype) {
  if (tensor.dtype == dtype || !is_real(tensor.dtype) || !is_real(dtype)) return tensor;
  if (is_block_type(dtype)) {
    const bool fills_blocks = byte_count(dtype, tensor.shape).has_value();
    return fills_blocks && !tensor.data->absence() ? quantize(tensor, dtype) : tensor;
  }
  tensor = decoded(tensor);
  casts_.push_back({tensor, dtype, std::make_shared<CastCounts>()});
  tensor.data = cast_view(tensor.data, tensor.dtype, dtype, casts_.back().counts);
  tensor.dtype = dtype;
  return tensor;
}

void Fitting::apply(Revision& revision) const {
  Mismatches mismatches;
  std::vector<RangeWrite> writes;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Tensor& tensor = model_.tensors[i];
    reading_tensor(tensor.name, [&] {
      const std::vector<StoredRun> places = stored_runs_of(tensor.data);
      const bool is_new = is_change(tensor, values_[i]);
      if (is_new && !std::ranges::all_of(places, [](auto& place) { return bool{place.encode}; })) {
        return mismatches.add(
            quote(tensor.name) + " has new values, but the model does not store it as plain ones",
            "a tensor that is sparse, compressed, derived from others or part of the model's "
            "structure can only keep its values. " +
                option("exclude") + " leaves it as it is.");
      }
      for (const auto& [stored, encode] : places) {
        if (!stored->location()) continue;
        writes.push_back(
            {revision.site_of(*stored), &tensor, is_new ? encode(values_[i]) : stored, is_new});
      }
    });
  }
  apply_writes(std::move(writes), mismatches);
  mismatches.raise(Error::Kind::unsupported, model_.path);
}

std::vector<Tensor> Fitting::tensors() const {
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Tensor& old = model_.tensors[i];
    if (values_[i]) tensors.push_back({old.name, old.dtype, old.shape, values_[i]});
  }
  return tensors;
}

std::vector<std::string> Fitting::kept() const {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (!values_[i]) names.push_back(model_.tensors[i].name);
  }
  return names;
}

// Values may have been read twice, to be compared and to be written, so they are counted anew.
void Fitting::count_into(ConvertReport& report) const {
  for (const auto& [source, dtype, seen] : casts_) {
    if (seen->overflows == 0 && seen->underflows == 0) continue;
    const auto counts = std::make_shared<CastCounts>();
    const BytesPtr values = cast_view(source.data, source.dtype, dtype, counts);
    for_each_piece(*values, [](std::uint64_t, std::span<const std::byte>) {});
    if (counts->overflows > 0) report.overflows.push_back({source.name, counts->overflows});
    if (counts->underflows > 0) report.underflows.push_back({source.name, counts->underflows});
  }
}

}  // namespace anyweights
