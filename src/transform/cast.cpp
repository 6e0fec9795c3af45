#include "transform/cast.h"

#include <fmt/core.h>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/text.h"
#include "kernels/cast.h"
#include "views/blocks.h"

namespace anyweights {

void require_cast_target(DType dtype) {
  if (kernels::is_castable(dtype)) return;
  std::string names;
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::is_castable(type.dtype))
      names += (names.empty() ? "" : ", ") + lowercase(type.name);
  }
  throw misuse(fmt::format("cannot cast to {}", info(dtype).name),
               "choose among " + names +
                   (is_block_type(dtype) ? "; or use " + option("quantize") + "." : "."));
}

Tensor cast(const Tensor& tensor, DType dtype) {
  require_cast_target(dtype);
  if (!is_real(tensor.dtype)) {
    throw misuse(fmt::format("cannot cast tensor {}, which is {}", quote(tensor.name),
                             info(tensor.dtype).name));
  }
  return as_floats(tensor, dtype);
}

bool is_cast_target(DType dtype) { return kernels::is_castable(dtype); }

Checkpoint CountedCast::apply(Checkpoint model, DType dtype) {
  std::vector<std::string> kept;
  model = map_tensors(std::move(model), [&](const Tensor& given) {
    Tensor tensor = decoded(given);
    const DTypeInfo::Kind kind = info(tensor.dtype).kind;
    if (kernels::is_castable(tensor.dtype)) {
      counters_.emplace_back(tensor.name, std::make_shared<OverflowCounter::element_type>(0));
      tensor.data = cast_view(tensor.data, tensor.dtype, dtype, counters_.back().second);
      tensor.dtype = dtype;
    } else if (kind == DTypeInfo::Kind::floating || kind == DTypeInfo::Kind::complex) {
      kept.push_back(tensor.name);
    }
    return tensor;
  });
  if (!kept.empty()) {
    model.notes.add("not_cast",
                    "complex and sub-byte tensors are not cast: " + quote_some(kept) + ".");
  }
  return model;
}

std::vector<ConvertReport::Overflow> CountedCast::overflows() const {
  std::vector<ConvertReport::Overflow> overflows;
  for (const auto& [name, counter] : counters_) {
    if (*counter > 0) overflows.push_back({name, *counter});
  }
  return overflows;
}

}  // namespace anyweights
