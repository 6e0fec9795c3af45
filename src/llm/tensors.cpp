#include "llm/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "io/pump.h"
#include "llm/rope.h"
#include "views/blocks.h"

namespace anyweights::llm {
namespace {

using Names = std::set<std::string, std::less<>>;

// Constants that old versions of transformers saved.
constexpr auto kBuffers = std::to_array<std::string_view>(
    {".inv_freq", ".attn.bias", ".attn.masked_bias", ".position_ids", ".token_type_ids"});

bool same_values(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape && same_bytes(*a.data, *b.data);
}

void require_real(const Tensor& tensor) {
  if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
  if (!is_real(tensor.dtype) || tensor.quantization) {
    throw unsupported("tensor " + quote(tensor.name),
                      fmt::format("is {}, and not floating", info(tensor.dtype).name),
                      "convert the model that it was quantized from.");
  }
}

Shape shape_for(const Rule& rule, const Shape& given) {
  Shape shape = rule.shape;
  if (!shape.empty() && shape[0] == kAnyRows) shape[0] = given.empty() ? 0 : given[0];
  return shape;
}

std::optional<Error> misfit_of(const Tensor& tensor, const Rule& rule, const Config& config) {
  const Shape shape = shape_for(rule, tensor.shape);
  if (tensor.shape == shape) return std::nullopt;
  return damaged(config.name(),
                 fmt::format("its sizes make tensor {} {}, but that is {}", quote(tensor.name),
                             shape_text(shape), shape_text(tensor.shape)),
                 "the settings and the weights may be of different models.");
}

// The required rules whose GGUF tensor is not in `met`, with one rule for each such tensor.
std::vector<const Rule*> unmet(const Plan& plan, Names met) {
  std::vector<const Rule*> rules;
  for (const Rule& rule : plan.rules) {
    if (rule.is_optional || met.contains(rule.parts.front().gguf)) continue;
    rules.push_back(&rule);
    for (const Rule::Part& part : rule.parts) met.insert(part.gguf);
  }
  return rules;
}

class ToGguf {
 public:
  ToGguf(std::span<const Tensor> tensors, const Plan& plan, const Config& config)
      : plan_(plan), config_(config) {
    for (const Tensor& tensor : tensors) {
      std::string name = name_in_plan(tensor.name, plan, config);
      if (std::ranges::any_of(kBuffers, [&](auto end) { return name.ends_with(end); })) continue;
      if (!waiting_.try_emplace(std::move(name), &tensor).second)
        result_.unmapped.push_back(tensor);
    }
  }

  Translation translate() {
    for (const auto& [name, to] : plan_.ties) tie(plain(name), plain(to));
    for (const Rule& rule : plan_.rules) {
      if (!made_.contains(rule.parts.front().gguf)) follow(rule);
    }
    for (const Rule* rule : unmet(plan_, made_)) result_.missing.push_back(plain(rule->hub));
    std::vector<std::string> unused;
    std::ranges::transform(plan_.unused, std::back_inserter(unused),
                           [this](const std::string& start) { return plain(start); });
    for (const auto& entry : waiting_) {
      const Waiting& waiting = entry.second;
      if (waiting.is_used) continue;
      if (waiting.misfit) throw Error(*waiting.misfit);
      if (std::ranges::any_of(unused,
                              [&](const auto& start) { return entry.first.starts_with(start); })) {
        result_.left_out.push_back(waiting.tensor->name);
      } else {
        result_.unmapped.push_back(*waiting.tensor);
      }
    }
    return std::move(result_);
  }

 private:
  struct Waiting {
    explicit Waiting(const Tensor* given) : tensor(given) {}

    const Tensor* tensor;
    bool is_used = false;
    std::shared_ptr<Error> misfit;  // It is thrown unless a later rule fits.
  };

  std::string plain(std::string_view name) const {
    return std::string(plain_name(name, config_.architecture().prefix));
  }

  Waiting* find(const std::string& hub) {
    const auto found = waiting_.find(plain(hub));
    return found == waiting_.end() ? nullptr : &found->second;
  }

