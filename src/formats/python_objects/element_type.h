// NumPy's dtypes, as pickles and .npy headers describe them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/arena.h"

namespace anyweights::python {

struct ElementType {
  enum class Kind : std::uint8_t {
    number,       ///< Of `dtype`, which is UNKNOWN if we have no such type.
    structure,    ///< Made of `fields`.
    raw,          ///< Bytes of no stated meaning.
    text,         ///< UTF-32, padded with zeros.
    byte_string,  ///< Padded with zeros.
    time,
    object,  ///< Or a structure with an object in it. Either is stored as a pickled list.
  };
  struct Field;

  ElementType(Kind of_kind, std::string with_code, std::uint64_t of_size);

  Kind kind;
  std::string code;  ///< "f4", for messages.
  std::uint64_t size;
  DType dtype = DType::UNKNOWN;
  bool big_endian = false;
  std::vector<Field> fields;
};

/// Lies within its structure.
struct ElementType::Field {
  std::string name;
  std::uint64_t offset = 0;
  Shape shape;  ///< Of the array that each structure holds here.
  ElementType type;
};

/// "f4". Empty if NumPy has no such type of its own.
std::string_view code_of(DType dtype);

/// From a pickled `numpy.dtype`. Empty if it is not one that we understand.
std::optional<ElementType> pickled_type(const Value* dtype, Arena& arena);

/// From the "descr" of a .npy header: a code such as "<f4", or a list of fields.
std::optional<ElementType> described_type(const Value* description);

}  // namespace anyweights::python
