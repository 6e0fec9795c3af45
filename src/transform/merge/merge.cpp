#include "transform/merge/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <ranges>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/optimizer_state.h"
#include "core/text.h"
#include "io/pump.h"
#include "llm/llm.h"
#include "model/account.h"
#include "model/folder.h"
#include "model/provenance.h"
#include "schemes/search.h"
#include "transform/adapters/adapter.h"
#include "transform/cast.h"
#include "transform/merge/pairing.h"
#include "transform/reshape.h"
#include "views/blocks.h"
#include "views/combined.h"

namespace anyweights::merging {
namespace {

// Decodes quantization schemes, gives GGUFs Hugging Face's names unless all models are GGUFs,
// applies the selection, and drops optimizer state.
void prepare_inputs(std::vector<Checkpoint>& models, const Selection& selection, Notes& notes) {
  const bool are_all_gguf = std::ranges::all_of(models, llm::is_llama_cpp_model);
  std::uint64_t of_optimizer = 0;
  for (Checkpoint& model : models) {
    model.require_weights();
    model = schemes::decode(with_true_shapes(std::move(model)));
    if (!are_all_gguf && llm::is_llama_cpp_model(model))
      model = llm::from_gguf({std::move(model)}, {});
    model = select(std::move(model), selection);
    of_optimizer += std::erase_if(
        model.tensors, [](const Tensor& tensor) { return is_optimizer_state(tensor.name); });
  }
  if (of_optimizer > 0)
    notes.add_loss("optimizer_left_out",
                   "left out the state of the optimizer, which cannot be merged.");
  if (std::ranges::any_of(models, adapters::has_factors)) {
    notes.add("factors_merged",
              "these are adapters, and a merge of their factors is not one of their effects. " +
                  option("lora") + " adds several to a base.");
  }
}

// Makes one tensor of the result.
class Mixer {
 public:
  Mixer(std::span<const Checkpoint> models, const Recipe& recipe, const Group& group,
        std::optional<DType> dtype)
      : models_(models),
        recipe_(recipe),
        group_(group),
        inputs_(group.slice->inputs),
        dtype_(dtype) {}

  Tensor mix() const {
    std::size_t last = inputs_.size() - 1;
    if (last > 0 && recipe_.method->kind != Method::Kind::linear && is_base(last)) --last;
    Tensor result = *group_.tensors[last];
    const DTypeInfo::Kind kind = info(result.dtype).kind;
    const bool is_whole = kind == DTypeInfo::Kind::integer || kind == DTypeInfo::Kind::boolean;
    if ((is_whole && !result.quantization) || is_step_counter(result)) return result;
    const DType own = group_.tensors[0]->dtype;
    const bool agree =
        std::ranges::all_of(group_.tensors, [&](const Tensor* each) { return each->dtype == own; });
    return rounded({{}, DType::F32, result.shape, values()},
                   precision_for(agree ? own : DType::F32, dtype_));
  }

 private:
  bool is_base(std::size_t i) const { return inputs_[i].model == group_.slice->base; }

  BytesPtr floats(std::size_t i) const {
    const Tensor& tensor = *group_.tensors[i];
    const Checkpoint& model = models_[inputs_[i].model];
    if (const schemes::Weight* origin = schemes::origin_of(model, tensor))
      return origin->real(DType::F32).data;
    if (tensor.dtype != DType::F64) return real_floats(tensor).data;
    if (dtype_ && dtype_ != DType::F64) return as_floats(tensor).data;
    throw unsupported(model.path,
                      "has the F64 tensor " + quote(tensor.name) + ", and a merge works in F32",
                      option("dtype", "f32") + " lets it be rounded.");
  }

  std::optional<double> shared(std::string_view name, const std::string& tensor) const {
    const auto own = value_of(group_.slice->parameters, name, tensor, group_.depth);
    return own ? own : value_of(recipe_.parameters, name, tensor, group_.depth);
  }

  std::optional<double> shared(std::string_view name) const { return shared(name, group_.name); }

  std::optional<double> of_input(std::size_t i, std::string_view name) const {
    const std::string& tensor = group_.tensors[i]->name;
    const auto own = value_of(inputs_[i].parameters, name, tensor, group_.depth);
    return own ? own : shared(name, tensor);
  }