  // As in transformers, a copy that is stored and differs is used whatever the config says.
  void tie(const std::string& name, const std::string& to) {
    const auto copy = waiting_.find(name);
    if (copy == waiting_.end()) return;
    const auto [original, was_absent] = waiting_.try_emplace(to, copy->second);
    if (was_absent || same_values(*original->second.tensor, *copy->second.tensor))
      waiting_.erase(copy);
  }

  void follow(const Rule& rule) {
    if (rule.hub.empty()) {
      add(rule, zeros(rule.shape, DType::F16));
      return;
    }
    std::vector<Waiting*> sources;
    std::vector<Tensor> tensors;
    while (Waiting* source = find(rule.hub_at(sources.size()))) {
      sources.push_back(source);
      require_real(tensors.emplace_back(*source->tensor));
      if (!rule.is_stack()) break;
    }
    if (sources.empty()) return;
    Tensor tensor = rule.is_stack() ? stacked(tensors) : tensors.front();
    if (const std::size_t index = tensor.name.rfind(".0.");
        rule.is_stack() && index != std::string::npos)
      tensor.name.replace(index, 3, ".*.");
    if (const auto misfit = misfit_of(tensor, rule, config_)) {
      if (!sources[0]->misfit) sources[0]->misfit = std::make_shared<Error>(*misfit);
      return;
    }
    for (Waiting* source : sources) source->is_used = true;
    add(rule, tensor);
    if (tensor.dtype == DType::NVFP4) add_second_scale(rule);
  }

  void add(const Rule& rule, const Tensor& source) {
    const Tensor whole = apply_all(rule.changes, source);
    const bool is_split = rule.parts.size() > 1;
    const std::vector<Tensor> parts =
        is_split ? split(whole, rule.axis, rule.lengths()) : std::vector{whole};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string& name = rule.parts[i].gguf;
      result_.tensors.push_back(apply_all(rule.parts[i].changes, parts[i]));
      result_.tensors.back().name = name;
      const bool is_one_of_several = is_split || rule.is_one_way;
      result_.origins.push_back(rule.hub.empty()    ? name
                                : is_one_of_several ? fmt::format("{}[{}]", source.name, name)
                                                    : source.name);
      made_.insert(name);
    }
  }

  void add_second_scale(const Rule& rule) {
    const auto beside = [](const std::string& name) {
      return name.substr(0, name.rfind('.')) + ".scale";
    };
    Waiting* scale = find(beside(rule.hub));
    if (scale == nullptr) return;
    scale->is_used = true;
    result_.origins.push_back(scale->tensor->name);
    result_.tensors.push_back(*scale->tensor);
    result_.tensors.back().name = beside(rule.parts.front().gguf);
  }

  const Plan& plan_;
  const Config& config_;
  std::map<std::string, Waiting> waiting_;
  Names made_;
  Translation result_;
};

Tensor restored(const Rule& rule, std::vector<Tensor> parts, const Config& config) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = decoded(std::move(parts[i]));
    require_real(parts[i]);
    parts[i] = undo_all(rule.parts[i].changes, parts[i]);
  }
  Tensor tensor = parts.size() > 1 ? unsplit(parts, rule.axis, rule.lengths()) : parts.front();
  // llama-quantize makes a vector of a matrix with one row.
  if (tensor.shape.size() == 1 && rule.shape == Shape{1, tensor.shape[0]})
    tensor.shape = rule.shape;
  tensor = undo_all(rule.changes, std::move(tensor));
  if (const auto misfit = misfit_of(tensor, rule, config)) throw Error(*misfit);
  return tensor;
}

}  // namespace

void Translation::require_whole(const std::string& model, const Architecture& architecture) const {
  if (!unmapped.empty()) {
    std::vector<std::string> names;
    names.reserve(unmapped.size());
    for (const Tensor& tensor : unmapped) names.push_back(tensor.name);
    throw unsupported(
        model,
        fmt::format("has {} that {} has no mapping for: {}", counted(names.size(), "tensor"),
                    architecture.model_type, quote_some(names)),
        "if the model computes the same without them, leave them out with " + option("exclude") +
            ".");
  }
  if (!missing.empty()) {
    throw unsupported(model,
                      fmt::format("lacks {} that {} needs: {}", counted(missing.size(), "tensor"),
                                  architecture.model_type, quote_some(missing)),
                      "the settings and the weights may be of different models.");
  }
}

