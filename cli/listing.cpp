#include "listing.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <tuple>

#include "anyweights/text.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

using Numbers = std::set<std::uint32_t>;

// A name cut at its numbers: "a.1.b" is the texts "a." and ".b" around the number 1.
struct Pattern {
  std::vector<std::string_view> texts;
  std::vector<std::uint32_t> numbers;
};

// A number is one that ends a part of the name, and starts it or follows an underscore. So "h.3"
// and "block_3" have one, and "fc1" is only a name.
Pattern pattern_of(std::string_view name) {
  Pattern pattern;
  std::size_t text_start = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && name[at - 1] != '.' && name[at - 1] != '/' && name[at - 1] != '_') continue;
    const std::string_view part = name.substr(at, name.find_first_of("./_", at) - at);
    std::uint32_t number = 0;
    std::from_chars(part.data(), part.data() + part.size(), number);
    if (std::to_string(number) != part) continue;
    pattern.texts.push_back(name.substr(text_start, at - text_start));
    pattern.numbers.push_back(number);
    text_start = at + part.size();
  }
  pattern.texts.push_back(name.substr(text_start));
  return pattern;
}

// "7", "{0..79}", "{0,2,5}", or "{0,2,...,78}" if they are many and not consecutive.
std::string numbers_text(const Numbers& numbers) {
  constexpr std::size_t kMostListed = 4;
  const std::uint32_t first = *numbers.begin();
  const std::uint32_t last = *numbers.rbegin();
  if (first == last) return std::to_string(first);
  if (last - first + 1 == numbers.size()) return fmt::format("{{{}..{}}}", first, last);
  if (numbers.size() > kMostListed) {
    return fmt::format("{{{},{},...,{}}}", first, *std::next(numbers.begin()), last);
  }
  std::string text;
  for (const std::uint32_t number : numbers)
    text += (text.empty() ? "{" : ",") + std::to_string(number);
  return text + "}";
}

struct Group {
  const Tensor* first;
  std::vector<std::string_view> texts;
  std::vector<Numbers> numbers;
  std::string remark;
  std::uint64_t count = 0;

  std::string name() const {
    std::string text(texts.front());
    for (std::size_t i = 0; i < numbers.size(); ++i)
      (text += numbers_text(numbers[i])) += texts[i + 1];
    return printable(text);
  }
};

std::string remark_on(const Tensor& tensor, const Tensor& tied_to, bool name_the_tie) {
  if (tensor.data->absence() != nullptr) return "no values";
  if (&tied_to == &tensor) return {};
  return name_the_tie ? "tied to " + printable(tied_to.name) : "tied";
}

}  // namespace

void print_folded(std::span<const Tensor> tensors) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::map<std::tuple<std::vector<std::string_view>, DType, Shape, std::string>, std::size_t>
      places;
  std::vector<Group> groups;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const Pattern pattern = pattern_of(tensor.name);
    const std::string remark = remark_on(tensor, tensors[ties[i]], pattern.numbers.empty());
    const auto [place, fresh] =
        places.try_emplace({pattern.texts, tensor.dtype, tensor.shape, remark}, groups.size());
    if (fresh)
      groups.push_back(
          {&tensor, pattern.texts, std::vector<Numbers>(pattern.numbers.size()), remark});
    Group& group = groups[place->second];
    ++group.count;
    for (std::size_t n = 0; n < pattern.numbers.size(); ++n)
      group.numbers[n].insert(pattern.numbers[n]);
  }

  Table table({"name", "dtype", "shape", ">count", ">size", ""});
  for (const Group& group : groups) {
    table.add({group.name(), std::string(info(group.first->dtype).name),
               shape_text(group.first->shape), grouped(group.count),
               human_bytes(group.count * group.first->data->size()), group.remark});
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
