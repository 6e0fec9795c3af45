#include "transform/scheme_plan.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "anyweights/json_writer.h"
#include "anyweights/text.h"
#include "core/errors.h"
#include "core/names.h"
#include "kernels/cast.h"
#include "llm/importance.h"
#include "model/folder.h"
#include "schemes/experts.h"
#include "schemes/scheme.h"
#include "schemes/search.h"
#include "views/repacked.h"

namespace anyweights {
namespace {

using schemes::Recipe;
using schemes::Scheme;

constexpr std::string_view kWeight = ".weight";

bool is_matrix(const Tensor& tensor) {
  return tensor.shape.size() == 2 && tensor.name.ends_with(kWeight) &&
         kernels::is_castable(tensor.dtype) && tensor.data->size() > 0;
}

std::string module_of(const Tensor& matrix) {
  return matrix.name.substr(0, matrix.name.size() - kWeight.size());
}

// Embeddings and heads lie outside of the numbered layers.
bool is_usually_quantized(const std::string& module) {
  static const RE2 in_layer(R"((^|\.)\d+\.)");
  static const RE2 kept(
      R"(embed|norm|router|vision|visual|audio|projector|connector|lm_head|relative_attention_bias|shared_head|(\.gate|_gate|\.wg)$)");
  return RE2::PartialMatch(module, in_layer) && !RE2::PartialMatch(module, kept);
}

// Engines fuse these into one matrix, so they must share NVFP4's global scale.
std::string fused_name(std::string module) {
  static const RE2 attention(R"(\.(q_proj|k_proj|v_proj)$)");
  static const RE2 latent(R"(\.(q_a_proj|kv_a_proj_with_mqa)$)");
  static const RE2 gated(R"(\.(gate_proj|up_proj|w1|w3)$)");
  RE2::Replace(&module, attention, ".qkv");
  RE2::Replace(&module, latent, ".qkv_a");
  RE2::Replace(&module, gated, ".gate_up");
  return module;
}

class SchemePlan {
 public:
  SchemePlan(Checkpoint model, ModelFolder folder, const ConvertOptions& options)
      : model_(std::move(model)),
        folder_(std::move(folder)),
        options_(options),
        settings_(folder_, "", model_.origin.limits),
        scheme_(*schemes::find_recipe(options.gguf.quantize).first),
        outcome_{schemes::find_recipe(options.gguf.quantize).second, computing_type(), {}, {}} {
    if (!options.gguf.imatrix.empty()) importance_.emplace(options.gguf.imatrix, options.open);
    if (has_word("gpt2 openai-gpt", settings_.of_model("model_type").text().value_or(""))) {
      throw unsupported(
          model_.path,
          fmt::format("keeps its matrices in Conv1D layers, which {} does not load quantized",
                      scheme_.name),
          "quantize it to GGUF.");
    }
  }

  Checkpoint run() && {
    if (scheme_.experts != Scheme::Experts::as_floats) {
      model_.tensors = schemes::experts_one_by_one(std::move(model_.tensors), settings_);
    }
    std::vector<std::optional<Choice>> choices = choose_all();
    share_divisors(choices);
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      const Tensor& tensor = model_.tensors[i];
      if (auto& choice = choices[i]) {
        outcome_.written.push_back({module_of(tensor), tensor.shape, choice->recipe,
                                    choice->encoding, parts_of(tensor, *choice)});
        std::ranges::move(scheme_.store(outcome_.written.back(), outcome_.dtype),
                          std::back_inserter(tensors));
      } else {
        if (is_matrix(tensor)) outcome_.kept.push_back(module_of(tensor));
        tensors.push_back(tensor);
      }
    }
    require_something_done();
    const bool has_head = std::ranges::count(model_.tensors, "lm_head.weight", &Tensor::name) > 0;
    if (!has_head) outcome_.kept.emplace_back("lm_head");  // A loader makes one, and ties it.
    model_.tensors = scheme_.experts == Scheme::Experts::in_switches
                         ? in_switches(std::move(tensors))
                         : std::move(tensors);
    describe();
    add_notes();
    model_.folder = std::move(folder_);
    model_.state = nullptr;
    model_.schemes = nullptr;
    return std::move(model_);
  }

 private:
  struct Choice {
    const Recipe* recipe;
    Encoding encoding;
    std::optional<CodedParts> repacked{};
    BytesPtr divisor{};
  };

