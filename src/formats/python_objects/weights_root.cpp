#include "formats/python_objects/weights_root.h"

#include <algorithm>
#include <array>
#include <utility>

#include "anyweights/text.h"
#include "core/arena.h"
#include "core/names.h"

namespace anyweights::python {
namespace {

// Where training frameworks put the weights, the likeliest first.
constexpr auto kUsualRoots = std::to_array<std::string_view>(
    {"state_dict", "model_state_dict", "model", "module", "net", "network", "params", "weights"});

std::ptrdiff_t likelihood_of(std::string_view name) {
  return kUsualRoots.end() - std::ranges::find(kUsualRoots, name);
}

bool is_at_or_under(std::string_view name, std::string_view root) {
  return root.empty() ||
         (name.starts_with(root) && (name.size() == root.size() || name[root.size()] == '.'));
}

bool ends_in_an_index(std::string_view name) {
  return name.find_first_not_of("0123456789", name.rfind('.') + 1) == std::string_view::npos;
}

}  // namespace

bool is_state_dict(const Value& node) {
  const auto entries = entries_of(&node);
  const auto weights = std::ranges::count_if(entries, [](const auto& entry) {
    const auto* array = as<Value::Array>(entry.second);
    return as<std::string>(entry.first) != nullptr && array != nullptr &&
           !array->tensor->shape.empty();
  });
  return 2 * weights > std::ssize(entries);
}

bool has_dotted_keys(const Value& node) {
  return std::ranges::any_of(entries_of(&node), [](const auto& entry) {
    return as<Value::Array>(entry.second) != nullptr &&
           text_of(entry.first).find('.') != std::string_view::npos;
  });
}

void RootFinder::consider(Candidate candidate) {
  const std::string name = lowercase(candidate.name);
  if (name.find("optim") != std::string::npos || is_optimizer_state(name + ".") ||
      member(candidate.node, "exp_avg") != nullptr) {
    return;
  }
  candidates_.push_back(std::move(candidate));
}

// A usual name wins, and failing that the largest. Of equals, the outermost does.
const RootFinder::Candidate* RootFinder::best() const {
  const auto rank = [](const Candidate& each) {
    return std::pair(likelihood_of(each.name), each.bytes);
  };
  const Candidate* found = nullptr;
  for (const Candidate& each : candidates_) {
    if (found == nullptr || rank(each) > rank(*found) ||
        (rank(each) == rank(*found) && !found->is_whole &&
         is_at_or_under(found->name, each.name))) {
      found = &each;
    }
  }
  return found;
}

const Value* RootFinder::best_node() const {
  const Candidate* found = best();
  return found != nullptr ? found->node : nullptr;
}

std::optional<std::string> RootFinder::hint() const {
  const Candidate* root = best();
  if (root == nullptr || root->name.empty()) return std::nullopt;
  const bool is_sure =
      likelihood_of(root->name) > 0 || (root->is_whole && !ends_in_an_index(root->name));
  const auto is_rest_of_network = [&](const Candidate& other) {
    if (is_at_or_under(other.name, root->name) || is_at_or_under(root->name, other.name)) {
      return false;
    }
    return !is_sure || other.name == "batch_stats";  // Flax keeps those beside "params".
  };
  if (std::ranges::any_of(candidates_, is_rest_of_network)) return std::nullopt;
  return root->name;
}

}  // namespace anyweights::python
