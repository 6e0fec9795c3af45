// The names and layouts of tensors, from Hugging Face to GGUF and back.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "llm/config.h"

namespace anyweights::llm {

struct Translation {
  std::vector<Tensor> tensors;
  /// The name that each had. That of a stack has a * for the expert.
  std::vector<std::string> origins;
  /// Weights that the other side has no use for, such as a vision tower.
  std::vector<std::string> left_out;
  /// Tensors that the table does not know.
  std::vector<Tensor> unmapped;
  /// Tensors that the table asks for in vain.
  std::vector<std::string> missing;

  /// Throws unless there are none of the last two. `model` stands for it in the message.
  void require_whole(const std::string& model, const Architecture& architecture) const;
};

/// A weight that a config implies. The experts of a stack follow each other.
struct Place {
  std::string hub;
  std::string gguf;
  Change change;
  Shape shape;  ///< In Hugging Face.
};

std::vector<Place> places_of(const Config& config);

/// Both throw if a tensor does not have the shape that `config` implies. Block types are decoded on
/// the way to Hugging Face, and where they must be.
Translation to_gguf_tensors(std::span<const Tensor> tensors, const Config& config);
Translation to_hub_tensors(std::span<const Tensor> tensors, const Config& config);

}  // namespace anyweights::llm
