#include "transform/cast.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/optimizer_state.h"
#include "core/text.h"
#include "formats/common/rank_files.h"
#include "kernels/cast.h"
#include "schemes/search.h"
#include "views/blocks.h"

namespace anyweights {

namespace {

constexpr const char* kBecameZero = "values_became_zero";
constexpr const char* kOptimizerNarrowed = "optimizer_state_narrowed";

// Tied tensors stay tied, so a rule for any of their names is one for the first.
std::map<std::string, DType> types_by_rules(std::span<const Tensor> tensors,
                                            std::span<const TensorType> rules) {
  std::map<std::string, DType> types;
  if (rules.empty()) return types;
  const std::vector<std::size_t> ties = find_ties(tensors);
  for (const auto& [glob, dtype, scheme] : rules) {
    if (!scheme.empty()) continue;
    bool matched = false;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!is_real(tensors[i].dtype) || !matches_glob(glob, tensors[i].name)) continue;
      types.try_emplace(tensors[ties[i]].name, dtype);
      matched = true;
    }
    if (matched) continue;
    throw misuse("no floating tensor matches " + quote(glob),
                 "the glob must match a whole name, as in '*.norm.weight'; " + option("dry-run") +
                     " lists them.");
  }
  return types;
}

}  // namespace

void require_cast_target(DType dtype) {
  if (kernels::is_castable(dtype)) return;
  std::string names;
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::is_castable(type.dtype))
      names += (names.empty() ? "" : ", ") + lowercase(type.name);
  }
  throw misuse(fmt::format("cannot cast to {}", info(dtype).name),
               "choose among " + names +
                   (is_block_type(dtype) ? "; or use " + option("quantize") + "." : "."));
}

Tensor cast(const Tensor& tensor, DType dtype) {
  require_cast_target(dtype);
  if (!is_real(tensor.dtype)) {
    throw misuse(fmt::format("cannot cast tensor {}, which is {}", quote(tensor.name),
                             info(tensor.dtype).name));
  }
  return as_floats(tensor, dtype);
}

// A cast to a type that may overflow has to see the values, to count those that do.
DType precision_for(DType own, std::optional<DType> dtype) {
  if (dtype) return dtype == DType::BF16 ? DType::BF16 : DType::F32;
  return own == DType::BF16 || own == DType::F16 ? own : DType::F32;
}

Note note_on_widening(std::span<const std::string> names) {
  return {"changed_as_f32",
          fmt::format(
              "{} had too few bits to hold the change, and became F32: {}. {} makes them smaller.",
              counted(names.size(), "tensor"), quote_some(names), option("quantize"))};
}

Checkpoint decode_for(Checkpoint model, std::optional<DType> dtype) {
  if (dtype && !schemes::computes_in(model, *dtype)) dtype = precision_for(DType::F32, dtype);
  return schemes::decode(std::move(model), dtype);
}

bool is_cast_target(DType dtype) { return kernels::is_castable(dtype); }

