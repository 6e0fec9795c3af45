// What the modules of an adapter do, and to which tensors of a base.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transform/adapters/factors.h"
#include "transform/adapters/names.h"
#include "transform/adapters/settings.h"

namespace anyweights::adapters {

struct Change {
  std::size_t tensor;  ///< Its index in the base.
  std::string key;     ///< One of the adapter's keys that it comes from.
  /// From the F32 values before to those after.
  std::function<BytesPtr(const BytesPtr&)> apply;
  /// Set if the change does nothing but add the product of these, times `scale`.
  std::optional<Factors> factors{};
  double scale = 1;
  /// Whether it is also made to what is tied to the tensor.
  bool keeps_ties = false;
};

struct Changes {
  std::vector<Change> changes;
  /// A key of each module that matches no weight.
  std::vector<std::string> unmatched;
};

/// `names` are those of `base`. Throws if a module does not fit the weight that it matches.
Changes changes_of(const Adapter& adapter, const Settings& settings, double strength,
                   std::span<const Tensor> base, const BaseNames& names);

/// Throws unless `unmatched` is empty.
void require_all_matched(const Adapter& adapter, const Settings& settings,
                         std::span<const std::string> unmatched, const std::string& base);

/// Linear interpolation of F32 values: (1 - share) * from + share * to.
BytesPtr blended(const BytesPtr& from, const BytesPtr& to, double share);

}  // namespace anyweights::adapters
