#include "llm/type_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/gguf/metadata.h"
#include "io/pump.h"
#include "kernels/cast.h"
#include "kernels/codebook_types.h"
#include "kernels/quantize.h"
#include "llm/fit.h"
#include "llm/keys.h"
#include "views/blocks.h"

namespace anyweights::llm {
namespace {

bool is_gguf_float(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16;
}

// The codebook types. llama-quantize refuses all of them but IQ3_S without an importance matrix.
bool needs_importance(DType dtype) { return kernels::range_of_codebook_type(dtype) > 0; }

const Mix* mix_of(const Checkpoint& model, const ConvertOptions& options) {
  if (!options.gguf.quantize.empty()) return &find_mix(options.gguf.quantize);
  // A model for llama.cpp must keep its vectors in F32, so there a cast is a mix too.
  if (!options.dtype || architecture_name(model.metadata).empty()) return nullptr;
  return &find_mix(info(*options.dtype).name);
}

}  // namespace

void require_makeable(DType dtype, std::string_view name) {
  if (is_gguf_float(dtype) || kernels::quantizable_range(dtype) > 0) return;
  std::string names = "F32, F16, BF16";
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::quantizable_range(type.dtype) > 0) names.append(", ").append(type.name);
  }
  const std::string advice = "choose among " + names + ".";
  throw misuse("cannot give a tensor the type " + quote(name),
               dtype == DType::UNKNOWN ? did_you_mean_dtype(name, advice) : advice);
}

void check_gguf_options(const ConvertOptions& options, bool writes_gguf) {
  const auto& [quantize, pure, tensor_types, imatrix, pre_tokenizer, mmproj, fit] = options.gguf;
  if (!writes_gguf) {
    if (fit) throw misuse(option("fit") + " is for GGUF", "end the output's name in .gguf.");
    const bool has_blocks = std::ranges::any_of(tensor_types, is_block_type, &TensorType::dtype);
    if (quantize.empty() && !pure && !has_blocks && imatrix.empty() && pre_tokenizer.empty())
      return;
    if (!quantize.empty() && !is_mix_name(quantize)) {
      std::string names;
      for (const std::string& name : scheme_names()) names += (names.empty() ? "" : ", ") + name;
      throw misuse("there is no scheme " + quote(quantize),
                   did_you_mean(quantize, scheme_names(), "choose among " + names + "."));
    }
    throw misuse(option("quantize") +
                     " with a mix, block types and the options that go with them are for GGUF",
                 "end the output's name in .gguf, or choose a scheme for a folder, such as W4A16.");
  }
  if (!quantize.empty()) find_mix(quantize);
  for (const TensorType& rule : tensor_types) require_makeable(rule.dtype, info(rule.dtype).name);
  if (fit && (options.dtype || !quantize.empty() || pure)) {
    throw misuse(option("fit") + " and " +
                     option(options.dtype ? "dtype"
                            : pure        ? "pure"
                                          : "quantize") +
                     " both choose the types",
                 "give one of them. " + option("tensor-type") + " pins some tensors.");
  }
  if (options.dtype && !quantize.empty())
    throw misuse(option("dtype") + " and " + option("quantize") + " both choose the types",
                 "give one of them.");
  if (options.dtype && !is_gguf_float(*options.dtype) && options.dtype != DType::F64) {
    throw misuse(fmt::format("cannot cast to {} in GGUF", info(*options.dtype).name),
                 option("dtype") + " takes f32, f16 or bf16, and " + option("quantize") +
                     " takes the block types.");
  }
  if (!options.gguf.quantizes() && (pure || (!imatrix.empty() && tensor_types.empty()))) {
    throw misuse(
        option("pure") + " and " + option("imatrix") + " do nothing without " + option("quantize"),
        "add " + option("quantize", "Q4_K_M") + ", or another mix.");
  }
}

ConvertOptions options_for_tower(ConvertOptions options) {
  if (!options.gguf.quantize.empty() && is_gguf_float(find_mix(options.gguf.quantize).main))
    options.dtype = find_mix(options.gguf.quantize).main;
  options.gguf = {};
  options.save.format = "gguf";
  options.save.max_shard_size = 0;
  return options;
}

