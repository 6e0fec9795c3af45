#include "formats/torch/storages.h"

#include <fmt/format.h>

#include "core/bytes.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "views/elementwise.h"

namespace anyweights::torch {

Tensor make_storage(BytesPtr bytes, StorageType type, bool big_endian) {
  if (type.packed_bits != 0) bytes = unpacked(bytes, type.packed_bits);
  if (big_endian) bytes = byte_swapped(bytes, type.dtype);
  const std::uint32_t element_bytes = info(type.dtype).block_bytes;
  const std::uint64_t count = bytes->size() / element_bytes;
  return {{}, type.dtype, {count}, subrange(bytes, 0, count * element_bytes)};
}

Tensor absent_tensor(DType dtype, Shape shape, const Error& reason) {
  BytesPtr data = absent_bytes(byte_count(dtype, shape).value_or(0), reason);
  return {{}, dtype, std::move(shape), std::move(data)};
}

Tensor valueless_tensor(DType dtype, Shape shape, const std::string& file) {
  const Error reason = unsupported(file, "holds no values for it: it is a meta tensor",
                                   "save the model again after its weights are loaded.");
  return absent_tensor(dtype, std::move(shape),
                       with_code("meta_tensor", with_rule("meta tensor", reason)));
}

Tensor within_expansion_limit(Tensor tensor, std::uint64_t stored_bytes, const Arena& arena) {
  try {
    check_growth_limit(arena.file(), stored_bytes, tensor.data->size(), arena.limits());
  } catch (const Error& error) {
    return absent_tensor(tensor.dtype, tensor.shape, error);
  }
  return tensor;
}

Value::Array array_of(Tensor tensor) { return {std::make_shared<Tensor>(std::move(tensor))}; }

Tensor Windows::open(const BytesPtr& storage, const Window& window) {
  const Layout& layout = window.layout;
  check_rank_limit(arena_.file(), layout.shape.size(), arena_.limits());
  // Torch's element is our block: its 4-bit floats come in pairs.
  const DTypeInfo& type = info(window.dtype);
  Shape shape = layout.shape;
  if (type.block_elements > 1) {
    if (shape.empty()) shape.push_back(1);
    shape.back() = checked_multiply(shape.back(), type.block_elements).value_or(~std::uint64_t{0});
  }
  if (!byte_count(window.dtype, shape)) {
    throw damaged(arena_.file(),
                  "the size of a tensor of shape " + shape_text(layout.shape) + " overflows");
  }
  if (const Error* absence = storage->absence())
    return absent_tensor(window.dtype, shape, *absence);
  if (!layout.lies_within(storage->size() / type.block_bytes)) {
    const std::string detail =
        fmt::format("the tensor, {} {}, reaches past its storage of {}", type.name,
                    shape_text(shape), counted(storage->size(), "byte"));
    return absent_tensor(window.dtype, shape, damaged(arena_.file(), detail));
  }

  BytesPtr& data = opened_[{storage, window.dtype, layout.offset, layout.shape, layout.strides,
                            window.conjugate, window.negative}];
  if (!data) {
    data = strided(storage, type.block_bytes, layout);
    if (window.big_endian) data = byte_swapped(data, window.dtype);
    const bool complex = type.kind == DTypeInfo::Kind::complex;
    data = negated(data, window.dtype, window.negative,
                   complex && window.conjugate != window.negative);
  }
  return within_expansion_limit({{}, window.dtype, std::move(shape), data}, storage->size(),
                                arena_);
}

}  // namespace anyweights::torch
