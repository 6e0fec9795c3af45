#include "schemes/experts.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>

#include "anyweights/text.h"
#include "core/errors.h"
#include "views/joined.h"

namespace anyweights::schemes {
namespace {

constexpr std::string_view kMixtralsBlock = "block_sparse_moe.";
constexpr std::uint64_t kMostExperts = 1 << 14;

// Each with Mixtral's name for it.
constexpr auto kProjections = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}});

std::string expert_name(const std::string& block, std::uint64_t expert,
                        std::string_view projection) {
  const auto* both =
      std::ranges::find(kProjections, projection, [](auto each) { return each.first; });
  return fmt::format("{}experts.{}.{}.weight", block, expert,
                     block.ends_with(kMixtralsBlock) ? both->second : projection);
}

// Appends the `index`th of `shares` equal runs of rows, of each matrix of `stack`.
void cut_up(const Tensor& stack, const std::string& block, std::string_view projection,
            std::vector<Tensor>& tensors, std::uint64_t index = 0, std::uint64_t shares = 1) {
  const std::uint64_t size = stack.data->size() / stack.shape[0] / shares;
  for (std::uint64_t expert = 0; expert < stack.shape[0]; ++expert) {
    tensors.push_back({expert_name(block, expert, projection),
                       stack.dtype,
                       {stack.shape[1] / shares, stack.shape[2]},
                       subrange(stack.data, ((expert * shares) + index) * size, size)});
  }
}

bool is_stack(const Tensor& tensor) {
  return tensor.shape.size() == 3 && tensor.data->size() > 0 && tensor.shape[0] <= kMostExperts;
}

}  // namespace

std::vector<Tensor> experts_one_by_one(std::vector<Tensor> tensors, const Settings& settings) {
  static const RE2 stack_name(R"((.*\.)experts\.(gate_up_proj|down_proj))");
  static const RE2 router_name(R"((.*\.)gate\.weight)");
  std::map<std::string, std::array<Shape, 2>> blocks;
  std::string block;
  std::string projection;
  for (const Tensor& tensor : tensors) {
    if (is_stack(tensor) && RE2::FullMatch(tensor.name, stack_name, &block, &projection)) {
      blocks[block].at(projection == "down_proj" ? 1 : 0) = tensor.shape;
    }
  }
  const std::uint64_t width = settings.of_model("hidden_size").count().value_or(0);
  std::erase_if(blocks, [&](const auto& entry) {
    const auto& [both, down] = entry.second;
    return down.empty() || down[1] != width || both != Shape{down[0], 2 * down[2], width};
  });
  const bool is_mixtral = settings.of_model("model_type").text() == "mixtral";
  const auto renamed = [&] {
    return is_mixtral && block.ends_with(".mlp.")
               ? block.substr(0, block.size() - 4).append(kMixtralsBlock)
               : block;
  };
  for (Tensor& tensor : blocks.empty() ? std::vector<Tensor>() : std::exchange(tensors, {})) {
    if (!RE2::FullMatch(tensor.name, stack_name, &block, &projection) || !blocks.contains(block)) {
      if (RE2::FullMatch(tensor.name, router_name, &block) && blocks.contains(block))
        tensor.name = renamed() + "gate.weight";
      tensors.push_back(std::move(tensor));
    } else if (projection == "down_proj") {
      cut_up(tensor, renamed(), projection, tensors);
    } else {
      cut_up(tensor, renamed(), "gate_proj", tensors, 0, 2);
      cut_up(tensor, renamed(), "up_proj", tensors, 1, 2);
    }
  }
  return tensors;
}

std::optional<std::pair<std::string, std::uint64_t>> place_in_switch(const std::string& name) {
  static const RE2 of_expert(R"((.*\.)experts\.(\d{1,5})\.(\w+)(\.\w+)?)");
  std::string block;
  std::uint64_t expert = 0;
  std::string projection;
  std::string ending;
  if (!RE2::FullMatch(name, of_expert, &block, &expert, &projection, &ending)) return std::nullopt;
  for (const auto& [usual, mixtrals] : kProjections) {
    if (projection == usual || projection == mixtrals)
      return std::pair(fmt::format("{}switch_mlp.{}{}", block, usual, ending), expert);
  }
  return std::nullopt;
}

std::vector<Tensor> into_switches(std::vector<Tensor> tensors) {
  std::map<std::string, std::map<std::uint64_t, Tensor>> switches;
  for (Tensor& tensor : std::exchange(tensors, {})) {
    if (const auto place = place_in_switch(tensor.name)) {
      if (switches[place->first].empty())
        tensors.push_back({place->first, tensor.dtype, tensor.shape, nullptr});
      switches[place->first].emplace(place->second, std::move(tensor));
    } else {
      tensors.push_back(std::move(tensor));
    }
  }
  for (Tensor& stack : tensors) {
    if (stack.data) continue;
    std::vector<BytesPtr> parts;
    for (const auto& [expert, tensor] : switches.at(stack.name)) {
      if (expert != parts.size() || tensor.dtype != stack.dtype || tensor.shape != stack.shape) {
        throw misuse("MLX stacks the experts of a layer, and " + quote(tensor.name) +
                         " is unlike those before it, or follows a gap",
                     "give all of them the same type.");
      }
      parts.push_back(tensor.data);
    }
    stack.shape.insert(stack.shape.begin(), parts.size());
    stack.data = joined(std::move(parts));
  }
  return tensors;
}

std::vector<Tensor> out_of_switches(std::vector<Tensor> tensors) {
  static const RE2 of_switch(R"((.*\.)switch_mlp\.(gate_proj|up_proj|down_proj)\.weight)");
  std::string block;
  std::string projection;
  for (Tensor& tensor : std::exchange(tensors, {})) {
    if (is_stack(tensor) && RE2::FullMatch(tensor.name, of_switch, &block, &projection)) {
      cut_up(tensor, block, projection, tensors);
    } else {
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

}  // namespace anyweights::schemes
