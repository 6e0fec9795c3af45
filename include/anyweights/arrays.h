// Between tensors and the arrays that a framework keeps in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// A tensor over memory that must outlive it, and not change while it is in use. `first` is the
/// element whose indices are all 0. `shape` and `strides` count elements, or for a dtype that packs
/// several into a block, blocks.
Tensor borrow_array(const std::byte* first, DType dtype, const Shape& shape,
                    const std::vector<std::int64_t>& strides);

/// Fills each of `memories` with the whole of its tensor, on all cores.
void read_into(std::span<const Tensor> tensors, std::span<const std::span<std::byte>> memories,
               const Execution& execution = {});

/// The part of `tensor` that one process holds: for each dimension, some ranges end to end. Unlike
/// a `slice`, it reads next to nothing between them, even where that takes more system calls.
Tensor share_of(const Tensor& tensor, std::span<const std::vector<Range>> ranges);

/// An F4 tensor as U8, with one element in each byte, and back.
Tensor unpack_f4(const Tensor& tensor);
Tensor pack_f4(const Tensor& tensor);

/// `integers`, which then stand for (integer - zero_point) * scale. Both are scalars, or have an
/// element for each place along `axis`.
Tensor with_scales(Tensor integers, Tensor scale, Tensor zero_point,
                   std::optional<std::uint64_t> axis = {});

}  // namespace anyweights
