#include "listing.h"

#include <fmt/format.h>

#include <algorithm>

#include "anyweights/text.h"
#include "folding.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

std::string remark_on(const Tensor& tensor, const Tensor& tied_to, bool name_the_tie) {
  if (tensor.data->absence() != nullptr) return "no values";
  if (&tied_to == &tensor) return {};
  return name_the_tie ? "tied to " + printable(tied_to.name) : "tied";
}

}  // namespace

void print_folded(std::span<const Tensor> tensors) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  const auto remark = [&](std::size_t i) {
    return remark_on(tensors[i], tensors[ties[i]], ties[i] != i && !has_number(tensors[i].name));
  };
  std::vector<Foldable> items;
  items.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    items.push_back(
        {tensor.name, std::string(info(tensor.dtype).name) + shape_text(tensor.shape) + remark(i)});
  }
  Table table({"name", "dtype", "shape", ">count", ">size", ""});
  for (const auto& [name, members] : fold(items)) {
    const Tensor& first = tensors[members.front()];
    table.add({name, std::string(info(first.dtype).name), shape_text(first.shape),
               grouped(members.size()), human_bytes(members.size() * first.data->size()),
               remark(members.front())});
  }
  table.print();
}

void print_each(std::span<const Tensor> tensors, std::span<const std::string> hashes) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  Table table({"name", "dtype", "shape", ">size", hashes.empty() ? "" : "sha256"});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const bool hashed = !hashes.empty() && !hashes[i].empty();
    table.add({printable(tensor.name), std::string(info(tensor.dtype).name),
               shape_text(tensor.shape), human_bytes(tensor.data->size()),
               hashed ? hashes[i] : remark_on(tensor, tensors[ties[i]], true)});
  }
  table.print();
}

void hint_at_root(const std::optional<std::string>& weights_root) {
  if (!weights_root) return;
  say(Voice::hint,
      fmt::format("this checkpoint holds more than weights. For the weights alone, add --root {}",
                  shell_word(*weights_root)));
}

}  // namespace anyweights::cli