TypePlan::TypePlan(const Checkpoint& model, const ConvertOptions& options, bool is_fresh)
    : model_(model), mix_(mix_of(model, options)), limit_(options.gguf.fit), is_fresh_(is_fresh) {
  if (!options.gguf.imatrix.empty()) importance_.emplace(options.gguf.imatrix, options.open);
  for (const Tensor& tensor : model.tensors) {
    const bool foreign = kernels::is_castable(tensor.dtype) && !is_gguf_float(tensor.dtype);
    const bool to_f32 = is_fresh
                            ? foreign || !may_be_narrowed(tensor, model.metadata)
                            : foreign && (mix_ != nullptr || limit_) && tensor.dtype != DType::F64;
    steps_.push_back({to_f32 ? DType::F32 : tensor.dtype});
  }
  if (mix_ != nullptr) follow_mix(options.gguf.pure);
  for (const TensorType& rule : options.gguf.tensor_types) follow_override(rule);

  const auto is_covered = [&](const Tensor& tensor) {
    return importance_ && importance_->covers(tensor);
  };
  if (importance_ && std::ranges::none_of(model.tensors, is_covered)) {
    throw misuse(
        printable(importance_->path()) + " has no entry for any tensor of " + printable(model.path),
        "make one for this model with llama-imatrix or anyweights.calibrate.");
  }
}

void TypePlan::choose(std::size_t index, DType wanted) {
  const DType dtype = type_for_row(wanted, model_.tensors[index].shape.back());
  steps_[index] = {dtype, dtype != wanted};
}

void TypePlan::follow_mix(bool pure) {
  const auto types = types_in_mix(model_, *mix_, importance_.has_value());
  for (std::size_t i = 0; i < types.size(); ++i) {
    const auto type = types[i];
    if (!type) continue;
    choose(i, pure ? mix_->main : *type);
    // A block type of more bits would only add bytes and error to weights that were trained in
    // MXFP4.
    const Tensor& tensor = model_.tensors[i];
    if (!pure && tensor.dtype == DType::MXFP4 && is_block_type(mix_->main) &&
        byte_count(steps_[i].dtype, tensor.shape) >= tensor.data->size())
      steps_[i] = {tensor.dtype};
  }
}

void TypePlan::follow_override(const TensorType& rule) {
  bool matched = false;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Tensor& tensor = model_.tensors[i];
    if (!matches_glob(rule.glob, tensor.name)) continue;
    const bool is_plain_cast = architecture_name(model_.metadata).empty() &&
                               !tensor.shape.empty() && is_real(tensor.dtype) &&
                               is_gguf_float(rule.dtype);
    if (!is_plain_cast && !may_be_narrowed(tensor, model_.metadata)) continue;
    matched = true;
    if (!steps_[i].is_pinned) choose(i, rule.dtype);
    steps_[i].is_pinned = true;
  }
  if (matched) return;
  throw misuse("no matrix that can change its type matches " + quote(rule.glob),
               "the glob must match a whole GGUF name, as in '*.ffn_down.weight'; " +
                   option("dry-run") + " lists them.");
}

std::vector<Costs> TypePlan::measure(const Priors& priors, const Execution& execution) const {
  std::vector<std::vector<DType>> types(steps_.size());
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Tensor& tensor = model_.tensors[i];
    if (!may_be_narrowed(tensor, model_.metadata) || tensor.data->size() == 0 ||
        as_floats(tensor).data->absence() != nullptr)
      continue;
    types[i] = steps_[i].is_pinned ? std::vector{steps_[i].dtype} : types_to_try(tensor, false);
  }
  return costs_of(model_, types, importance_ ? &*importance_ : nullptr, priors, execution);
}

bool TypePlan::measure_slow_types(std::vector<Costs>& costs, const Priors& priors,
                                  const Execution& execution) {
  std::vector<std::vector<DType>> types(steps_.size());
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    if (costs[i].types.empty() || step.is_pinned || step.has_tried_slow ||
        !is_next_to_slow(step.dtype))
      continue;
    step.has_tried_slow = true;
    types[i] = types_to_try(model_.tensors[i], true);
  }
  if (std::ranges::all_of(types, [](const auto& own) { return own.empty(); })) return false;
  std::vector<Costs> fuller =
      costs_of(model_, types, importance_ ? &*importance_ : nullptr, priors, execution);
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (!types[i].empty()) costs[i] = std::move(fuller[i]);
  }
  return true;
}

