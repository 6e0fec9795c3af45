#include "transform/adapters/changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "views/combined.h"
#include "views/joined.h"
#include "views/mixtures.h"
#include "views/products.h"
#include "views/strided.h"

namespace anyweights::adapters {
namespace {

// Their layers are `Conv1D`, whose weights are [inputs, outputs].
constexpr std::string_view kConv1dModels = "gpt2 openai-gpt imagegpt decision_transformer";
constexpr std::string_view kConv1dLayers = "c_attn c_proj c_fc q_attn";
// PEFT knows that their experts are [experts, inputs, outputs].
constexpr std::string_view kTransposedExperts = "gpt_oss aria ergo openai_privacy_filter";

std::string last_word_of(const std::string& path) { return path.substr(path.rfind('.') + 1); }

std::uint64_t columns_of(const Tensor& weight) {
  return element_count(weight.shape).value_or(0) / weight.shape[0];
}

// The changes that one module makes.
class ModuleChanges {
 public:
  ModuleChanges(const Adapter& adapter, const Module& module, const Settings& settings,
                double strength, std::span<const Tensor> base, const BaseNames& names)
      : module_(module),
        parts_(module, adapter.file.path),
        settings_(settings),
        strength_(strength),
        base_(base),
        names_(names) {}

  // Empty if a part matches no weight.
  std::vector<Change> find() {
    const Tensor* down = module_.find(is_of_llama_cpp() ? "down" : "mlx_down");
    const bool is_matched = down != nullptr && down->shape.size() == 3 ? change_stack()
                            : expert_parameter().empty() ? change_weight() && change_bias()
                                                         : change_experts();
    if (!is_matched) return {};
    parts_.require_all_taken();
    return std::move(changes_);
  }

 private:
  bool is_of_llama_cpp() const { return settings_.writer() == Settings::Writer::llama_cpp; }

  Change& add(std::size_t tensor, std::function<BytesPtr(const BytesPtr&)> apply) {
    // MLX's tied head runs through the embedding's adapter, and PEFT's does not.
    const bool keeps_ties = settings_.writer() == Settings::Writer::mlx || parts_.has("tokens");
    return changes_.emplace_back(Change{.tensor = tensor,
                                        .key = module_.key(),
                                        .apply = std::move(apply),
                                        .keeps_ties = keeps_ties});
  }

  void add_product(std::size_t tensor, const Factors& factors, double scale) {
    const Tensor& weight = base_[tensor];
    if (weight.shape.empty() || weight.shape[0] == 0 ||
        !factors.fits(weight.shape[0], columns_of(weight)))
      throw misfit(weight);
    Change& change = add(tensor, [factors, scale](const BytesPtr& values) {
      return product(factors.left, factors.right, static_cast<float>(scale), values);
    });
    change.factors = factors;
    change.scale = scale;
  }

  void add_dense(std::size_t tensor, const BytesPtr& difference, double scale) {
    if (byte_count(DType::F32, base_[tensor].shape) != difference->size())
      throw misfit(base_[tensor]);
    add(tensor, [difference, scale](const BytesPtr& values) {
      return weighted_sum({values, difference}, {1, scale});
    });
  }

  Error misfit(const Tensor& weight) const {
    return parts_.misfit(
        fmt::format("do not fit {} {}", quote(weight.name), shape_text(weight.shape)));
  }

  double scale_for(const std::string& path, std::uint64_t rank) {
    if (!parts_.has("alpha") || settings_.writer() != Settings::Writer::other)
      return settings_.scale_of(path, rank).value_or(1);
    const Tensor stored = parts_.take("alpha");
    const float alpha = stored.data->size() == sizeof(float) ? all_floats(*stored.data)[0] : NAN;
    if (!std::isfinite(alpha)) throw parts_.misfit("have an alpha that is not a number");
    return alpha == 0 || rank == 0 ? 1 : alpha / static_cast<double>(rank);
  }

  double scale() { return scale_for(module_.path, gguf_rank_.value_or(rank_of(module_))); }

  // Whether the weight has a row for each input. The config cannot say that of each layer.
  bool is_transposed(const Tensor& weight, const Factors& factors) const {
    if (parts_.has("embedding_down") || (parts_.has("mlx_down") && is_token_embedding(weight.name)))
      return true;
    const bool is_conv1d = has_word(kConv1dModels, names_.model_type())
                               ? has_word(kConv1dLayers, last_word_of(module_.path))
                               : settings_.field("fan_in_fan_out", module_.path).flag() == true;
    return is_conv1d && weight.shape.size() == 2 && factors.fits(weight.shape[1], weight.shape[0]);
  }

