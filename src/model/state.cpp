#include "model/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "formats/common/state.h"
#include "formats/python_objects/children.h"
#include "formats/python_objects/flatten.h"
#include "io/pump.h"

namespace anyweights {
namespace {

using TensorIndices = std::unordered_map<std::string_view, std::size_t>;

TensorIndices index_by_name(std::span<const Tensor> tensors) {
  TensorIndices indices(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) indices.emplace(tensors[i].name, i);
  return indices;
}

// A caller may have put in a state of its own.
std::shared_ptr<const StateNames> state_names_of(const Checkpoint& model) {
  const bool fit = model.state_names && model.state_names->state.lock() == model.state;
  return fit ? model.state_names : from_state(model.state, model.origin.limits).state_names;
}

struct TiedPair {
  std::size_t further;
  std::size_t first;
};

// Those whose tensors are both there.
std::vector<TiedPair> tied_pairs(const Checkpoint& model, const StateNames& names) {
  std::vector<TiedPair> pairs;
  if (names.ties.empty()) return pairs;
  const TensorIndices indices = index_by_name(model.tensors);
  for (const auto& [further, first] : names.ties) {
    if (indices.contains(further) && indices.contains(first)) {
      pairs.push_back({indices.at(further), indices.at(first)});
    }
  }
  return pairs;
}

bool have_same_values(const Tensor& a, const Tensor& b, const Execution& execution) {
  if (a.dtype != b.dtype || a.shape != b.shape || a.quantization != b.quantization) return false;
  return a.data->absence() != nullptr || b.data->absence() != nullptr ||
         same_bytes(*a.data, *b.data, execution);
}

std::optional<Note> find_broken_tie(const Checkpoint& model, std::span<const TiedPair> pairs,
                                    const Execution& execution) {
  for (const auto [further, first] : pairs) {
    if (have_same_values(model.tensors[further], model.tensors[first], execution)) continue;
    return Note(kStateIgnored,
                fmt::format("its state is ignored, and the tensors are flat: it ties {} to {}, but "
                            "their values differ.",
                            quote(model.tensors[further].name), quote(model.tensors[first].name)),
                true);
  }
  return std::nullopt;
}

// Copies the state's graph, with the model's current tensors in the place of the old ones. Nodes
// are made empty and filled later, so that cycles need no special case.
class StateBinder {
 public:
  StateBinder(const StateNames& names, std::span<const Tensor> tensors) {
    const TensorIndices indices = index_by_name(tensors);
    std::vector<bool> is_named(tensors.size());
    const auto claim = [&](const std::string& name) -> const Tensor* {
      const auto found = indices.find(name);
      names_fit_ &= found != indices.end();
      if (found == indices.end()) return nullptr;
      is_named[found->second] = true;
      return &tensors[found->second];
    };
    for (const auto& [node, name] : names.arrays) {
      const Tensor* present = claim(name);
      by_node_.emplace(node, present);
      by_old_tensor_.try_emplace(identity_of(*node->as<Value::Array>()->tensor), present);
    }
    for (const auto& tie : names.ties) claim(tie.first);
    names_fit_ &= std::ranges::count(is_named, false) == 0;
  }

  // Null if the state and the tensors do not account for each other.
  std::shared_ptr<const Value> bind(const Value* root) {
    if (!names_fit_) return nullptr;
    const Value* copy = copy_of(root);
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
      const Value* original = unfilled_.front();
      Value& node = *copies_[original];
      note_transients(*original);
      node.content = original->content;
      std::visit([&](auto& content) { redirect(content); }, node.content);
      if (node.as<Value::Array>() != nullptr) bind_array(node, original);
    }
    const auto is_transient = [&](const Value* node) { return transients_.contains(node); };
    if (!std::ranges::all_of(nameless_, is_transient)) return nullptr;
    return {nodes_, copy};
  }

  std::size_t nameless() const { return nameless_.size(); }

 private:
  Value* make(Value::Content content) { return &nodes_->emplace_back(Value{std::move(content)}); }

  Value* copy_of(const Value* node) {
    if (node == nullptr) return nullptr;
    Value*& copy = copies_[node];
    if (copy == nullptr) {
      copy = make(Value::None{});
      unfilled_.push_back(node);
    }
    return copy;
  }