void TypePlan::follow_costs(std::span<const Costs> costs, std::uint64_t bytes) {
  const std::vector<std::size_t> chosen = best_within(costs, bytes);
  double divergence = 0;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (costs[i].types.empty()) continue;
    steps_[i].dtype = costs[i].types[chosen[i]].dtype;
    divergence += costs[i].types[chosen[i]].divergence;
  }
  predicted_kl_ = divergence;
}

void TypePlan::fit(const std::function<std::uint64_t(Checkpoint)>& size_of,
                   const Execution& execution) {
  if (!limit_) return;
  double weights = 0;
  for (const Tensor& tensor : model_.tensors)
    weights += static_cast<double>(element_count(tensor.shape).value_or(0));
  const std::uint64_t limit = limit_->bytes > 0
                                  ? limit_->bytes
                                  : static_cast<std::uint64_t>(std::clamp(
                                        limit_->bits_per_weight * weights / 8, 0.0, 0x1p62));
  const Priors& priors = priors_.emplace(
      model_, importance_ ? GuessedImportance() : guess_importance(model_, execution));
  std::vector<Costs> costs = measure(priors, execution);
  is_measured_ = std::ranges::any_of(costs, &Costs::is_measured);
  follow_costs(costs, 0);
  const std::uint64_t least = size_of(applied());
  if (least > limit) {
    const double bits = std::ceil(800 * static_cast<double>(least) / std::max(weights, 1.0)) / 100;
    throw misuse(fmt::format("{} does not fit in {} bytes: the least is {}, or {:g} bits a weight",
                             printable(model_.path), grouped(limit), grouped(least), bits),
                 {"size_too_small", "give " + option("fit", std::to_string(least)) + " or more."});
  }
  const auto chosen_bytes = [&] {
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < steps_.size(); ++i)
      bytes += costs[i].types.empty()
                   ? 0
                   : byte_count(steps_[i].dtype, model_.tensors[i].shape).value_or(0);
    return bytes;
  };
  // Padding and the headers of further shards depend on the types.
  for (std::uint64_t bytes = chosen_bytes() + (limit - least);;) {
    follow_costs(costs, bytes);
    if (measure_slow_types(costs, priors, execution)) continue;
    const std::uint64_t size = size_of(applied());
    if (size <= limit) return;
    bytes = chosen_bytes() - std::min(chosen_bytes(), size - limit);
  }
}

Tensor TypePlan::convert(const Tensor& tensor, DType dtype) const {
  if (!is_real(tensor.dtype) ||
      (dtype == tensor.dtype && (mix_ == nullptr || !is_gguf_float(dtype))))
    return tensor;
  if (dtype == DType::F32 && mix_ == nullptr) return as_floats(tensor);
  if (importance_ && kernels::takes_feedback(dtype)) {
    if (FeedbackSource feedback = importance_->feedback_for(tensor))
      return encoded_with_feedback(tensor, dtype, std::move(feedback));
  }
  if (!is_block_type(dtype)) return encoded(tensor, dtype);
  if (importance_ && importance_->covers(tensor))
    return encoded(tensor, dtype, importance_->of(tensor));
  return encoded(tensor, dtype, priors_ ? priors_->of(tensor).importance : std::vector<float>());
}

