// A base with its adapters: which tensors change, which stay tied, and what the folder then says.

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "anyweights/json_writer.h"
#include "anyweights/merge.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "io/pump.h"
#include "llm/adapter.h"
#include "llm/folder_reader.h"
#include "llm/keys.h"
#include "llm/llm.h"
#include "model/account.h"
#include "model/folder.h"
#include "model/provenance.h"
#include "schemes/search.h"
#include "transform/adapters/changes.h"
#include "transform/cast.h"
#include "transform/reshape.h"
#include "views/blocks.h"
#include "views/combined.h"
#include "views/joined.h"
#include "views/mixtures.h"

namespace anyweights::adapters {
namespace {

struct Applied {
  Adapter adapter;
  Settings settings;
  double strength;
};

// A saved tensor that the base lacks is taken for a new head, unless it lies in a numbered layer.
// Then the adapter is for another model.
bool is_inside_a_layer(const std::string& name) {
  static const RE2 numbered(R"(\.\d+\.[^.]+\.)");
  return RE2::PartialMatch(name, numbered);
}

class AdaptedModel {
 public:
  AdaptedModel(Checkpoint base, std::optional<DType> dtype)
      : model_(std::move(base)),
        config_(is_gguf() ? Json() : llm::FolderReader(model_).json(kConfigFile)),
        dtype_(dtype) {
    find_vocabulary();
    before_ = model_.tensors;
    ties_ = find_ties(before_);
  }

  void apply(const Applied& applied) {
    const auto& [adapter, settings, strength] = applied;
    const std::string_view architecture = llm::architecture_name(adapter.file.metadata);
    if (settings.writer() == Settings::Writer::llama_cpp &&
        architecture != llm::architecture_name(model_.metadata)) {
      throw unsupported(adapter.file.path,
                        fmt::format("is for a GGUF of the architecture {}, which {} is not",
                                    quote(architecture), printable(model_.path)),
                        {"adapter_does_not_fit",
                         "give such a GGUF, or the adapter that this one was made from."});
    }
    const BaseNames names(model_.tensors, std::string(config_["model_type"].text().value_or("")));
    std::vector<std::string> unmatched = replace_whole(applied, names);
    const Changes found = changes_of(adapter, settings, strength, model_.tensors, names);
    unmatched.insert(unmatched.begin(), found.unmatched.begin(), found.unmatched.end());
    require_all_matched(adapter, settings, unmatched, model_.path);
    std::set<std::size_t> named;
    for (const Change& change : found.changes) named.insert(change.tensor);
    for (const Change& change : found.changes) {
      for (const std::size_t i : reach_of(change.tensor, change.keeps_ties, named)) {
        if (model_.tensors[i].shape != model_.tensors[change.tensor].shape) continue;
        Tensor floats = floats_at(i);
        floats.data = change.apply(floats.data);
        set(i, std::move(floats));
      }
    }
  }

  Checkpoint finish() {
    std::vector<std::string> widened;
    for (const std::size_t i : changed_) {
      Tensor& tensor = model_.tensors[i];
      if (tensor.dtype != DType::F32) continue;
      const Tensor& old = before_[i];
      const DType own = old.quantization ? old.quantization->real.dtype : old.dtype;
      tensor = rounded(tensor, precision_for(own, dtype_));
      if (!dtype_ && tensor.dtype != old.dtype) widened.push_back(tensor.name);
    }
    if (!widened.empty()) model_.notes.add(note_on_widening(widened));
    if (embedding_ && head_) mend_vocabulary(*embedding_, *head_);
    if (embedding_) mend_vocabulary_size(*embedding_);
    if (head_is_implied_ && head_)
      model_.tensors.erase(model_.tensors.begin() + static_cast<std::ptrdiff_t>(*head_));
    return std::move(model_);
  }

 private:
  bool is_gguf() const { return llm::is_llama_cpp_model(model_); }

  std::string usual_head() const {
    if (is_gguf()) return std::string(llm::kOutput);
    const std::string_view type = config_["model_type"].text().value_or("");
    if (has_word("whisper moonshine", type)) return "proj_out.weight";
    if (type == "gpt_neox") return "embed_out.weight";
    return type == "biogpt" ? "output_projection.weight" : "lm_head.weight";
  }