  double needed(std::optional<double> value, std::string_view name) const {
    if (value) return *value;
    throw unsupported(
        "the recipe", fmt::format("has no {} for {}", name, quote(group_.name)),
        "give one for each model, and end a list of filters with a value that has none.");
  }

  BytesPtr values() const {
    switch (recipe_.method->kind) {
      case Method::Kind::linear: return linear();
      case Method::Kind::task_vectors: return with_differences();
      case Method::Kind::passthrough:
        return weighted_sum({floats(0)}, {of_input(0, "scale").value_or(1)});
      default:
        return slerp(floats(is_base(0) ? 0 : 1), floats(is_base(0) ? 1 : 0),
                     needed(shared("t"), "t"));
    }
  }

  BytesPtr linear() const {
    std::vector<BytesPtr> sources;
    std::vector<double> weights;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      sources.push_back(floats(i));
      weights.push_back(needed(of_input(i, "weight"), "weight"));
    }
    const double total = shared("normalize").value_or(1) != 0
                             ? std::accumulate(weights.begin(), weights.end(), 0.0)
                             : 1;
    if (std::fabs(total) < 1e-12)
      throw unsupported("the merge", "has weights that add up to 0 for " + quote(group_.name));
    for (double& weight : weights) weight /= total;
    return weighted_sum(sources, weights);
  }

  BytesPtr with_differences() const {
    TaskRules rules = recipe_.method->rules;
    rules.normalizes = shared("normalize").value_or(rules.normalizes ? 1 : 0) != 0;
    rules.rescales = shared("rescale").value_or(rules.rescales ? 1 : 0) != 0;
    rules.scale = shared("lambda").value_or(1);
    BytesPtr base;
    std::vector<TaskVector> vectors;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (is_base(i)) {
        base = floats(i);
        continue;
      }
      const double density = of_input(i, "density").value_or(1);
      if (density < 0 || density > 1)
        throw unsupported(
            "the recipe",
            fmt::format("has a density of {}, and that is a share from 0 to 1", density));
      vectors.push_back(
          {floats(i), needed(of_input(i, "weight"), "weight"), density, key_for(vectors.size())});
    }
    return with_task_vectors(base, vectors, rules);
  }

  // The seed for one model's random choices in this tensor. The C++ standard fixes the output of
  // `seed_seq`, so it is the same on every platform.
  std::uint64_t key_for(std::size_t position) const {
    const std::string text = fmt::format("{} {} {}", recipe_.seed, position, group_.name);
    const std::vector<std::uint8_t> bytes(text.begin(), text.end());
    std::array<std::uint32_t, 2> words{};
    std::seed_seq(bytes.begin(), bytes.end()).generate(words.begin(), words.end());
    return std::uint64_t{words[0]} << 32 | words[1];
  }

  std::span<const Checkpoint> models_;
  const Recipe& recipe_;
  const Group& group_;
  const std::vector<Input>& inputs_;
  std::optional<DType> dtype_;
};

std::vector<Tensor> mix_all(std::span<const Checkpoint> models, const Recipe& recipe,
                            std::optional<DType> dtype, Notes& notes) {
  std::vector<Tensor> tensors;
  std::map<std::vector<std::pair<BytesPtr, Shape>>, std::size_t> ties;
  std::vector<std::string> widened;
  for (const Group& group : pair_tensors(models, recipe)) {
    std::vector<std::pair<BytesPtr, Shape>> sources;
    sources.reserve(group.tensors.size());
    for (const Tensor* tensor : group.tensors) sources.emplace_back(tensor->data, tensor->shape);
    // A layer that a recipe repeats is a layer of its own.
    const std::size_t first = group.is_in_slice
                                  ? tensors.size()
                                  : ties.try_emplace(sources, tensors.size()).first->second;
    Tensor tensor =
        first < tensors.size() ? tensors[first] : Mixer(models, recipe, group, dtype).mix();
    tensor.name = group.name;
    const DTypeInfo& before = info(group.tensors.back()->dtype);
    if (!dtype && tensor.dtype == DType::F32 &&
        (is_block_type(before.dtype) || before.block_bytes == 1))
      widened.push_back(tensor.name);
    tensors.push_back(std::move(tensor));
  }
  if (!widened.empty()) notes.add(note_on_widening(widened));
  return tensors;
}