Checkpoint CountedCast::apply(Checkpoint model, std::optional<DType> dtype,
                              std::span<const TensorType> rules) {
  const std::map<std::string, DType> chosen = types_by_rules(model.tensors, rules);
  const std::shared_ptr<const SchemeRecord> record = schemes::record_of(model);
  if (record->refusal) throw Error(*record->refusal);
  std::vector<std::string> stored;
  std::vector<std::string> kept;
  std::vector<std::string> counters;
  std::vector<std::string> narrowed;
  model = map_tensors(std::move(model), [&](const Tensor& given) {
    const auto rule = chosen.find(given.name);
    const std::optional<DType> wanted = rule != chosen.end() ? rule->second : dtype;
    if (!wanted) return given;
    if (record->stored.contains(given.data)) {
      stored.push_back(given.name);
      return given;
    }
    Tensor tensor = decoded(given);
    const DTypeInfo& type = info(tensor.dtype);
    if (!kernels::is_castable(tensor.dtype)) {
      if (type.kind == DTypeInfo::Kind::floating || type.kind == DTypeInfo::Kind::complex) {
        kept.push_back(tensor.name);
      }
      return tensor;
    }
    const bool narrows = *wanted != tensor.dtype && info(*wanted).block_bytes <= type.block_bytes;
    if (narrows && rule == chosen.end() && is_step_counter(tensor)) {
      counters.push_back(tensor.name);
      return tensor;
    }
    if (narrows && is_optimizer_state(tensor.name)) narrowed.push_back(tensor.name);
    counts_.emplace_back(tensor.name, std::make_shared<CastCounts>());
    tensor.data = cast_view(tensor.data, tensor.dtype, *wanted, counts_.back().second);
    tensor.dtype = *wanted;
    return tensor;
  });
  if (!stored.empty()) {
    model.notes.add("scales_not_applied",
                    fmt::format("the codes and scales of quantized weights are not cast: {}. {} "
                                "gives their real numbers.",
                                quote_some(stored), option("dequantize")));
  }
  if (!kept.empty()) {
    model.notes.add("not_cast",
                    "complex and sub-byte tensors are not cast: " + quote_some(kept) + ".");
  }
  if (!counters.empty()) {
    model.notes.add("counters_not_cast",
                    "step counters keep their dtype: " + quote_some(counters) + ".");
  }
  if (!narrowed.empty()) {
    model.notes.add_loss(
        kOptimizerNarrowed,
        fmt::format(
            "the cast narrows optimizer state, so training will not resume as it was: {}. {} "
            "keeps a part as it is, and {} leaves it out.",
            quote_some(narrowed), option("tensor-type", "GLOB=f32"), option("exclude")));
  }
  return model;
}

void CountedCast::count_into(ConvertReport& report) const {
  for (const auto& [name, counts] : counts_) {
    if (counts->overflows > 0) report.overflows.push_back({name, counts->overflows});
    if (counts->underflows > 0) report.underflows.push_back({name, counts->underflows});
  }
}

void note_underflows(ConvertReport& report) {
  constexpr std::size_t kMostNamed = 5;
  constexpr std::uint64_t kOneIn = 100;  // A few of a tensor's smallest values are mere rounding.
  if (report.underflows.empty()) return;
  std::map<std::string_view, std::uint64_t> sizes;
  for (const Tensor& tensor : report.tensors)
    sizes[tensor.name] = element_count(tensor.shape).value_or(0);
  std::vector<ConvertReport::Overflow> worst = report.underflows;
  std::ranges::stable_sort(worst, std::greater(), [&](const auto& each) {
    return static_cast<double>(each.count) / static_cast<double>(sizes[each.name]);
  });
  std::uint64_t total = 0;
  std::string list;
  for (std::size_t i = 0; i < worst.size(); ++i) {
    const auto& [name, count] = worst[i];
    total += count;
    if (i < kMostNamed)
      list += fmt::format("\n  {}: {} of {}", quote(name), grouped(count), grouped(sizes[name]));
    if (i == kMostNamed) list += fmt::format("\n  and {} more", worst.size() - i);
  }
  report.notes.add({kBecameZero,
                    fmt::format("{} underflowed and became zero:{}", counted(total, "value"), list),
                    worst.front().count * kOneIn >= sizes[worst.front().name]});
}

CastModel cast_model(Checkpoint model, DType dtype) {
  require_cast_target(dtype);
  CountedCast counted;
  model = counted.apply(std::move(model), dtype);
  const auto report = [counted, tensors = model.tensors, notes = model.notes] {
    ConvertReport made;
    made.tensors = tensors;
    made.notes = notes;
    counted.count_into(made);
    note_underflows(made);
    return made;
  };
  return {std::move(model), report};
}

std::vector<Note> ConvertReport::warnings() const {
  std::vector<Note> found = notes.all();
  std::erase_if(found, [](const Note& note) {
    return !note.is_loss() || (note.code() != kBecameZero && note.code() != kOptimizerNarrowed &&
                               note.code() != kOneRank);
  });
  return found;
}

}  // namespace anyweights
