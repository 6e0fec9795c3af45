// What lies under a node, and under which keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "anyweights/value.h"

namespace anyweights::python {

struct Child {
  enum class Role : std::uint8_t {
    content,    ///< Its tensors get a name here, even if they have others.
    submodule,  ///< The same, even if the module refers back to its parents.
    aside,      ///< Its tensors get a name here only if they have no other.
    transient,  ///< A buffer that its module keeps out of the state dict.
  };

  /// Empty if the child adds nothing to the name.
  std::optional<std::string> key;
  const Value* value = nullptr;
  Role role = Role::content;
};

/// A torch module's parameters, buffers and submodules come under their state dict keys.
std::vector<Child> children_of(const Value& node);

/// Every node that `node` points at. Much cheaper than `children_of`.
std::vector<const Value*> references_of(const Value& node);

/// Whether there are any, in constant time.
bool has_references(const Value& node);

/// Whether `node` is a pickled `torch.nn.Module`, or a TorchScript one.
bool is_module(const Value& node);

using Nodes = std::unordered_set<const Value*>;
using IsWanted = bool (*)(const Value&);

/// The wanted nodes that can be reached from `root`, once each.
std::vector<const Value*> find_nodes(const Value* root, IsWanted is_wanted);

/// Those, and the nodes from which one of them can be reached.
Nodes find_holders(const Value* root, IsWanted is_wanted);

}  // namespace anyweights::python
