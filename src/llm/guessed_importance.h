// A stand-in for an importance matrix, from the weights alone.
//
// Training leaves traces of how large a matrix's inputs are. The gain of the norm before it scales
// them. Where an input is large, the weights of its column tend to be small, but for a few. And the
// rare neuron whose output is a thousand times that of the others, and which a model cannot do
// without, has outsize rows in the matrices that feed it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::llm {

struct GuessedImportance {
  /// By the name of a matrix, a factor in (0, 1] for each column. Those of the head and the
  /// embedding are not scaled to that range, and leave out the last norm.
  std::map<std::string, std::vector<float>, std::less<>> columns;
  /// The names of the matrices that feed an outsize neuron.
  std::set<std::string, std::less<>> feed_outsize_neurons;
};

/// For the matrices of `model` that have a known role. Reads most of them whole.
GuessedImportance guess_importance(const Checkpoint& model, const Execution& execution);

}  // namespace anyweights::llm