// Whether both have a tokenizer, and some token has another number in the second.
bool have_other_tokens(const Checkpoint& a, const Checkpoint& b) {
  constexpr const char* kTokenizer = "tokenizer.json";
  if (!a.folder || !b.folder) return false;
  const BytesPtr first = a.folder->find(kTokenizer);
  const BytesPtr second = b.folder->find(kTokenizer);
  if (!first || !second || (first->size() == second->size() && same_bytes(*first, *second)))
    return false;
  const auto tokens_in = [&](const ModelFolder& folder) {
    const Json json = json_in(folder, kTokenizer, a.origin.limits);
    std::map<std::uint64_t, std::string> tokens;
    for (const Json& piece : json["model"]["vocab"].items())
      tokens.emplace(tokens.size(),
                     piece.items().empty() ? "" : piece.items()[0].text().value_or(""));
    for (const auto& [text, id] : json["model"]["vocab"].members())
      tokens[id.count().value_or(0)] = text;
    for (const Json& added : json["added_tokens"].items())
      tokens[added["id"].count().value_or(0)] = added["content"].text().value_or("");
    return tokens;
  };
  return tokens_in(*a.folder) != tokens_in(*b.folder);
}

void settle_tokenizer(Checkpoint& result, std::span<const Checkpoint> models,
                      const Recipe& recipe) {
  const Checkpoint& source = recipe.tokenizer ? models[*recipe.tokenizer] : result;
  for (const Checkpoint& model : models) {
    if (!have_other_tokens(source, model)) continue;
    const std::string difference =
        fmt::format("does not have the tokens of {}", printable(source.path));
    if (recipe.tokenizer) {
      throw unsupported(
          model.path, difference + ", and this version does not align vocabularies",
          {"tokenizers_differ", "without its tokenizer, the recipe merges embeddings row by row."});
    }
    result.notes.add_loss("tokenizers_differ",
                          fmt::format("{} {}, but their embeddings are merged row by row.",
                                      printable(model.path), difference));
  }
  if (!recipe.tokenizer || recipe.tokenizer == recipe.lead) return;
  if (!source.folder || !result.folder || !take_tokenizer(*source.folder, *result.folder))
    throw unsupported(source.path, "is named for its tokenizer, which needs folders with one");
}

}  // namespace

Checkpoint merge_by_recipe(std::vector<Checkpoint> models, const Recipe& recipe,
                           const Selection& selection, std::optional<DType> dtype) {
  Notes notes;
  prepare_inputs(models, selection, notes);
  Checkpoint result = models[recipe.lead];
  // A file has no config or no tokenizer, so those of another model come along.
  const auto richness = [](const Checkpoint& model) {
    return !model.folder ? 0 : model.folder->source() == nullptr ? 1 : 2;
  };
  for (const Checkpoint& model : models | std::views::reverse) {
    if (richness(model) <= richness(result)) continue;
    result.folder = model.folder;
    result.parts = model.parts;
    result.files = model.files;
  }
  result.tensors = mix_all(models, recipe, dtype, notes);
  describe_slices(result, models, recipe);
  settle_tokenizer(result, models, recipe);
  for (const Checkpoint& model : models) {
    if (&model == &models[recipe.lead]) continue;
    for (const Note& note : warnings_of(model))
      notes.add({note.code(), printable(model.path) + ": " + note.text(option), note.is_loss()});
    result.faults.insert(result.faults.end(), model.faults.begin(), model.faults.end());
  }
  result.notes.append(notes);
  result.schemes = nullptr;
  if (std::ranges::any_of(models[recipe.lead].tensors, is_block_type, &Tensor::dtype))
    result.metadata.erase("general.file_type");
  result.metadata.erase(kProvenanceKey);
  for (ModelPart& part : result.parts) part.metadata.erase(kProvenanceKey);
  record_step(result, recipe.to_json());
  return result;
}

}  // namespace anyweights::merging

namespace anyweights {

Checkpoint merge_models(std::vector<Checkpoint> models, std::optional<Checkpoint> base,
                        const MergeOptions& how, std::optional<DType> dtype) {
  if (base) models.push_back(std::move(*base));
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const Checkpoint& model : models) names.push_back(model.path);
  const merging::Recipe recipe = merging::recipe_for(std::move(names), base.has_value(), how);
  return merging::merge_by_recipe(std::move(models), recipe, {}, dtype);
}

}  // namespace anyweights
