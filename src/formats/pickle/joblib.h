// joblib pickles a small wrapper in the place of each array, and keeps the data out of the pickle:
// right after the wrapper since version 0.10, and in a file of its own before that.
#pragma once

#include <map>
#include <unordered_set>

#include "formats/format.h"
#include "formats/torch/rebuilder.h"
#include "io/unpack_budget.h"

namespace anyweights::pickle {

class JoblibArrays {
 public:
  /// `cursor` reads the pickle of `file`.
  JoblibArrays(const ModelFile& file, Cursor& cursor, torch::Rebuilder& rebuilder)
      : file_(file), cursor_(cursor), rebuilder_(rebuilder) {}

  /// For `Hooks::after_build`: if `object` is a wrapper, puts its array in its place.
  void unwrap(Value& object);

  bool any() const { return !unwrapped_.empty(); }

  /// The other files that arrays came from.
  const std::vector<std::string>& sidecars() const { return sidecars_; }

 private:
  Value::Content inline_array(const Value* state);
  Value::Content saved_array(const Value* state);
  Value::Content compressed_array(const Value* state);
  Source sidecar(const Value* state);

  const ModelFile& file_;
  Cursor& cursor_;
  torch::Rebuilder& rebuilder_;
  std::unordered_set<const Value*> unwrapped_;
  std::vector<std::string> sidecars_;
  std::map<std::string, UnpackBudget> allowances_;  // A pickle may name one sidecar many times.
};

}  // namespace anyweights::pickle
