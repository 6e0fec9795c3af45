#pragma once

#include <map>
#include <string>
#include <utility>

#include "core/arena.h"
#include "formats/dcp/catalog.h"

namespace anyweights::dcp {

/// Builds the dicts and lists that torch flattened, as its `set_element` does.
class Nest {
 public:
  explicit Nest(Arena& arena) : arena_(arena), root_(arena.make(Value::Map{})) {}

  /// Throws if the entry's place is taken.
  void put(const Catalog::Entry& entry, Value* value);

  Value* root() const { return root_; }

 private:
  void attach(Value* parent, const Catalog::Step& step, Value* child);

  struct Child {
    Value* value;
    bool is_ours;  // A dict or list that was saved whole takes no more.
  };

  Arena& arena_;
  Value* root_;
  std::map<std::pair<const Value*, Catalog::Step>, Child> children_;
};

}  // namespace anyweights::dcp