  bool change_weight() {
    if (module_.parts.size() == 1 && parts_.has("bias_difference")) return true;
    std::optional<std::size_t> tensor = names_.find(module_.path + ".weight");
    if (!tensor) tensor = names_.find(module_.path + ".in_proj_weight");
    if (!tensor) return false;
    const Tensor& weight = base_[*tensor];
    if (weight.shape.empty() || element_count(weight.shape).value_or(0) == 0) throw misfit(weight);
    const bool has_norms = parts_.has("magnitude") || parts_.has("dora_scale");
    const double strength = has_norms ? 1 : strength_;
    bool by_columns = false;
    if (parts_.has("tokens")) {
      replace_tokens(*tensor);
    } else if (parts_.has("difference")) {
      const Tensor difference = parts_.take("difference");
      if (difference.shape != weight.shape) throw misfit(weight);
      if (parts_.has("alpha")) parts_.take("alpha");
      add_dense(*tensor, difference.data, strength);
    } else if (const std::optional<Factors> factors = lora_for(weight)) {
      const bool transposes = is_transposed(weight, *factors);
      add_product(*tensor, transposes ? factors->transposed() : *factors, strength * scale());
      by_columns = transposes && !(parts_.has("mlx_down") && is_token_embedding(weight.name));
    } else if (const BytesPtr difference = parts_.dense(weight.shape[0], columns_of(weight))) {
      add_dense(*tensor, difference, strength * scale());
    } else {
      throw parts_.misfit("lack a factor");
    }
    if (has_norms) set_norms(weight, by_columns);
    return true;
  }

  // llama.cpp keeps both factors of an embedding with their rank last.
  std::optional<Factors> lora_for(const Tensor& weight) {
    if (!is_of_llama_cpp() || !is_token_embedding(weight.name)) return parts_.lora();
    const Factors stored{parts_.matrix("up"), parts_.matrix("down")};
    if (stored.left.shape[1] != stored.right.shape[1]) throw misfit(weight);
    gguf_rank_ = stored.left.shape[1];
    return Factors{stored.right, stored.transposed().right};
  }

  // DoRA. A strength scales all that it changes, so that 0 gives the base.
  void set_norms(const Tensor& weight, bool by_columns) {
    const bool is_kohya = parts_.has("dora_scale");
    const Tensor magnitudes = parts_.take(is_kohya ? "dora_scale" : "magnitude");
    if (is_kohya)
      by_columns = magnitudes.shape.size() > 1 && magnitudes.shape[0] == 1 && weight.shape[0] > 1;
    if (weight.shape.size() < 2 ||
        element_count(magnitudes.shape) != weight.shape[by_columns ? 1 : 0])
      throw misfit(weight);
    const std::uint64_t inner = columns_of(weight) / (by_columns ? weight.shape[1] : 1);
    Change& change = changes_.back();
    change.factors.reset();
    change.apply = [add = std::move(change.apply), magnitudes, inner,
                    strength = strength_](const BytesPtr& values) {
      return blended(values, with_norms(add(values), magnitudes.data, inner), strength);
    };
  }

  void replace_tokens(std::size_t tensor) {
    const Tensor& weight = base_[tensor];
    Json listed = settings_.field("trainable_token_indices");
    const std::string path = "." + without_peft_wrappers(module_.path);
    for (const auto& [module, own] : Json(listed).members()) {
      if (path.ends_with("." + std::string(module))) listed = own;
    }
    // A tied head has the rows of the embedding, and no list of its own.
    if (const auto all = listed.members(); all.size() == 1) listed = all[0].second;
    const Tensor rows = parts_.matrix("tokens");
    const std::vector<Json> indices = listed.items();
    if (rows.shape != Shape{indices.size(), columns_of(weight)}) throw misfit(weight);
    std::map<std::uint64_t, BytesPtr> replaced;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const std::uint64_t token = indices[i].count().value_or(weight.shape[0]);
      if (token >= weight.shape[0]) throw misfit(weight);
      replaced[token * rows.shape[1] * sizeof(float)] = rows_of(rows, i, 1).data;
    }
    add(tensor, [replaced, strength = strength_](const BytesPtr& values) {
      std::vector<BytesPtr> pieces;
      std::uint64_t done = 0;
      for (const auto& [offset, row] : replaced) {
        pieces.insert(pieces.end(), {subrange(values, done, offset - done), row});
        done = offset + row->size();
      }
      pieces.push_back(subrange(values, done, values->size() - done));
      return blended(values, joined(std::move(pieces)), strength);
    });
  }

