// The name of a variable in an object-based checkpoint is the shortest path to it, so the names
// give back a tree that leads to every variable.

#include <map>

#include "codecs/packing.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/write.h"

namespace anyweights::tensorflow {
namespace {

constexpr std::string_view kAttributeMark = "/.ATTRIBUTES/";
constexpr std::string_view kSlotMark = "/.OPTIMIZER_SLOT/";

// The fields of each object of a TrackableObjectGraph, and of what it lists.
constexpr std::uint32_t kChildren = 1, kAttributes = 2, kSlots = 3;
constexpr std::uint32_t kChildNumber = 1, kChildName = 2;
constexpr std::uint32_t kAttributeName = 1, kAttributeKey = 3;
constexpr std::uint32_t kSlotOwner = 1, kSlotName = 2, kSlotNumber = 3;

// In a step of a path, ".S" is a slash and ".." a dot.
std::string unescaped(std::string_view step) {
  std::string name;
  for (std::size_t i = 0; i < step.size(); ++i) {
    const bool escape = step[i] == '.' && i + 1 < step.size();
    if (escape) ++i;
    name += escape && step[i] == 'S' ? '/' : step[i];
  }
  return name;
}

class ObjectGraph {
 public:
  void add(std::string_view key, std::size_t mark) {
    const std::string name = unescaped(key.substr(mark + kAttributeMark.size()));
    const std::size_t object = object_or_slot_at(key.substr(0, mark));
    objects_[object] += bytes_field(
        kAttributes, bytes_field(kAttributeName, name) + bytes_field(kAttributeKey, key));
  }

  std::string bytes() const {
    std::string graph;
    for (const std::string& object : objects_)
      graph += bytes_field(field::object_graph::kObjects, object);
    return graph;
  }

 private:
  std::size_t object_at(std::string_view path) {
    std::size_t at = 0;
    while (!path.empty()) {
      const std::string_view step = path.substr(0, path.find('/'));
      path.remove_prefix(std::min(path.size(), step.size() + 1));
      const auto [child, fresh] = children_.try_emplace({at, step}, objects_.size());
      if (fresh) {
        objects_.emplace_back();
        objects_[at] += bytes_field(kChildren, varint_field(kChildNumber, child->second) +
                                                   bytes_field(kChildName, unescaped(step)));
      }
      at = child->second;
    }
    return at;
  }

  // A slot is at VARIABLE/.OPTIMIZER_SLOT/OPTIMIZER/NAME.
  std::size_t object_or_slot_at(std::string_view path) {
    const std::size_t mark = path.find(kSlotMark);
    if (mark == std::string_view::npos) return object_at(path);
    const std::size_t begin = mark + kSlotMark.size();
    const std::size_t last = path.rfind('/');
    const std::size_t owner = object_at(path.substr(0, mark));
    const std::size_t optimizer = object_at(path.substr(begin, std::max(last, begin) - begin));
    objects_[optimizer] +=
        bytes_field(kSlots, varint_field(kSlotOwner, owner) +
                                bytes_field(kSlotName, unescaped(path.substr(last + 1))) +
                                varint_field(kSlotNumber, objects_.size()));
    objects_.emplace_back();
    return objects_.size() - 1;
  }

  std::vector<std::string> objects_ = {""};
  std::map<std::pair<std::size_t, std::string_view>, std::size_t> children_;
};

}  // namespace

std::optional<std::string> object_graph_for(std::span<const Tensor> tensors) {
  ObjectGraph graph;
  for (const Tensor& tensor : tensors) {
    const std::size_t mark = tensor.name.rfind(kAttributeMark);
    if (mark == std::string::npos) return std::nullopt;
    graph.add(tensor.name, mark);
  }
  return tensors.empty() ? std::nullopt : std::optional(graph.bytes());
}

}  // namespace anyweights::tensorflow
