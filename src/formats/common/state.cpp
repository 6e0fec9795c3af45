#include "formats/common/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/arena.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights {
namespace {

constexpr std::size_t kMostNamed = 5;

}  // namespace

TensorPlaces::TensorPlaces(std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    places_.try_emplace(identity_of(tensor), i);
  }
}

std::optional<std::size_t> TensorPlaces::find(const Tensor& tensor) const {
  const auto found = places_.find(identity_of(tensor));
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
