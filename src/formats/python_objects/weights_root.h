// Which part of a training checkpoint is the network.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/value.h"

namespace anyweights::python {

/// Whether `node` is a dict of mostly named arrays.
bool is_state_dict(const Value& node);

/// Whether it has arrays under keys such as "fc.weight", and so spans several layers.
bool has_dotted_keys(const Value& node);

class RootFinder {
 public:
  struct Candidate {
    std::string name;
    const Value* node = nullptr;
    std::uint64_t bytes = 0;
    /// A module or a state dict, and not nested dicts of arrays, which may be just some layers.
    bool is_whole = false;
  };

  /// What lies inside a candidate comes before it.
  void consider(Candidate candidate);

  /// Null if there was no candidate.
  const Value* best_node() const;

  /// The name of the best, unless that is the top, or may be only a part of the network.
  std::optional<std::string> hint() const;

 private:
  const Candidate* best() const;

  std::vector<Candidate> candidates_;
};

}  // namespace anyweights::python