  bool change_bias() {
    const bool is_scaled = parts_.has("up_bias");
    if (!is_scaled && !parts_.has("bias_difference")) return true;
    const auto tensor = names_.find(module_.path + ".bias");
    if (!tensor) return false;
    add_dense(*tensor, parts_.take(is_scaled ? "up_bias" : "bias_difference").data,
              strength_ * (is_scaled ? scale() : 1));
    return true;
  }

  // Which of PEFT's `target_parameters` the module changes, or empty for a plain weight. The keys
  // do not name it. But where one module has two, PEFT wraps the second around the first, whose
  // path therefore ends in ".base_layer".
  std::string expert_parameter() const {
    const std::string path = "." + without_peft_wrappers(module_.path) + ".";
    std::set<std::string> own;
    for (const Json& target : settings_.field("target_parameters").items()) {
      const std::string name(target.text().value_or(""));
      const std::string parameter = last_word_of(name);
      const bool is_here = name == parameter ? path.ends_with(".experts.")
                                             : (path + parameter).ends_with("." + name);
      if (is_here && parameter != "weight") own.insert(parameter);
    }
    if (own.size() <= 1) return own.empty() ? "" : *own.begin();
    if (own.size() > 2 || *own.begin() != "down_proj" || !own.rbegin()->ends_with("up_proj"))
      throw parts_.misfit("may be for any of several parameters");
    return module_.path.ends_with(".base_layer") ? *own.rbegin() : *own.begin();
  }

  std::vector<std::size_t> one_by_one(const std::string& experts,
                                      const std::string& projection) const {
    std::vector<std::size_t> found;
    while (const auto next =
               names_.find(fmt::format("{}.{}.{}.weight", experts, found.size(), projection)))
      found.push_back(*next);
    return found;
  }

  void add_to_stack(std::size_t tensor, const std::vector<Factors>& experts, double scale) {
    const Tensor& stack = base_[tensor];
    if (stack.shape.size() != 3 || stack.shape[0] != experts.size() ||
        !experts[0].fits(stack.shape[1], stack.shape[2]))
      throw misfit(stack);
    add(tensor, [experts, scale](const BytesPtr& values) {
      const std::uint64_t size = values->size() / experts.size();
      std::vector<BytesPtr> pieces;
      pieces.reserve(experts.size());
      for (const auto& [left, right] : experts) {
        pieces.push_back(product(left, right, static_cast<float>(scale),
                                 subrange(values, pieces.size() * size, size)));
      }
      return joined(std::move(pieces));
    });
  }

  // An expert has a run of the rows of the right factor, and every `count`th column of the left.
  std::vector<Factors> by_expert(const Factors& all, std::uint64_t count) const {
    if (count == 0 || all.right.shape[0] % count != 0)
      throw parts_.misfit("do not fit the experts");
    const std::uint64_t rank = all.right.shape[0] / count;
    const Shape shape = {all.left.shape[0], rank};
    const std::vector strides = {static_cast<std::int64_t>(rank * count),
                                 static_cast<std::int64_t>(count)};
    // It is read once, and not once for each expert.
    const BytesPtr left = bytes_of<float>(all_floats(*all.left.data));
    std::vector<Factors> experts;
    experts.reserve(count);
    for (std::uint64_t i = 0; i < count; ++i) {
      experts.push_back(
          {{all.left.name, DType::F32, shape, strided(left, sizeof(float), {shape, strides, i})},
           rows_of(all.right, i * rank, rank)});
    }
    all.left.data->verify();
    return experts;
  }

  bool change_experts() {
    const std::string parameter = expert_parameter();
    const std::string path = without_peft_wrappers(module_.path);
    const bool is_fused = parameter == "gate_up_proj";
    const auto stack = names_.find(path + "." + parameter);
    const std::vector<std::size_t> firsts = one_by_one(path, is_fused ? "gate_proj" : parameter);
    if (!stack && firsts.empty()) return false;
    Shape shape = base_[stack ? *stack : firsts[0]].shape;
    if (!stack) shape.insert(shape.begin(), firsts.size());
    if (shape.size() != 3) throw misfit(base_[stack ? *stack : firsts[0]]);
    if (!stack && is_fused) shape[1] *= 2;

    const Factors all = parts_.pair("up", "down");
    if (!all.fits(shape[1], shape[2]) && !all.fits(shape[2], shape[1]))
      throw parts_.misfit("do not fit experts of " + shape_text(shape));
    std::vector<Factors> experts = by_expert(all, shape[0]);
    const bool transposes =
        shape[1] == shape[2]
            ? settings_.has_old_experts() || has_word(kTransposedExperts, names_.model_type())
            : all.fits(shape[2], shape[1]);
    const double scale = strength_ * scale_for(path + "." + parameter, experts[0].right.shape[0]);
    for (Factors& expert : experts) expert = transposes ? expert.transposed() : expert;
    if (stack) {
      add_to_stack(*stack, experts, scale);
      return true;
    }
    const std::vector<std::size_t> ups = is_fused ? one_by_one(path, "up_proj") : firsts;
    if (ups.size() != firsts.size()) return false;
    for (std::size_t i = 0; i < experts.size(); ++i) {
      const auto& [left, right] = experts[i];
      const std::uint64_t rows = shape[1] / (is_fused ? 2 : 1);
      add_product(firsts[i], {rows_of(left, 0, rows), right}, scale);
      if (is_fused) add_product(ups[i], {rows_of(left, rows, rows), right}, scale);
    }
    return true;
  }