Checkpoint TypePlan::applied() const {
  Checkpoint result = model_;
  for (std::size_t i = 0; i < steps_.size(); ++i)
    result.tensors[i] = convert(model_.tensors[i], steps_[i].dtype);
  describe(result);

  const auto note = [&](const char* code, const char* wording, const auto& applies) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (applies(model_.tensors[i], steps_[i])) names.push_back(model_.tensors[i].name);
    }
    if (!names.empty())
      result.notes.add(code, fmt::format(fmt::runtime(wording), counted(names.size(), "tensor"),
                                         quote_some(names)));
  };
  note("type_fell_back", "the rows of {} are not whole blocks, so another type is used for: {}.",
       [](const Tensor&, Step step) { return step.fell_back; });
  note("kept_as_f32", "kept {} as F32, with values too large for the type: {}.",
       [](const Tensor&, Step step) { return step.widened; });
  note("quantized_twice", "quantized {} a second time, which adds to the first error: {}.",
       [](const Tensor& tensor, Step step) {
         return is_block_type(tensor.dtype) && is_block_type(step.dtype) &&
                step.dtype != tensor.dtype;
       });
  note("kept_as_mxfp4", "kept {} in MXFP4, which loses nothing and is no larger: {}.",
       [&](const Tensor& tensor, Step step) {
         return (mix_ != nullptr || limit_) && tensor.dtype == DType::MXFP4 &&
                step.dtype == DType::MXFP4;
       });
  note("rounded_from_f64", "rounded {} from F64, which llama.cpp cannot run: {}.",
       [&](const Tensor& tensor, Step) { return is_fresh_ && tensor.dtype == DType::F64; });
  note("importance_missing", "the importance matrix has nothing for {}: {}.",
       [&](const Tensor& tensor, Step step) {
         return importance_ && is_block_type(step.dtype) && !importance_->covers(tensor) &&
                tensor.name.starts_with("blk.");
       });
  note_on_importance(result.notes);
  return result;
}

void TypePlan::note_on_importance(Notes& notes) const {
  const std::string advice =
      option("imatrix") + " takes the file that anyweights.calibrate writes.";
  if (limit_ && !is_measured_) {
    notes.add("sensitivities_assumed",
              "chose the types by what matters in other models, so the predicted KL divergence is "
              "rough. For a better model, " +
                  advice);
  }
  for (std::size_t i = 0; i < steps_.size() && !importance_ && !limit_; ++i) {
    const DType dtype = steps_[i].dtype;
    if (dtype == model_.tensors[i].dtype || !needs_importance(dtype)) continue;
    notes.add("importance_advised",
              fmt::format("{} can ruin a model that has no importance matrix; {}", info(dtype).name,
                          advice));
    return;
  }
}

// For `general.file_type`, which programs only show.
const Mix& TypePlan::nearest_mix() const {
  if (mix_ != nullptr) return *mix_;
  std::map<DType, std::uint64_t> weights;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Tensor& tensor = model_.tensors[i];
    if (!may_be_narrowed(tensor, model_.metadata)) continue;
    if (!limit_)
      return find_mix(info(is_gguf_float(tensor.dtype) ? tensor.dtype : DType::F32).name);
    weights[steps_[i].dtype] += element_count(tensor.shape).value_or(0);
  }
  const Mix* nearest = &find_mix("F32");
  for (const Mix& mix : all_mixes())
    nearest = weights[mix.main] > weights[nearest->main] ? &mix : nearest;
  return *nearest;
}

void TypePlan::describe(Checkpoint& result) const {
  constexpr double kQuantizationVersion = 2;
  if (mix_ == nullptr && !limit_ && !is_fresh_) return;
  result.metadata.set(
      gguf::number_entry("general.quantization_version", DType::U32, kQuantizationVersion));
  result.metadata.set(gguf::number_entry("general.file_type", DType::U32, nearest_mix().file_type));
  if (importance_) importance_->describe(result.metadata);
}

bool TypePlan::widen(const Execution& execution) {
  std::vector<BytesPtr> floats(steps_.size());
  std::vector<Job> jobs(steps_.size());
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Tensor& tensor = model_.tensors[i];
    if (steps_[i].dtype == tensor.dtype || steps_[i].dtype == DType::F32) continue;
    floats[i] = as_floats(tensor).data;
    if (floats[i]->absence() == nullptr) jobs[i] = job_for(*floats[i]);
  }
  std::vector<float> largest(steps_.size());
  std::mutex mutex;
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    if (piece.size == 0) return;
    const std::span<std::byte> bytes = scratch.take(piece.size);
    reading_tensor(model_.tensors[piece.job].name,
                   [&] { floats[piece.job]->read(piece.offset, bytes); });
    const float met = kernels::largest_magnitude(
        {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)});
    const std::scoped_lock lock(mutex);
    if (std::isfinite(met)) largest[piece.job] = std::max(largest[piece.job], met);
  });
  bool any = false;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (largest[i] == 0 || largest[i] <= range_of(steps_[i].dtype)) continue;
    steps_[i] = {.dtype = DType::F32, .widened = true, .is_pinned = true};
    any = true;
  }
  return any;
}

}  // namespace anyweights::llm
