#include "formats/torch/one_rank.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "formats/common/rank_files.h"
#include "formats/python_objects/children.h"
#include "formats/torch/dtensor.h"

namespace anyweights::torch {
namespace {

// Empty if every DTensor is whole.
std::string share_of_dtensors(const Checkpoint& file) {
  const auto is_local = [](const Tensor& tensor) { return tensor.name.ends_with("_local_tensor"); };
  if (std::ranges::none_of(file.tensors, is_local)) return {};
  std::string text;
  std::uint64_t largest = 0;
  for (const Value* node : python::find_nodes(file.state.get(), is_dtensor)) {
    try {
      const DTensor share = dtensor_in(*node, {});
      if (share.local.shape == share.shape || element_count(share.shape) <= largest) continue;
      largest = element_count(share.shape).value_or(0);
      text = fmt::format("shares of DTensors, such as {} of {}", shape_text(share.local.shape),
                         shape_text(share.shape));
    } catch (const Error&) {
      if (text.empty()) text = "shares of DTensors";
    }
  }
  return text;
}

std::string share_of_zero(const Value* state) {
  const Value* optimizer = member(state, "optimizer_state_dict");
  if (member(optimizer, "partition_count") != nullptr)
    return "flat pieces of the weights of a DeepSpeed ZeRO checkpoint";
  const Value* module = member(state, "module");
  for (const Value* group : items_of(member(state, "param_shapes"))) {
    if (entries_of(group).empty()) continue;
    const auto [name, size] = entries_of(group).front();
    const auto* sized = record_of(size, "torch.Size");
    const auto shape = counts_of(sized != nullptr ? item(sized->arguments, 0) : size);
    const auto* array = as<Value::Array>(member(module, text_of(name)));
    if (!shape || array == nullptr || array->tensor->shape == *shape) break;
    return fmt::format("placeholders for the weights of DeepSpeed ZeRO-3, such as {} for {} of {}",
                       shape_text(array->tensor->shape), quote(text_of(name)), shape_text(*shape));
  }
  return {};
}

}  // namespace

void note_if_one_rank(Checkpoint& file) {
  std::string share = share_of_zero(file.state.get());
  if (share.empty()) share = share_of_dtensors(file);
  if (share.empty()) return;
  file.notes.add_loss(kOneRank, "this is one rank's file, and not the model: it holds " + share +
                                    ". The folder with the files of all ranks opens as the whole.");
}

}  // namespace anyweights::torch
