#include "formats/python_objects/unfolding.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "core/limits.h"
#include "formats/python_objects/children.h"

namespace anyweights::python {
namespace {

// Of all that lies under a node. As doubles, they cannot overflow.
struct Extent {
  double names = 0;
  double name_bytes = 0;
  double tensors = 0;
};

// It follows the rules of `flatten`, and where it simplifies them it counts less.
class Survey {
 public:
  Survey(const Nodes& holders, Arena& arena) : holders_(holders), arena_(arena) {}

  Extent measure(const Value* node, Child::Role role) {
    if (node->as<Value::Array>() != nullptr) return {.tensors = 1};
    if (const auto open = std::ranges::find(path_, node); open != path_.end()) {
      on_cycles_.insert(open, path_.end());
      return {};
    }
    if (const auto known = known_.find(node); known != known_.end()) {
      return role == Child::Role::content && on_cycles_.contains(node) ? Extent{} : known->second;
    }
    if (path_.size() >= arena_.limits().depth) return {};
    path_.push_back(node);
    Extent whole;
    for (const Child& child : children_of(*node)) {
      if (++children_seen_ > arena_.limits().objects) arena_.charge(children_seen_);
      const bool named = child.role == Child::Role::content || child.role == Child::Role::submodule;
      const Extent part =
          named && holders_.contains(child.value) ? measure(child.value, child.role) : Extent{};
      const auto key_bytes = static_cast<double>(child.key ? child.key->size() : 0);
      whole.names += 1 + part.names;
      whole.name_bytes += ((1 + part.names) * key_bytes) + part.name_bytes;
      whole.tensors += part.tensors;
    }
    path_.pop_back();
    return known_[node] = whole;
  }

 private:
  const Nodes& holders_;
  Arena& arena_;
  std::uint64_t children_seen_ = 0;
  std::vector<const Value*> path_;
  Nodes on_cycles_;
  std::unordered_map<const Value*, Extent> known_;
};

std::uint64_t as_count(double number) {
  return number < 0x1p63 ? static_cast<std::uint64_t>(number)
                         : std::numeric_limits<std::int64_t>::max();
}

}  // namespace

void check_name_limit(const Value* root, const Nodes& holders, Arena& arena) {
  const Extent extent = Survey(holders, arena).measure(root, Child::Role::content);
  const std::uint64_t objects =
      as_count(std::max(extent.names, extent.name_bytes / kNameBytesPerObject));
  if (objects > arena.limits().objects) arena.charge(objects);
  check_tensor_limit(arena.file(), as_count(extent.tensors), arena.limits());
}

}  // namespace anyweights::python
