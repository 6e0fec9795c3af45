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
  /// The name that each had, or the first of them. That of a stack has a * for the expert.
  std::vector<std::string> origins;
  /// Weights that the other side has no use for.
  std::vector<std::string> left_out;
  /// Tensors that no rule knows.
  std::vector<Tensor> unmapped;
  /// Tensors that the rules ask for in vain.
  std::vector<std::string> missing;

  /// Throws unless there are none of the last two. `model` stands for it in the message.
  void require_whole(const std::string& model, const Architecture& architecture) const;
  void note_left_out(Notes& notes) const;
};

Plan plan_of(const Config& config);

/// A name without what the classes that wrap a model put before it.
std::string_view plain_name(std::string_view name, std::string_view own_prefix = {});

/// That, spelled as the rules of `plan` spell it.
std::string name_in_plan(std::string_view name, const Plan& plan, const Config& config);

bool has_shape_of(const Rule& rule, const Shape& shape);

/// The rules that the way back follows, if the GGUF has all that it may have.
std::vector<const Rule*> first_forms(const Plan& plan);

/// Both throw if a tensor does not have the shape that `config` implies. Block types are decoded on
/// the way to Hugging Face, and where they must be.
Translation to_gguf_tensors(std::span<const Tensor> tensors, const Plan& plan,
                            const Config& config);
Translation to_hub_tensors(std::span<const Tensor> tensors, const Plan& plan, const Config& config);

}  // namespace anyweights::llm