  // The experts of MLX and llama.cpp: [experts, rank, inputs] and [experts, outputs, rank].
  bool change_stack() {
    Tensor down = parts_.take(is_of_llama_cpp() ? "down" : "mlx_down");
    Tensor up = parts_.take(is_of_llama_cpp() ? "up" : "mlx_up");
    const std::uint64_t count = down.shape[0];
    const std::uint64_t rank = down.shape[1];
    const auto stack = names_.find(module_.path + ".weight");
    const std::string block = module_.path.substr(0, module_.path.rfind("switch_mlp."));
    const std::vector<std::size_t> each = one_by_one(block + "experts", last_word_of(module_.path));
    if (!stack && each.empty()) return false;
    if (up.shape.size() != 3 || up.shape[0] != count || up.shape[2] != rank ||
        (stack ? base_[*stack].shape.size() != 3 || base_[*stack].shape[0] != count
               : each.size() != count))
      throw parts_.misfit("do not fit the experts");
    const std::uint64_t outputs = up.shape[1];
    down.shape = {count * rank, down.shape[2]};
    up.shape = {count * outputs, rank};
    std::vector<Factors> experts;
    experts.reserve(count);
    for (std::uint64_t i = 0; i < count; ++i)
      experts.push_back({rows_of(up, i * outputs, outputs), rows_of(down, i * rank, rank)});
    const double scale = strength_ * scale_for(module_.path, rank);
    if (stack) add_to_stack(*stack, experts, scale);
    for (std::size_t i = 0; !stack && i < count; ++i) add_product(each[i], experts[i], scale);
    return true;
  }

  const Module& module_;
  Parts parts_;
  const Settings& settings_;
  double strength_;
  std::span<const Tensor> base_;
  const BaseNames& names_;
  std::optional<std::uint64_t> gguf_rank_;
  std::vector<Change> changes_;
};

}  // namespace

BytesPtr blended(const BytesPtr& from, const BytesPtr& to, double share) {
  return share == 1 ? to : weighted_sum({from, to}, {1 - share, share});
}

Changes changes_of(const Adapter& adapter, const Settings& settings, double strength,
                   std::span<const Tensor> base, const BaseNames& names) {
  Changes all;
  std::map<std::size_t, std::string> keys;
  for (const Module& module : adapter.modules) {
    std::vector<Change> own =
        ModuleChanges(adapter, module, settings, strength, base, names).find();
    if (own.empty()) all.unmatched.push_back(module.key());
    for (Change& change : own) {
      if (const auto [first, is_new] = keys.emplace(change.tensor, change.key); !is_new) {
        throw unsupported(adapter.file.path,
                          fmt::format("has both {} and {} for {}", quote(first->second),
                                      quote(change.key), quote(base[change.tensor].name)),
                          {"adapter_does_not_fit", "it may be for a pipeline with more parts."});
      }
      all.changes.push_back(std::move(change));
    }
  }
  return all;
}

void require_all_matched(const Adapter& adapter, const Settings& settings,
                         std::span<const std::string> unmatched, const std::string& base) {
  if (unmatched.empty()) return;
  const std::size_t all = adapter.modules.size() + adapter.whole.size();
  throw unsupported(
      adapter.file.path,
      fmt::format("changes {}, and {} has no weight for {} of them: {}", counted(all, "layer"),
                  printable(base), unmatched.size() == all ? "any" : grouped(unmatched.size()),
                  quote_some(unmatched, 5)),
      {"adapter_does_not_fit",
       (settings.base().empty() ? "it may be for another model"
                                : "it was made for " + quote(settings.base())) +
           ". To merge only a part of it, convert the adapter with " + option("exclude") +
           " first."});
}

}  // namespace anyweights::adapters
