#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "anyweights/convert.h"
#include "llm/costs.h"
#include "llm/importance.h"
#include "llm/mixes.h"
#include "llm/priors.h"

namespace anyweights::llm {

/// Throws unless a tensor of a GGUF can be given `dtype`, which the user called `name`.
void require_makeable(DType dtype, std::string_view name);

/// Throws on options that contradict each other, or that only GGUF output can follow.
void check_gguf_options(const ConvertOptions& options, bool writes_gguf);

/// A tower is small and sensitive, so it takes only a floating type from the options of its model.
ConvertOptions options_for_tower(ConvertOptions options);

/// The type of each tensor of a GGUF that is about to be written.
class TypePlan {
 public:
  /// A model that `is_fresh` has just come from Hugging Face, so that its vectors must become F32.
  /// `model` must outlive the plan.
  TypePlan(const Checkpoint& model, const ConvertOptions& options, bool is_fresh);

  /// If the options give a size, chooses the types that no rule has. `size_of` gives the bytes of
  /// all the files for a model. Throws if even the smallest types take too many.
  void fit(const std::function<std::uint64_t(Checkpoint)>& size_of, const Execution& execution);

  /// Of the types that `fit` chose, and of those that rules did.
  std::optional<double> predicted_kl() const { return predicted_kl_; }

  /// The model in those types, with metadata and notes that say so.
  Checkpoint applied() const;

  /// Reads the model, and keeps as F32 each tensor that has values too large for its type.
  /// Returns whether there was any.
  bool widen(const Execution& execution);

 private:
  struct Step {
    DType dtype = DType::UNKNOWN;
    bool fell_back = false;
    bool widened = false;
    bool is_pinned = false;
    bool has_tried_slow = false;
  };

  void follow_mix(bool pure);
  void follow_override(const TensorType& rule);
  std::vector<Costs> measure(const Priors& priors, const Execution& execution) const;
  /// Adds them for the matrices whose types are next to them. Returns whether there was any.
  bool measure_slow_types(std::vector<Costs>& costs, const Priors& priors,
                          const Execution& execution);
  void follow_costs(std::span<const Costs> costs, std::uint64_t bytes);
  void note_on_importance(Notes& notes) const;
  const Mix& nearest_mix() const;
  void choose(std::size_t index, DType wanted);
  Tensor convert(const Tensor& tensor, DType dtype) const;
  void describe(Checkpoint& result) const;

  const Checkpoint& model_;
  const Mix* mix_ = nullptr;
  std::optional<ImportanceMatrix> importance_;
  std::optional<SizeLimit> limit_;
  std::optional<Priors> priors_;
  std::optional<double> predicted_kl_;
  bool is_measured_ = false;
  std::vector<Step> steps_;
  bool is_fresh_;
};

}  // namespace anyweights::llm