  // A file leaves out a head that is tied, but an adapter may change it, or the embedding alone.
  void find_vocabulary() {
    std::vector<Tensor>& tensors = model_.tensors;
    const auto only = [&](const auto& test) -> std::optional<std::size_t> {
      if (std::ranges::count_if(tensors, test) != 1) return std::nullopt;
      return std::ranges::find_if(tensors, test) - tensors.begin();
    };
    embedding_ = only([](const Tensor& tensor) {
      return is_token_embedding(tensor.name) && tensor.shape.size() == 2;
    });
    const std::string usual = usual_head();
    const auto is_head = [&](const Tensor& tensor) {
      return tensor.name == usual || is_language_head(tensor.name);
    };
    head_ = only(is_head);
    const std::string classes = config_["architectures"].to_json();
    const bool predicts =
        is_gguf() ? llm::own_number(model_.metadata, "attention.causal") != 0
                  : std::ranges::any_of(
                        std::array{"CausalLM", "LMHead", "ConditionalGeneration"},
                        [&](const char* word) { return classes.find(word) != std::string::npos; });
    const bool may_be_tied = config_["tie_word_embeddings"].flag().value_or(
        config_field(config_, "tie_word_embeddings").flag().value_or(true));
    if (!embedding_ || std::ranges::any_of(tensors, is_head) || !predicts || !may_be_tied) return;
    head_ = tensors.size();
    tensors.push_back(tensors[*embedding_]);
    const bool is_nested = tensors.back().name.starts_with("language_model.model.");
    tensors.back().name = (is_nested ? "language_model." : "") + usual;
    head_is_implied_ = true;
  }

  // `tensor`, and if `keeps_ties`, what is tied to it and is not among those `named`.
  std::vector<std::size_t> reach_of(std::size_t tensor, bool keeps_ties,
                                    const std::set<std::size_t>& named) const {
    std::vector<std::size_t> reach = {tensor};
    const bool is_vocabulary = tensor == embedding_ || tensor == head_;
    for (const auto other : {embedding_, head_}) {
      if (keeps_ties && is_vocabulary && other && ties_[*other] == ties_[tensor] &&
          !named.contains(*other))
        reach.push_back(*other);
    }
    return reach;
  }

  // A decoded weight has been rounded already, so it is decoded again.
  Tensor exact_floats(const Tensor& tensor) const {
    const schemes::Weight* origin = schemes::origin_of(model_, tensor);
    Tensor floats = origin != nullptr ? origin->real(DType::F32) : real_floats(tensor);
    floats.name = tensor.name;
    return floats;
  }

  Tensor floats_at(std::size_t i) const { return exact_floats(model_.tensors[i]); }

  void set(std::size_t i, Tensor tensor) {
    tensor.name = model_.tensors[i].name;
    model_.tensors[i] = std::move(tensor);
    changed_.insert(i);
  }

  // Returns the keys that match nothing.
  std::vector<std::string> replace_whole(const Applied& applied, const BaseNames& names) {
    const Settings& settings = applied.settings;
    std::vector<std::string> unmatched;
    std::vector<std::pair<std::size_t, const Tensor*>> matched;
    std::set<std::size_t> named;
    for (const Tensor& whole : applied.adapter.whole) {
      const std::optional<std::size_t> i = names.find(whole.name);
      if (i && named.insert(*i).second) {
        matched.emplace_back(*i, &whole);
      } else if (!i && settings.saves(whole.name) && !is_inside_a_layer(whole.name)) {
        add_new(whole);
      } else {
        unmatched.push_back(whole.name);
      }
    }
    const bool ties_saved = settings.field("ensure_weight_tying").flag() == true;
    for (const auto& [tensor, whole] : matched) {
      const bool is_saved = settings.saves(whole->name);
      for (const std::size_t i : reach_of(tensor, ties_saved || !is_saved, named))
        replace(i, *whole, applied, is_saved);
    }
    return unmatched;
  }

  void add_new(Tensor whole) {
    whole.name = without_peft_wrappers(whole.name);
    if (std::ranges::count(model_.tensors, whole.name, &Tensor::name) > 0)
      throw damaged("the adapter", "it has " + quote(whole.name) + " twice");
    model_.notes.add("head_added",
                     fmt::format("added {} {}. config.json still describes the base, so load the "
                                 "model with the class and the labels of its task.",
                                 quote(whole.name), shape_text(whole.shape)));
    model_.tensors.push_back(whole);
    ties_.push_back(before_.size());
    before_.push_back(std::move(whole));
  }

  // The rows of new tokens have nothing to be blended with.
  static BytesPtr with_old_tokens_blended(const BytesPtr& old, const BytesPtr& resized,
                                          double strength) {
    const std::uint64_t shared = std::min(old->size(), resized->size());
    return joined({blended(subrange(old, 0, shared), subrange(resized, 0, shared), strength),
                   subrange(resized, shared, resized->size() - shared)});
  }

