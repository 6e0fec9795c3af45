#include "formats/python_objects/unread.h"

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <utility>

#include "core/arena.h"
#include "core/bytes.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/python_objects/children.h"
#include "formats/python_objects/unfolding.h"
#include "io/spool.h"

namespace anyweights::python {
namespace {

// It judges by the first and the last item of each level, as if the lists were an array.
bool is_long_list_of_floats(const Value& list) {
  constexpr std::uint64_t kFewestFloats = 64;
  constexpr int kMostLevels = 8;
  std::uint64_t count = 1;
  auto items = items_of(&list);
  for (int level = 0; level < kMostLevels && !items.empty(); ++level) {
    count = std::min(count * items.size(), kFewestFloats);
    if (as<double>(items.front()) != nullptr || as<double>(items.back()) != nullptr) {
      return count == kFewestFloats;
    }
    items = items_of(items.front());
  }
  return false;
}

bool is_bulk(const Value& node) {
  if (const auto* blob = node.as<Value::Blob>()) return blob->data->size() >= kShortestUnread;
  const std::string_view text = text_of(&node);  // Python 2 has no other kind of bytes.
  return (text.size() >= kShortestUnread && !is_utf8(text)) || is_long_list_of_floats(node);
}

// Lays the plain values under a node end to end, so that they can be compared as bytes. What is
// shared is laid out only once, in whichever run meets it first.
class Packer {
 public:
  BytesPtr pack(const Value* root, const std::string& file) {
    Spool spool(file);
    const auto put = [&](const auto& values) { spool.append(std::as_bytes(std::span(values))); };
    for (std::vector<const Value*> pending = {root}; !pending.empty();) {
      const Value& node = *pending.back();
      pending.pop_back();
      if (const auto* real = node.as<double>()) put(std::array{*real});
      if (const auto* number = node.as<std::int64_t>()) put(std::array{*number});
      if (const auto* flag = node.as<bool>()) put(std::array{*flag});
      const auto* blob = node.as<Value::Blob>();
      const bool is_long = has_references(node) || blob != nullptr || text_of(&node).size() > 16;
      if (is_long && !packed_.insert(&node).second) continue;
      put(text_of(&node));
      if (blob != nullptr) put(read_string(*blob->data, 0, kShortestUnread));
      const std::vector<const Value*> below = references_of(node);
      pending.insert(pending.end(), below.rbegin(), below.rend());
    }
    return std::move(spool).finish(false);
  }

  bool has_packed(const Value* node) const { return packed_.contains(node); }

 private:
  Nodes packed_;
};

}  // namespace

std::vector<UnreadBytes> unread_in_state(const Checkpoint& model, const Limits& limits) {
  const Value* root = model.state.get();
  if (root == nullptr) return {};
  Packer packer;
  if (find_nodes(root, is_bulk).empty()) {
    const BytesPtr all = model.tensors.empty() ? packer.pack(root, model.path) : nullptr;
    return all && all->size() > 0 ? std::vector<UnreadBytes>{{"", all}}
                                  : std::vector<UnreadBytes>();
  }
  Arena budget(model.path, limits);
  Nodes holders = find_holders(root, is_bulk);
  holders.erase(root);
  std::vector<UnreadBytes> runs;
  std::deque<std::pair<const Value*, std::string>> pending;
  for (pending.emplace_back(root, ""); !pending.empty(); pending.pop_front()) {
    const auto& [node, name] = pending.front();
    if (const auto* blob = node->as<Value::Blob>()) {
      runs.push_back({name, blob->data});
    } else if (is_bulk(*node) && !packer.has_packed(node)) {
      runs.push_back({name, packer.pack(node, model.path)});
    }
    const auto is_holder = [&](const Value* below) { return holders.contains(below); };
    if (std::ranges::none_of(references_of(*node), is_holder)) continue;
    for (const Child& child : children_of(*node)) {
      budget.charge(1);
      if (holders.erase(child.value) == 0) continue;
      budget.charge(name.size() / kNameBytesPerObject);
      pending.emplace_back(child.value, child.key ? join_name(name, *child.key) : name);
    }
  }
  return runs;
}

}  // namespace anyweights::python
