#include "formats/dcp/nesting.h"

#include "core/errors.h"
#include "core/text.h"

namespace anyweights::dcp {

void Nest::put(const Catalog::Entry& entry, Value* value) {
  Value* parent = root_;
  for (std::size_t i = 0; i < entry.path.size(); ++i) {
    const bool last = i + 1 == entry.path.size();
    const bool wants_list = !last && std::holds_alternative<std::uint64_t>(entry.path[i + 1]);
    const auto [found, fresh] = children_.try_emplace({parent, entry.path[i]}, Child{value, !last});
    Child& child = found->second;
    if (fresh) {
      if (!last) child.value = wants_list ? arena_.make(Value::List{}) : arena_.make(Value::Map{});
      attach(parent, entry.path[i], child.value);
    } else if (last || !child.is_ours ||
               wants_list != (child.value->as<Value::List>() != nullptr)) {
      throw damaged(arena_.file(), "it puts " + quote(entry.name) + " where something else lies");
    }
    parent = child.value;
  }
}

void Nest::attach(Value* parent, const Catalog::Step& step, Value* child) {
  if (const auto* key = std::get_if<std::string>(&step)) {
    parent->as<Value::Map>()->entries.emplace_back(arena_.make(*key), child);
    return;
  }
  const std::uint64_t index = std::get<std::uint64_t>(step);
  std::vector<Value*>& items = parent->as<Value::List>()->items;
  if (index >= items.size()) {
    arena_.charge(index - items.size());
    items.resize(index + 1, arena_.make(Value::None{}));
  }
  items[index] = child;
}

}  // namespace anyweights::dcp