  // What an earlier adapter has changed stays: the difference from the base is added to it.
  void replace(std::size_t i, const Tensor& whole, const Applied& applied, bool is_saved) {
    const Tensor& old = before_[i];
    const Shape& now = model_.tensors[i].shape;
    const bool may_grow =
        (is_saved || i == embedding_ || i == head_) && !changed_.contains(i) &&
        !old.shape.empty() && whole.shape.size() == old.shape.size() &&
        std::equal(old.shape.begin() + 1, old.shape.end(), whole.shape.begin() + 1);
    const bool has_same_shape = whole.shape == old.shape && whole.shape == now;
    const bool has_reals = is_real(old.dtype) || old.quantization;
    if ((!has_same_shape && !may_grow) || is_real(whole.dtype) != has_reals) {
      throw unsupported(
          applied.adapter.file.path,
          fmt::format("has {} {}, which cannot take the place of {} {}", quote(whole.name),
                      shape_text(whole.shape), quote(old.name), shape_text(now)),
          {"adapter_does_not_fit",
           changed_.contains(i)
               ? "give the adapter that changes the vocabulary first, and no other that does."
               : "it may be for another model."});
    }
    if (!has_reals) return set(i, whole);
    Tensor floats = real_floats(whole);
    const double strength = applied.strength;
    if (has_same_shape && changed_.contains(i)) {
      floats.data = weighted_sum({floats.data, exact_floats(old).data, floats_at(i).data},
                                 {strength, -strength, 1});
    } else if (has_same_shape) {
      floats.data = blended(floats_at(i).data, floats.data, strength);
    } else if (embedding_ && old.shape[0] == before_[*embedding_].shape[0]) {
      floats.data = with_old_tokens_blended(floats_at(i).data, floats.data, strength);
    }
    set(i, std::move(floats));
  }

  void mend_vocabulary(std::size_t embedding_index, std::size_t head_index) {
    if (!changed_.contains(embedding_index) && !changed_.contains(head_index)) return;
    const Tensor& embedding = model_.tensors[embedding_index];
    Tensor& head = model_.tensors[head_index];
    if (embedding.shape != head.shape &&
        before_[embedding_index].shape == before_[head_index].shape) {
      throw unsupported(model_.path,
                        "would have a head and an embedding for different numbers of tokens",
                        {"adapter_does_not_fit",
                         "the adapter must hold both: list them in its modules_to_save."});
    }
    const bool was_tied = ties_[embedding_index] == ties_[head_index] ||
                          config_field(config_, "tie_word_embeddings").flag() == true;
    if (!was_tied) return;
    if (embedding.dtype == head.dtype && embedding.shape == head.shape &&
        same_bytes(*embedding.data, *head.data)) {
      head.data = embedding.data;
      return;
    }
    head_is_implied_ = false;
    if (model_.folder && config_.is_object())
      set_config_field(*model_.folder, "tie_word_embeddings", "false");
    model_.notes.add("head_untied",
                     "the head and the embedding now differ, so they are no longer tied.");
  }

  void mend_vocabulary_size(std::size_t embedding) {
    const std::uint64_t old = before_[embedding].shape[0];
    const std::uint64_t tokens = model_.tensors[embedding].shape[0];
    if (tokens == old) return;
    if (model_.folder && config_.is_object())
      set_config_field(*model_.folder, "vocab_size", std::to_string(tokens));
    model_.notes.add("vocabulary_resized", fmt::format("the vocabulary goes from {} to {}.",
                                                       grouped(old), counted(tokens, "token")));
  }

