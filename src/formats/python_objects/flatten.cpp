#include "formats/python_objects/flatten.h"

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "formats/python_objects/children.h"
#include "formats/python_objects/unfolding.h"

namespace anyweights::python {
namespace {

using Role = Child::Role;

constexpr const char* kRootTensorName = "tensor";

// Where training frameworks put the weights, the likeliest first.
constexpr auto kUsualRoots = std::to_array<std::string_view>(
    {"state_dict", "model_state_dict", "model", "module", "net", "network", "params", "weights"});

// The nodes from which a tensor can be reached. The walk passes over all others.
Nodes find_holders(const Value* root) {
  std::unordered_map<const Value*, std::vector<const Value*>> parents = {{root, {}}};
  std::vector<const Value*> pending = {root};
  std::vector<const Value*> found;
  while (!pending.empty()) {
    const Value* node = pending.back();
    pending.pop_back();
    if (node->as<Value::Array>() != nullptr) found.push_back(node);
    for (const Value* child : references_of(*node)) {
      if (child->as<std::string>() != nullptr || child->as<std::int64_t>() != nullptr) continue;
      const auto [entry, fresh] = parents.try_emplace(child);
      entry->second.push_back(node);
      if (fresh) pending.push_back(child);
    }
  }
  Nodes holders(found.begin(), found.end());
  while (!found.empty()) {
    const Value* node = found.back();
    found.pop_back();
    for (const Value* parent : parents[node]) {
      if (holders.insert(parent).second) found.push_back(parent);
    }
  }
  return holders;
}

bool is_state_dict(const Value& node) {
  const auto entries = entries_of(&node);
  const auto weights = std::ranges::count_if(entries, [](const auto& entry) {
    const auto* array = as<Value::Array>(entry.second);
    return as<std::string>(entry.first) != nullptr && array != nullptr &&
           !array->tensor->shape.empty();
  });
  return 2 * weights > std::ssize(entries);
}

// A shared dict is named under each of its paths, as `state_dict` names a shared module. But an
// object that lies on a cycle is named under the first only, or the paths would be exponential.
class Flattener {
 public:
  Flattener(Arena& arena, const Value* root)
      : arena_(arena), root_(root), holders_(find_holders(root)) {
    visit(root, "", Role::content);
    const std::size_t primary = result_.tensors.size();
    while (!asides_.empty()) {
      const auto [node, name] = std::move(asides_.front());
      asides_.pop_front();
      visit(node, name, Role::aside);
    }
    add_notes(primary);
    if (best_root_ && !best_root_->name.empty()) result_.weights_root = best_root_->name;
  }

  Checkpoint take(std::shared_ptr<const Value> state) {
    names_.state = state;
    result_.state = std::move(state);
    result_.state_names = std::make_shared<StateNames>(std::move(names_));
    return std::move(result_);
  }

 private:
  struct Root {
    std::size_t likelihood;
    std::uint64_t bytes;
    std::string name;
    const Value* node;
  };

  // Once the names are many, it pays to count the rest before making them.
  void charge_for(const std::string& name) {
    constexpr std::uint64_t kMany = 500'000;
    const std::uint64_t objects = 1 + (name.size() / kNameBytesPerObject);
    arena_.charge(objects);
    const bool few = named_objects_ < kMany;
    named_objects_ += objects;
    if (few && named_objects_ >= kMany) check_name_limit(root_, holders_, arena_);
  }

  // Returns the bytes of the tensors that it named.
  std::uint64_t visit(const Value* node, const std::string& name, Role role) {
    charge_for(name);
    if (const auto open = std::ranges::find(path_, node); open != path_.end()) {
      on_cycles_.insert(open, path_.end());
      return 0;
    }
    std::uint64_t bytes = 0;
    if (const auto* array = node->as<Value::Array>()) {
      bytes = name_tensor(*node, path_.empty() && name.empty() ? kRootTensorName : name, role);
      if (array->attributes == nullptr) return bytes;
    }
    const bool again = !visited_.insert(node).second;
    if (again && (role == Role::aside || (role == Role::content && on_cycles_.contains(node)))) {
      return bytes;
    }
    if (path_.size() >= arena_.limits().depth) {
      throw over_limit(arena_.file(), "its objects are nested too deeply", arena_.limits(),
                       &Limits::depth);
    }
    path_.push_back(node);
    bytes += visit_children(*node, name, role);
    path_.pop_back();
    return bytes;
  }