  DType computing_type() const {
    const auto can_compute = [](DType dtype) {
      return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16;
    };
    if (options_.dtype && !can_compute(*options_.dtype)) {
      throw misuse("beside " + option("quantize") + ", " + option("dtype") +
                   " takes f32, f16 or bf16");
    }
    const auto first = std::ranges::find_if(model_.tensors, can_compute, &Tensor::dtype);
    return options_.dtype.value_or(
        settings_.dtype().value_or(first != model_.tensors.end() ? first->dtype : DType::F32));
  }

  std::vector<std::optional<Choice>> choose_all() {
    const std::vector<TensorType>& rules = options_.gguf.tensor_types;
    std::vector<bool> used(rules.size());
    std::vector<std::optional<Choice>> choices;
    for (const Tensor& tensor : model_.tensors) {
      const bool is_expert = tensor.name.find(".experts.") != std::string::npos;
      const bool has_weights = is_matrix(tensor) || (tensor.shape.size() == 3 && is_expert);
      const bool may_be =
          is_matrix(tensor) && !(is_expert && scheme_.experts == Scheme::Experts::as_floats);
      const Recipe* recipe =
          may_be && is_usually_quantized(module_of(tensor)) ? outcome_.recipe : nullptr;
      if (has_weights && !may_be) experts_kept_.push_back(tensor.name);
      for (std::size_t i = rules.size(); i-- > 0 && may_be;) {
        if (!matches_glob(rules[i].glob, tensor.name)) continue;
        used[i] = true;
        recipe = recipe_of(rules[i]);
      }
      choices.push_back(recipe != nullptr ? choose(tensor, *recipe) : std::nullopt);
    }
    for (std::size_t i = 0; i < rules.size(); ++i) {
      if (used[i] || rules[i].scheme.empty()) continue;
      throw misuse("no matrix matches " + quote(rules[i].glob),
                   "the glob must match a whole name, as in '*.down_proj.weight'.");
    }
    return choices;
  }

  // Null for a floating type.
  const Recipe* recipe_of(const TensorType& rule) const {
    const auto [scheme, recipe] = schemes::find_recipe(rule.scheme);
    if (scheme == nullptr || scheme == &scheme_) return recipe;
    throw misuse(fmt::format("{} is a scheme of {}, and {} one of {}", recipe->name, scheme->name,
                             outcome_.recipe->name, scheme_.name),
                 "one model takes the schemes of one family.");
  }

  std::optional<Choice> choose(const Tensor& matrix, const Recipe& recipe) {
    std::vector<Encoding> encodings = {recipe.encoding};
    encodings.insert(encodings.end(), recipe.fallbacks.begin(), recipe.fallbacks.end());
    const schemes::Weight* origin = schemes::origin_of(model_, matrix);
    for (const Encoding& encoding : origin != nullptr && origin->codes.shape == matrix.shape
                                        ? encodings
                                        : std::vector<Encoding>()) {
      // A fallback that is by channel would be another scheme than the one that was asked for.
      if (encoding.block.columns == 0 && encoding != recipe.encoding) continue;
      if (auto parts = repacked(origin->codes, encoding)) {
        repacked_.push_back(matrix.name);
        return Choice{&recipe, encoding, std::move(parts)};
      }
    }
    for (const Encoding& encoding : encodings) {
      if (encoding.block.columns != 0 && matrix.shape[1] % encoding.block.columns != 0) continue;
      if (encoding != recipe.encoding) fell_back_.push_back(matrix.name);
      if (origin != nullptr) requantized_.push_back(matrix.name);
      return Choice{&recipe, encoding};
    }
    misfits_.push_back(matrix.name);
    return std::nullopt;
  }

  Tensor unrounded(const Tensor& matrix) const {
    const schemes::Weight* origin = schemes::origin_of(model_, matrix);
    return origin != nullptr ? origin->real(DType::F32) : matrix;
  }

  void share_divisors(std::vector<std::optional<Choice>>& choices) const {
    std::map<std::string, std::pair<std::vector<Tensor>, std::vector<Choice*>>> fused;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      std::optional<Choice>& choice = choices[i];
      if (!choice || choice->repacked || choice->encoding.scale_type != DType::F8_E4M3) continue;
      auto& [matrices, sharers] = fused[fused_name(module_of(model_.tensors[i]))];
      matrices.push_back(unrounded(model_.tensors[i]));
      sharers.push_back(&*choice);
    }
    for (const auto& [name, group] : fused) {
      const BytesPtr divisor = shared_divisor(group.first);
      for (Choice* choice : group.second) choice->divisor = divisor;
    }
  }