void Translation::note_left_out(Notes& notes) const {
  if (left_out.empty()) return;
  notes.add_loss("tensors_left_out",
                 fmt::format("left out {} that llama.cpp does not use: {}.",
                             counted(left_out.size(), "tensor"), quote_some(left_out)));
}

Plan plan_of(const Config& config) {
  Plan plan;
  const Rules rules(plan);
  config.architecture().rules(config, rules);
  // A config that was restored, or cut down to the text model, does not say what held it.
  for (const Multimodal& whole : families().multimodals) {
    if (!has_word(whole.text_types, config.architecture().model_type)) continue;
    for (const std::string_view parts : {whole.vision_parts, whole.audio_parts}) {
      for (const std::string_view start : words_of(parts)) rules.leave_out(start);
    }
  }
  return plan;
}

std::string_view plain_name(std::string_view name, std::string_view own_prefix) {
  const std::array<std::string_view, 4> prefixes = {"model.", "language_model.", "text_model.",
                                                    own_prefix};
  for (std::size_t before = 0; before != name.size();) {
    before = name.size();
    for (const std::string_view prefix : prefixes) {
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
  }
  return name;
}

std::string name_in_plan(std::string_view name, const Plan& plan, const Config& config) {
  std::string own(plain_name(name, config.architecture().prefix));
  for (const auto& [found, as] : plan.spellings) {
    if (const std::size_t at = own.find(found); at != std::string::npos)
      own.replace(at, found.size(), as);
  }
  return own;
}

bool has_shape_of(const Rule& rule, const Shape& shape) { return shape == shape_for(rule, shape); }

std::vector<const Rule*> first_forms(const Plan& plan) {
  std::vector<const Rule*> rules;
  Names made;
  for (const Rule& rule : plan.rules) {
    if (rule.is_one_way || made.contains(rule.parts.front().gguf)) continue;
    rules.push_back(&rule);
    for (const Rule::Part& part : rule.parts) made.insert(part.gguf);
  }
  return rules;
}

Translation to_gguf_tensors(std::span<const Tensor> tensors, const Plan& plan,
                            const Config& config) {
  return ToGguf(tensors, plan, config).translate();
}

Translation to_hub_tensors(std::span<const Tensor> tensors, const Plan& plan,
                           const Config& config) {
  std::map<std::string, const Tensor*> waiting;
  for (const Tensor& tensor : tensors) {
    if (!is_rope_tensor(tensor.name)) waiting[tensor.name] = &tensor;
  }
  Translation result;
  Names taken;
  for (const Rule& rule : plan.rules) {
    const auto is_there = [&](const Rule::Part& part) { return waiting.contains(part.gguf); };
    if (!std::ranges::all_of(rule.parts, is_there)) continue;
    std::vector<Tensor> parts;
    for (const Rule::Part& part : rule.parts) {
      parts.push_back(*waiting.extract(part.gguf).mapped());
      taken.insert(part.gguf);
    }
    if (rule.is_one_way) {
      if (rule.is_optional) result.left_out.push_back(parts.front().name);
      continue;
    }
    const Tensor tensor = restored(rule, std::move(parts), config);
    const std::uint64_t count = rule.is_stack() ? tensor.shape[0] : 1;
    check_tensor_limit(config.name(), result.tensors.size() + count, {});
    for (std::uint64_t i = 0; i < count; ++i) {
      result.tensors.push_back(rule.is_stack() ? unstacked(tensor, i) : tensor);
      result.tensors.back().name = rule.hub_at(i);
      result.origins.push_back(rule.parts.front().gguf);
    }
  }
  for (const Rule* rule : unmet(plan, taken)) {
    if (!rule->is_one_way) result.missing.push_back(rule->parts.front().gguf);
  }
  for (const auto& entry : waiting) result.unmapped.push_back(*entry.second);
  return result;
}

}  // namespace anyweights::llm
