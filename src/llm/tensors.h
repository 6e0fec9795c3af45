// Follows the rules of an architecture, from Hugging Face to GGUF and back.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "llm/architectures.h"

namespace anyweights::llm {

struct Translation {
  std::vector<Tensor> tensors;
  /// The name that each of `tensors` had, or the first if it had several. That of a stack has a *
  /// for the expert.
  std::vector<std::string> origins;
  /// Weights that the other side has no use for.
  std::vector<std::string> left_out;
  /// Tensors that no rule knows.
  std::vector<Tensor> unmapped;
  /// Tensors that the rules need and the model lacks.
  std::vector<std::string> missing;

  /// Throws if any tensor is unmapped or missing. `model` names it in the message.
  void require_whole(const std::string& model, const Architecture& architecture) const;
  void note_left_out(Notes& notes) const;
};

Plan plan_of(const Config& config);

/// A name without what the classes that wrap a model put before it.
std::string_view plain_name(std::string_view name, std::string_view own_prefix = {});

/// The `plain_name`, with the plan's `spellings` applied.
std::string name_in_plan(std::string_view name, const Plan& plan, const Config& config);

bool has_shape_of(const Rule& rule, const Shape& shape);

/// For each GGUF tensor, the first rule that gives it and is not one-way.
std::vector<const Rule*> first_forms(const Plan& plan);

/// Both throw if a tensor does not have the shape that `config` implies. Block types are decoded on
/// the way to Hugging Face, and where they must be.
Translation to_gguf_tensors(std::span<const Tensor> tensors, const Plan& plan,
                            const Config& config);
Translation to_hub_tensors(std::span<const Tensor> tensors, const Plan& plan, const Config& config);

}  // namespace anyweights::llm