  std::uint64_t visit_children(const Value& node, const std::string& name, Role role) {
    const bool module = is_module(node);
    const bool outermost = module && modules_open_ == 0 && role != Role::aside;
    modules_open_ += module ? 1 : 0;
    std::uint64_t bytes = 0;
    std::uint64_t own_bytes = 0;
    for (const Child& child : children_of(node)) {
      std::string child_name = child.key ? join_name(name, *child.key) : name;
      charge_for(child_name);
      const bool in_the_open = role != Role::aside && child.role != Role::aside;
      if (!holders_.contains(child.value)) {
        if (in_the_open && modules_open_ == 0) result_.extras.push_back(std::move(child_name));
      } else if (child.role == Role::transient) {
        result_.extras.push_back(std::move(child_name));
      } else if (in_the_open) {
        const std::uint64_t added = visit(child.value, child_name, child.role);
        bytes += added;
        own_bytes += child.value->as<Value::Array>() != nullptr ? added : 0;
      } else {
        asides_.emplace_back(child.value, std::move(child_name));
      }
    }
    modules_open_ -= module ? 1 : 0;
    if (outermost) consider_root(node, name, bytes);
    if (modules_open_ == 0 && role != Role::aside && is_state_dict(node))
      consider_root(node, name, own_bytes);
    return bytes;
  }

  std::uint64_t name_tensor(const Value& node, const std::string& name, Role role) {
    const Tensor& tensor = *node.as<Value::Array>()->tensor;
    if (!named_.insert(tensor.data.get()).second && role == Role::aside) return 0;
    arena_.charge(8 + tensor.shape.size());
    result_.tensors.push_back(tensor);
    check_tensor_limit(arena_.file(), result_.tensors.size(), arena_.limits());
    result_.tensors.back().name = distinct_.claim(name);
    const auto [first, fresh] = first_names_.try_emplace(&node, names_.arrays.size());
    if (fresh) {
      names_.arrays.emplace_back(&node, result_.tensors.back().name);
    } else {
      names_.ties.emplace_back(result_.tensors.back().name, names_.arrays[first->second].second);
    }
    return tensor.data->size();
  }

  // A usual name wins; failing that, the largest thing that is not an optimizer's.
  void consider_root(const Value& node, const std::string& name, std::uint64_t bytes) {
    const bool optimizer = lowercase(name).find("optim") != std::string::npos;
    if (optimizer || (as<Value::Map>(&node) != nullptr && node.find("exp_avg") != nullptr)) return;
    const auto* usual = std::ranges::find(kUsualRoots, name);
    const Root root{static_cast<std::size_t>(kUsualRoots.end() - usual), bytes, name, &node};
    if (!best_root_ || std::tie(root.likelihood, root.bytes) >
                           std::tie(best_root_->likelihood, best_root_->bytes)) {
      best_root_ = root;
    }
  }

  void add_notes(std::size_t primary) {
    if (!best_root_ || !is_module(*best_root_->node)) return;
    result_.notes.add("whole_module",
                      "it holds a whole module, " +
                          quote(best_root_->node->as<Value::Record>()->type()) +
                          ". Its tensors have their state_dict names; its code is never run.");
    std::vector<std::string> loose;
    for (const Tensor& tensor : std::span(result_.tensors).subspan(primary))
      loose.push_back(tensor.name);
    if (!loose.empty()) {
      result_.notes.add("plain_attributes",
                        "beyond the state_dict, plain attributes hold " + quote_some(loose) + ".");
    }
  }

  Arena& arena_;
  const Value* root_;
  std::uint64_t named_objects_ = 0;
  Nodes holders_;
  Checkpoint result_;
  DistinctNames distinct_;
  StateNames names_;
  std::unordered_map<const Value*, std::size_t> first_names_;  // Indices of `names_.arrays`.
  std::unordered_set<const Bytes*> named_;
  std::vector<const Value*> path_;
  Nodes visited_;
  Nodes on_cycles_;
  std::deque<std::pair<const Value*, std::string>> asides_;
  int modules_open_ = 0;
  std::optional<Root> best_root_;
};

}  // namespace

Checkpoint flatten(Arena& arena, std::shared_ptr<const Value> state) {
  return Flattener(arena, state.get()).take(std::move(state));
}

}  // namespace anyweights::python