  CodedParts parts_of(const Tensor& matrix, const Choice& choice) {
    if (choice.repacked) return *choice.repacked;
    Encoding encoding = choice.encoding;
    if (encoding.scale_type == DType::UNKNOWN) encoding.scale_type = outcome_.dtype;
    std::vector<float> importance;
    if (importance_ && encoding.bits <= kernels::kMostSearchedBits) {
      importance = importance_->of_hub_matrix(matrix);
      (importance.empty() ? unweighted_ : weighted_).push_back(matrix.name);
    }
    return coded_parts(unrounded(matrix), encoding, std::move(importance), choice.divisor);
  }

  void require_something_done() const {
    if (outcome_.written.empty()) {
      throw unsupported(
          model_.path,
          fmt::format(
              "has no matrix that {} takes{}", outcome_.recipe->name,
              misfits_.empty() ? "" : ": no group fits the rows of " + quote_some(misfits_)),
          "those are the NAME.weight of numbered layers. " +
              option("tensor-type", fmt::format("GLOB={}", outcome_.recipe->name)) +
              " names others.");
    }
    if (!importance_ || !weighted_.empty()) return;
    throw misuse(
        unweighted_.empty()
            ? option("imatrix") + " does nothing here, since only 5 bits or fewer get a search"
            : printable(importance_->path()) + " has no entry for any tensor of " +
                  printable(model_.path),
        unweighted_.empty() ? "leave it out." : "make one for this model with llama-imatrix.");
  }

  std::vector<Tensor> in_switches(std::vector<Tensor> tensors) {
    std::erase_if(outcome_.written, [](const schemes::Written& weight) {
      const auto place = schemes::place_in_switch(weight.module);
      return place && place->second > 0;
    });
    for (schemes::Written& weight : outcome_.written) {
      if (const auto place = schemes::place_in_switch(weight.module)) weight.module = place->first;
    }
    return schemes::into_switches(std::move(tensors));
  }

  void describe() {
    JsonWriter json(JsonWriter::Style::readable);
    scheme_.describe(outcome_, json.begin_object());
    const std::string fields = json.end_object().take();
    for (const std::string_view key : scheme_.config_keys) {
      schemes::add_setting(folder_, key, fields, model_.origin.limits);
    }
  }

  void add_notes() {
    const auto note = [&](const char* code, const char* wording,
                          const std::vector<std::string>& names) {
      if (names.empty()) return;
      model_.notes.add(code, fmt::format(fmt::runtime(wording), counted(names.size(), "tensor"),
                                         quote_some(names)));
    };
    note("type_fell_back",
         "the rows of {} are not whole groups, so they get smaller ones, or for FP8 a scale each: "
         "{}.",
         fell_back_);
    note("kept_as_floats", "the rows of {} fit no group, so they stay floats: {}.", misfits_);
    note("experts_not_quantized",
         "kept {} of experts as floats, since this scheme's loaders take no others in their "
         "layout: {}.",
         experts_kept_);
    note("repacked", "moved the codes of {} with no loss: {}.", repacked_);
    note("quantized_twice", "quantized {} a second time, which adds to the first error: {}.",
         requantized_);
    note("importance_missing", "the importance matrix has nothing for {}: {}.", unweighted_);
  }

  Checkpoint model_;
  ModelFolder folder_;
  const ConvertOptions& options_;
  schemes::Settings settings_;
  const Scheme& scheme_;
  schemes::Outcome outcome_;
  std::optional<llm::ImportanceMatrix> importance_;

  // For the notes.
  std::vector<std::string> fell_back_;
  std::vector<std::string> misfits_;
  std::vector<std::string> experts_kept_;
  std::vector<std::string> repacked_;
  std::vector<std::string> requantized_;
  std::vector<std::string> weighted_;
  std::vector<std::string> unweighted_;
};

}  // namespace

bool asks_for_scheme(const ConvertOptions& options) {
  if (schemes::find_recipe(options.gguf.quantize).first != nullptr) return true;
  for (const TensorType& rule : options.gguf.tensor_types) {
    if (rule.scheme.empty()) continue;
    throw misuse(
        quote(rule.scheme) + " for some tensors needs a scheme for the rest",
        "add " + option("quantize", printable(rule.scheme)) + ", or another of its family.");
  }
  return false;
}

Checkpoint encode_in_scheme(Checkpoint model, const ConvertOptions& options) {
  if (!model.parts.empty()) {
    throw misuse(printable(model.path) + " has several parts, and a scheme is for one",
                 "choose one with " + option("root") + ".");
  }
  if (!model.folder || !model.folder->find(kConfigFile)) {
    throw misuse(printable(model.path) + " has no config.json to name the scheme in",
                 "give the model's folder.");
  }
  ModelFolder folder = *model.folder;
  return SchemePlan(std::move(model), std::move(folder), options).run();
}

}  // namespace anyweights
