// From the raw data of a NumPy array to the values that stand for it.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "anyweights/note.h"
#include "core/arena.h"
#include "formats/python_objects/element_type.h"
#include "views/strided.h"

namespace anyweights::python {

class ArrayMaker {
 public:
  /// `notes` gains what a user should know of the way that an array is read.
  ArrayMaker(Arena& arena, std::set<Note>& notes) : arena_(arena), notes_(notes) {}

  /// The bytes that an array takes. Throws if the shape is beyond reason.
  std::uint64_t size_of(const ElementType& type, const Shape& shape) const;

  /// Numbers become an `Array`, structures a `Map` of their fields, and strings nested lists.
  /// `data` holds `size_of` bytes, and `layout` is some order of all of its elements.
  Value::Content make(const ElementType& type, const Layout& layout, const BytesPtr& data);

  /// The same for row-major or Fortran order. `size_of` has accepted the shape.
  Value::Content make(const ElementType& type, const Shape& shape, bool fortran,
                      const BytesPtr& data);

  /// Row-major `elements` as nested lists; with no dimensions, the one element itself.
  Value::Content nest(std::span<const std::uint64_t> shape, std::span<Value* const> elements);

 private:
  Value::Content numbers(const ElementType& type, const Shape& shape, BytesPtr data);
  Value::Content fields(const ElementType& type, const Layout& layout, const BytesPtr& data);
  Value::Content strings(const ElementType& type, const Shape& shape, const BytesPtr& data);
  Value::Content record(const ElementType& type, const Shape& shape, const BytesPtr& data);

  Arena& arena_;
  std::set<Note>& notes_;
};

}  // namespace anyweights::python
