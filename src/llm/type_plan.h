#pragma once

#include <optional>
#include <vector>

#include "anyweights/convert.h"
#include "llm/importance.h"
#include "llm/mixes.h"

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
  };

  void follow_mix(bool pure);
  void follow_override(const TensorType& rule, std::vector<bool>& settled);
  void choose(std::size_t index, DType wanted);
  Tensor convert(const Tensor& tensor, DType dtype) const;
  void describe(Checkpoint& result) const;

  const Checkpoint& model_;
  const Mix* mix_ = nullptr;
  std::optional<ImportanceMatrix> importance_;
  std::vector<Step> steps_;
  bool is_fresh_;
};

}  // namespace anyweights::llm
