#pragma once

#include "anyweights/dtype.h"

namespace anyweights {

inline bool is_signed_integer(DType dtype) {
  return dtype == DType::I8 || dtype == DType::I16 || dtype == DType::I32 || dtype == DType::I64;
}

}  // namespace anyweights
