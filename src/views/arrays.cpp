#include "anyweights/arrays.h"

#include <cstdlib>

#include "core/errors.h"
#include "core/text.h"
#include "views/affine.h"
#include "views/elementwise.h"
#include "views/strided.h"

namespace anyweights {

Tensor borrow_array(const std::byte* first, DType dtype, const Shape& shape,
                    const std::vector<std::int64_t>& strides) {
  if (strides.size() != shape.size()) throw misuse("there must be a stride for each dimension");
  const DTypeInfo& type = info(dtype);
  Layout layout{shape, strides};
  std::uint64_t elements = element_count(shape) == 0 ? 0 : 1;
  for (std::size_t i = 0; i < shape.size() && elements > 0; ++i) {
    const std::uint64_t reach = (shape[i] - 1) * static_cast<std::uint64_t>(std::abs(strides[i]));
    elements += reach;
    if (strides[i] < 0) layout.offset += reach;
  }
  const BytesPtr memory =
      borrow_bytes({first - (layout.offset * type.block_bytes), elements * type.block_bytes});
  Shape logical = shape;
  if (type.block_elements > 1) {
    if (logical.empty()) logical = {1};
    logical.back() *= type.block_elements;
  }
  return {{}, dtype, std::move(logical), strided(memory, type.block_bytes, layout)};
}

Tensor unpack_f4(const Tensor& tensor) {
  if (tensor.dtype != DType::F4) throw misuse("tensor " + quote(tensor.name) + " is not F4");
  return {tensor.name, DType::U8, tensor.shape, unpacked(tensor.data, 4)};
}

Tensor pack_f4(const Tensor& tensor) {
  if (tensor.dtype != DType::U8 || tensor.data->size() % 2 != 0) {
    throw misuse("tensor " + quote(tensor.name) + " is not an even number of U8");
  }
  return {tensor.name, DType::F4, tensor.shape, packed_nibbles(tensor.data)};
}

Tensor with_scales(Tensor integers, Tensor scale, Tensor zero_point,
                   std::optional<std::uint64_t> axis) {
  const Affine affine{std::move(scale), std::move(zero_point), axis};
  if (!affine.fits(integers.shape)) {
    throw misuse("the scales of tensor " + quote(integers.name) + " do not fit its shape");
  }
  return with_affine(std::move(integers), affine);
}

}  // namespace anyweights