  Checkpoint model_;
  Json config_;
  std::optional<DType> dtype_;
  std::vector<Tensor> before_;
  std::vector<std::size_t> ties_;
  std::set<std::size_t> changed_;
  std::optional<std::size_t> embedding_;
  std::optional<std::size_t> head_;
  bool head_is_implied_ = false;
};

Applied open_to_apply(const Lora& lora, const OpenOptions& options) {
  if (!std::isfinite(lora.strength))
    throw misuse("the strength of an adapter must be a finite number");
  Adapter adapter(open_adapter(lora.path, options));
  Settings settings(adapter.file);
  settings.check();
  const bool is_full = settings.writer() == Settings::Writer::mlx && !adapter.whole.empty();
  if (adapter.modules.empty() && !is_full) {
    const std::vector<Tensor>& tensors = adapter.file.tensors;
    throw unsupported(adapter.file.path,
                      "is no adapter of a kind that this version knows" +
                          (tensors.empty() ? "" : ": it starts with " + quote(tensors[0].name)),
                      {"unknown_adapter", "`anyweights merge` combines whole models."});
  }
  return {std::move(adapter), std::move(settings), lora.strength};
}

void take_folder(Checkpoint& model, const Checkpoint& adapter) {
  // transformers would look for the adapter, and add it a second time.
  if (model.folder && model.folder->find(kAdapterConfig)) model.folder->erase(kAdapterConfig);
  const auto is_this_adapter = [&](const std::string& name) {
    return !model.files.empty() && is_adapter_file(name) && !adapter.files.empty() &&
           parent_of(model.files.front()) + name == adapter.files.front();
  };
  if (std::erase_if(model.passed_over, is_this_adapter) > 0) {
    model.notes.drop(kFilesNotRead);
    model.notes.drop("adapter_not_applied");
    model.notes.drop("other_variants");
    note_passed_over(model);
  }
  const bool is_one_folder =
      model.folder && adapter.folder && model.folder->source() != nullptr &&
      adapter.folder->source() != nullptr &&
      is_same_file(model.folder->source()->name(), adapter.folder->source()->name());
  if (is_one_folder) return;
  ModelFolder unused;
  const bool has_folder = model.folder && !llm::has_hub_names_for(model);
  if (!adapter.folder || !take_tokenizer(*adapter.folder, has_folder ? *model.folder : unused))
    return;
  model.notes.add(
      has_folder ? "adapters_tokenizer" : "adapters_tokenizer_left_out",
      fmt::format(
          fmt::runtime(
              has_folder
                  ? "the tokenizer is that of {}."
                  : "did not take the tokenizer of {}, since the base is no folder with one."),
          printable(adapter.path)));
}

}  // namespace
}  // namespace anyweights::adapters

namespace anyweights {

Lora Lora::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return {std::string(text)};
  const std::string_view path = text.substr(0, colon);
  const bool is_port =
      is_url(path) && path.find('/', path.find("//") + 2) == std::string_view::npos;
  const auto strength = is_port ? std::nullopt : parse_whole<double>(text.substr(colon + 1));
  return {std::string(strength ? path : text), strength.value_or(1)};
}

Checkpoint apply_adapters(Checkpoint base, std::span<const Lora> loras, const OpenOptions& options,
                          std::optional<DType> dtype) {
  using namespace adapters;
  if (loras.empty()) return base;
  base.require_weights();
  OpenOptions own = options;
  if (!own.session) own.session = base.origin.session;
  std::vector<Applied> all;
  for (const Lora& lora : loras) all.push_back(open_to_apply(lora, own));
  const auto apply_all = [&](Checkpoint model, std::span<const Applied> some) {
    AdaptedModel adapted(std::move(model), dtype);
    for (const Applied& each : some) adapted.apply(each);
    return adapted.finish();
  };
  base = decode_for(with_true_shapes(std::move(base)), dtype);
  const auto is_for_gguf = [](const Applied& each) {
    return each.settings.writer() == Settings::Writer::llama_cpp;
  };
  if (!llm::has_hub_names_for(base) || std::ranges::all_of(all, is_for_gguf)) {
    base = apply_all(std::move(base), all);
  } else if (std::ranges::none_of(all, is_for_gguf)) {
    base = llm::changed_under_hub_names(
        std::move(base), [&](Checkpoint hub) { return apply_all(std::move(hub), all); });
  } else {
    throw misuse("adapters for llama.cpp cannot be merged together with others",
                 "merge one kind, and then the other.");
  }
  for (const auto& [adapter, settings, strength] : all) {
    take_folder(base, adapter.file);
    if (settings.guesses_alpha()) {
      base.notes.add("alpha_assumed", printable(adapter.file.path) +
                                          " has PEFT's names but no adapter_config.json beside it, "
                                          "so its alpha is taken to be its rank.");
    }
    base.notes.add(
        "adapter_applied",
        fmt::format("merged {} of {}{}.",
                    counted(adapter.modules.size() + adapter.whole.size(), "layer"),
                    printable(adapter.file.path),
                    strength == 1 ? "" : fmt::format(", at a strength of {}", strength)));
    JsonWriter step(JsonWriter::Style::compact);
    step.begin_object().key("base").text(public_name(base.path));
    step.key("adapter").text(public_name(adapter.file.path)).key("strength").real(strength);
    record_step(base, step.end_object().take());
  }
  return base;
}

Checkpoint apply_adapters_under(Checkpoint base, Selection& selection,
                                std::span<const Lora> adapters, const OpenOptions& options,
                                std::optional<DType> dtype) {
  if (!adapters.empty() && base.parts.empty() && !selection.root.empty()) {
    base = decode_for(with_true_shapes(std::move(base)), dtype);
    base = select(std::move(base), {std::exchange(selection.root, {})});
  }
  return apply_adapters(std::move(base), adapters, options, dtype);
}

}  // namespace anyweights
