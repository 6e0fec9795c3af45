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
#include "formats/python_objects/weights_root.h"

namespace anyweights::python {
namespace {

using Role = Child::Role;

constexpr const char* kRootTensorName = "tensor";

bool is_array(const Value& node) { return node.as<Value::Array>() != nullptr; }

// A shared dict is named under each of its paths, as `state_dict` names a shared module. But an
// object that lies on a cycle is named under the first only, or the paths would be exponential.
class Flattener {
 public:
  Flattener(Arena& arena, const Value* root)
      : arena_(arena), root_(root), holders_(find_holders(root, is_array)) {
    visit(root, "", Role::content);
    const std::size_t primary = result_.tensors.size();
    while (!asides_.empty()) {
      const auto [node, name] = std::move(asides_.front());
      asides_.pop_front();
      visit(node, name, Role::aside);
    }
    add_notes(primary);
    result_.weights_root = roots_.hint();
  }

  Checkpoint take(std::shared_ptr<const Value> state) {
    names_.state = state;
    result_.state = std::move(state);
    result_.state_names = std::make_shared<StateNames>(std::move(names_));
    return std::move(result_);
  }

 private:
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
    const std::size_t extras_before = result_.extras.size();
    const std::size_t wholes_before = wholes_met_;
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
    if (modules_open_ > 0 || role == Role::aside) return bytes;
    wholes_met_ += module || has_dotted_keys(node) ? 1 : 0;
    const bool is_whole = wholes_met_ != wholes_before;
    const bool is_tree = !is_whole && result_.extras.size() == extras_before && !is_array(node);
    if (outermost || is_tree || is_state_dict(node)) {
      roots_.consider({name, &node, outermost || is_tree ? bytes : own_bytes, is_whole});
    }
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

  void add_notes(std::size_t primary) {
    const Value* best = roots_.best_node();
    if (best == nullptr || !is_module(*best)) return;
    result_.notes.add("whole_module",
                      "it holds a whole module, " + quote(best->as<Value::Record>()->type()) +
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
  std::size_t wholes_met_ = 0;  // Modules and state dicts.
  RootFinder roots_;
};

}  // namespace

Checkpoint flatten(Arena& arena, std::shared_ptr<const Value> state) {
  return Flattener(arena, state.get()).take(std::move(state));
}

}  // namespace anyweights::python
