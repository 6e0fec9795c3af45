#include "formats/common/state.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/arena.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/python_objects/children.h"

namespace anyweights {
namespace {

constexpr std::size_t kMostNamed = 5;

// Copies the graph. Nodes are made empty and filled later, which unties cycles.
class Settler {
 public:
  Settler(std::span<const Tensor> opened, std::span<const Tensor> present)
      : opened_(opened), places_(opened) {
    for (const Tensor& tensor : present) present_.emplace(tensor.name, &tensor);
  }

  // Null if the state and the tensors do not account for each other.
  std::shared_ptr<const Value> settle(const Value* root) {
    const Value* copy = copy_of(root);
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
      Value& node = *copies_[unfilled_.front()];
      note_transients(*unfilled_.front());
      node.content = unfilled_.front()->content;
      std::visit([&](auto& content) { redirect(content); }, node.content);
      if (node.as<Value::Array>() != nullptr) bind(node, unfilled_.front());
    }
    const auto is_used = [&](const Tensor& tensor) {
      return present_.contains(tensor.name) && used_.contains(places_.find(tensor).value_or(0));
    };
    const auto is_transient = [&](const Value* node) { return transients_.contains(node); };
    if (present_.size() != opened_.size() || !std::ranges::all_of(opened_, is_used) ||
        !std::ranges::all_of(nameless_, is_transient)) {
      return nullptr;
    }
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

  void bind(Value& node, const Value* original) {
    Value::Array& array = *node.as<Value::Array>();
    const auto place = places_.find(*array.tensor);
    const auto found = place ? present_.find(opened_[*place].name) : present_.end();
    if (!place || found == present_.end()) {
      nameless_.push_back(original);
      node.content = Value::None{};
      return;
    }
    used_.insert(*place);
    array.tensor = std::make_shared<Tensor>(*found->second);
    if (array.tensor->quantization) node.content = parts_of(*array.tensor);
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

  std::span<const Tensor> opened_;
  TensorPlaces places_;
  std::unordered_map<std::string_view, const Tensor*> present_;
  std::shared_ptr<std::deque<Value>> nodes_ = std::make_shared<std::deque<Value>>();
  std::unordered_map<const Value*, Value*> copies_;
  std::deque<const Value*> unfilled_;
  std::unordered_set<std::size_t> used_;
  std::unordered_set<const Value*> transients_;
  std::vector<const Value*> nameless_;
};

}  // namespace

TensorPlaces::TensorPlaces(std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    places_.try_emplace({tensor.data.get(), tensor.dtype, tensor.shape, tensor.quantization.get()},
                        i);
  }
}

std::optional<std::size_t> TensorPlaces::find(const Tensor& tensor) const {
  const auto found =
      places_.find({tensor.data.get(), tensor.dtype, tensor.shape, tensor.quantization.get()});
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::size_t TensorPlaces::at(const Tensor& tensor) const {
  if (const auto place = find(tensor)) return *place;
  throw misuse("the state holds a tensor that the checkpoint does not list");
}

bool is_flat(const Value& state) {
  const auto is_named_tensor = [](const auto& entry) {
    const auto* array = as<Value::Array>(entry.second);
    return as<std::string>(entry.first) != nullptr && array != nullptr &&
           array->attributes == nullptr;
  };
  return state.as<Value::Map>() != nullptr &&
         std::ranges::all_of(entries_of(&state), is_named_tensor);
}

void settle_state(Checkpoint& model, std::span<const Tensor> opened) {
  if (!model.state) return;
  const auto is_quantized = [](const Tensor& tensor) { return tensor.quantization != nullptr; };
  if (python::is_module(*model.state) ||
      (is_flat(*model.state) && std::ranges::any_of(model.tensors, is_quantized))) {
    model.state = nullptr;
    return;
  }
  Settler settler(opened, model.tensors);
  model.state = settler.settle(model.state.get());
  if (model.state && settler.nameless() > 0) {
    model.notes.add_loss("buffers_left_out",
                         fmt::format("left out {} that no state dict would hold.",
                                     counted(settler.nameless(), "buffer")));
  }
}

Note note_on_extras(std::span<const std::string> extras) {
  return {"values_left_out",
          fmt::format("left out {} besides the tensors: {}.", counted(extras.size(), "value"),
                      quote_some(extras, kMostNamed)),
          true};
}

Note note_on_lost_state(const Checkpoint& checkpoint, std::string_view reason) {
  const std::string rest =
      checkpoint.extras.empty() ? "." : "; " + note_on_extras(checkpoint.extras);
  return {"state_left_out", fmt::format("the tensors are stored flat, because {}{}", reason, rest),
          true};
}

}  // namespace anyweights