  template <class Content>
  void redirect(Content& content) {
    if constexpr (std::is_same_v<Content, Value::List>) {
      for (Value*& item : content.items) item = copy_of(item);
    } else if constexpr (std::is_same_v<Content, Value::Map>) {
      for (auto& entry : content.entries) entry = {copy_of(entry.first), copy_of(entry.second)};
      content.attributes = copy_of(content.attributes);
    } else if constexpr (std::is_same_v<Content, Value::Array>) {
      content.attributes = copy_of(content.attributes);
    } else if constexpr (std::is_same_v<Content, Value::Record>) {
      auto& [callable, arguments, keywords, state, items, entries] = content;
      for (Value** part : {&callable, &arguments, &keywords, &state, &items, &entries}) {
        *part = copy_of(*part);
      }
    }
  }

  void note_transients(const Value& node) {
    if (!python::is_module(node)) return;
    for (const python::Child& child : python::children_of(node)) {
      if (child.role == python::Child::Role::transient) transients_.insert(child.value);
    }
  }

  // An array that has no name of its own may be one more reference to an array that has.
  const Tensor* tensor_for(const Value* original) const {
    if (const auto found = by_node_.find(original); found != by_node_.end()) return found->second;
    const auto found = by_old_tensor_.find(identity_of(*original->as<Value::Array>()->tensor));
    return found != by_old_tensor_.end() ? found->second : nullptr;
  }

  void bind_array(Value& node, const Value* original) {
    const Tensor* tensor = tensor_for(original);
    if (tensor == nullptr) {
      nameless_.push_back(original);
      node.content = Value::None{};
    } else if (tensor->quantization) {
      node.content = parts_of(*tensor);
    } else {
      node.as<Value::Array>()->tensor = std::make_shared<Tensor>(*tensor);
    }
  }

  Value::Record parts_of(Tensor tensor) {
    std::vector<Tensor> parts = tensor.quantization->parameters;
    parts.insert(parts.begin(), {"values", tensor.dtype, std::move(tensor.shape), tensor.data});
    Value::Map state;
    for (const Tensor& part : parts) {
      state.entries.emplace_back(make(part.name),
                                 make(Value::Array{std::make_shared<Tensor>(part)}));
    }
    return {.callable = make(Value::Symbol{"quantized tensor"}),
            .arguments = make(Value::List{Value::List::Kind::tuple}),
            .state = make(std::move(state))};
  }

  bool names_fit_ = true;
  std::unordered_map<const Value*, const Tensor*> by_node_;
  std::map<TensorIdentity, const Tensor*> by_old_tensor_;
  std::shared_ptr<std::deque<Value>> nodes_ = std::make_shared<std::deque<Value>>();
  std::unordered_map<const Value*, Value*> copies_;
  std::deque<const Value*> unfilled_;
  std::unordered_set<const Value*> transients_;
  std::vector<const Value*> nameless_;
};

}  // namespace

Checkpoint from_state(std::shared_ptr<const Value> state, const Limits& limits) {
  Arena arena("the state", limits);
  Checkpoint model = python::flatten(arena, std::move(state));
  model.origin.limits = limits;
  return model;
}

std::optional<Note> fault_of_state(const Checkpoint& model, const Execution& execution) {
  if (model.state) {
    return find_broken_tie(model, tied_pairs(model, *state_names_of(model)), execution);
  }
  const std::vector<Note> notes = model.notes.all();
  const auto found = std::ranges::find(notes, kStateIgnored, &Note::code);
  return found != notes.end() ? std::optional(*found) : std::nullopt;
}

void confirm_ties(Checkpoint& model, const Execution& execution) {
  if (!model.state) return;
  model.state_names = state_names_of(model);
  const std::vector<TiedPair> pairs = tied_pairs(model, *model.state_names);
  if (std::optional<Note> broken = find_broken_tie(model, pairs, execution)) {
    model.notes.add(std::move(*broken));
    model.state = nullptr;
    model.weights_root.reset();
    return;
  }
  for (const auto [further, first] : pairs) {
    BytesPtr& data = model.tensors[further].data;
    const BytesPtr& shared = model.tensors[first].data;
    if (data->absence() == nullptr && shared->absence() == nullptr) data = shared;
  }
}

void bind_state(Checkpoint& model) {
  if (!model.state) return;
  const auto is_quantized = [](const Tensor& tensor) { return tensor.quantization != nullptr; };
  if (python::is_module(*model.state) ||
      (is_flat(*model.state) && std::ranges::any_of(model.tensors, is_quantized))) {
    model.state = nullptr;
    return;
  }
  StateBinder binder(*state_names_of(model), model.tensors);
  model.state = binder.bind(model.state.get());
  if (model.state && binder.nameless() > 0) {
    model.notes.add_loss("buffers_left_out",
                         fmt::format("left out {} that no state dict would hold.",
                                     counted(binder.nameless(), "buffer")));
  }
}

}  // namespace anyweights
