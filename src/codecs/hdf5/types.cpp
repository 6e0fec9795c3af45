#include "codecs/hdf5/types.h"

#include <algorithm>
#include <array>

#include "codecs/hdf5/header.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "views/elementwise.h"

namespace anyweights::hdf5 {
namespace {

enum class Class : std::uint8_t {
  integer = 0,
  floating = 1,
  string = 3,
  bit_field = 4,
  opaque = 5,
  compound = 6,
  enumeration = 8,
  variable_length = 9,
  complex = 11,
};

constexpr auto kClassNames = std::to_array<std::string_view>(
    {"integer", "floating-point", "time", "string", "bit field", "opaque", "compound", "reference",
     "enumerated", "variable-length", "array", "complex", "unknown"});

constexpr std::uint64_t kBigEndianFlag = 0x01;
constexpr std::uint64_t kSignedFlag = 0x08;

struct FloatLayout {
  DType dtype;
  std::uint64_t exponent_bits;
  std::uint64_t mantissa_bits;
};

constexpr auto kFloats = std::to_array<FloatLayout>(
    {{DType::F16, 5, 10}, {DType::BF16, 8, 7}, {DType::F32, 8, 23}, {DType::F64, 11, 52}});
constexpr std::array kUnsigned = {DType::U8, DType::U16, DType::U32, DType::U64};
constexpr std::array kSigned = {DType::I8, DType::I16, DType::I32, DType::I64};

struct TypeHead {
  Class type_class;
  std::uint64_t version;
  std::uint64_t flags;
  std::uint32_t bytes;
};

TypeHead read_head(Fields& fields) {
  const std::uint64_t first = fields.u8();
  return {static_cast<Class>(first & 0xF), first >> 4, fields.sized(3),
          fields.number<std::uint32_t>()};
}

bool uses_every_bit(Fields& fields, const TypeHead& head) {
  const std::uint64_t offset = fields.u16();
  return fields.u16() == 8 * std::uint64_t{head.bytes} && offset == 0;
}

DType integer_type(Fields& fields, const TypeHead& head) {
  if (!uses_every_bit(fields, head) || !std::has_single_bit(head.bytes) || head.bytes > 8) {
    return DType::UNKNOWN;
  }
  const auto& types = (head.flags & kSignedFlag) != 0 ? kSigned : kUnsigned;
  return types[static_cast<std::size_t>(std::countr_zero(head.bytes))];
}

DType float_type(Fields& fields, const TypeHead& head) {
  constexpr std::uint64_t kOrderAndNormalization = 0x70;
  constexpr std::uint64_t kImpliedLeadingBit = 0x20;
  const bool whole = uses_every_bit(fields, head);
  const std::array places = {fields.u8(), fields.u8(), fields.u8(), fields.u8(), fields.u32()};
  for (const auto& [dtype, exponent, mantissa] : kFloats) {
    const std::uint64_t bias = (std::uint64_t{1} << (exponent - 1)) - 1;
    if (whole && head.bytes == info(dtype).block_bytes && head.flags >> 8 == exponent + mantissa &&
        (head.flags & kOrderAndNormalization) == kImpliedLeadingBit &&
        places == std::array<std::uint64_t, 5>{mantissa, exponent, 0, mantissa, bias}) {
      return dtype;
    }
  }
  return DType::UNKNOWN;
}

// A type with no other type inside it. Unless it is a number, `fields` is left in the middle.
Type simple_type(Fields& fields, const TypeHead& head) {
  const std::size_t named =
      std::min(static_cast<std::size_t>(head.type_class), kClassNames.size() - 1);
  Type type{Type::Kind::number, kClassNames[named], DType::UNKNOWN, head.bytes,
            (head.flags & kBigEndianFlag) != 0};
  switch (head.type_class) {
    case Class::integer:
    case Class::bit_field: type.dtype = integer_type(fields, head); break;
    case Class::floating: type.dtype = float_type(fields, head); break;
    case Class::string: type.kind = Type::Kind::text; break;
    case Class::opaque: type.kind = Type::Kind::opaque; break;
    default: type.kind = Type::Kind::other;
  }
  if (head.type_class == Class::variable_length && (head.flags & 0xF) == 1) {
    type = {Type::Kind::heap_text, "string", DType::UNKNOWN, head.bytes};
  }
  return type;
}

Type inner_type(Fields& fields) { return simple_type(fields, read_head(fields)); }

std::string member_name(Fields& fields, const TypeHead& head) {
  std::string name = fields.terminated();
  if (head.version < 3) fields.skip(padded_to_8(name.size() + 1) - name.size() - 1);
  return name;
}

std::optional<Type> as_complex(Type part, const TypeHead& head) {
  if (part.dtype != DType::F32 && part.dtype != DType::F64) return std::nullopt;
  part.dtype = part.dtype == DType::F32 ? DType::C64 : DType::C128;
  part.bytes *= 2;
  return part.bytes == head.bytes ? std::optional(part) : std::nullopt;
}

// h5py stores a complex number as a record of "r" and "i".
std::optional<Type> compound_type(Fields& fields, const TypeHead& head) {
  constexpr std::uint64_t kOldDimensionBytes = 28;
  if (head.flags != 2) return std::nullopt;
  std::vector<Type> parts;
  for (const std::string_view wanted : {"r", "i"}) {
    if (member_name(fields, head) != wanted) return std::nullopt;
    const std::uint64_t offset = fields.sized(head.version < 3 ? 4 : width_for(head.bytes));
    fields.skip(head.version == 1 ? kOldDimensionBytes : 0);
    const Type part = inner_type(fields);
    if (part.dtype == DType::UNKNOWN || offset != parts.size() * part.bytes) return std::nullopt;
    parts.push_back(part);
  }
  const bool alike = parts[0].dtype == parts[1].dtype && parts[0].big_endian == parts[1].big_endian;
  return alike ? as_complex(parts[0], head) : std::nullopt;
}

// h5py stores a boolean as an enumeration. Any other is read as its integers.
std::optional<Type> enumerated_type(Fields& fields, const TypeHead& head) {
  Type type = inner_type(fields);
  if (type.dtype == DType::UNKNOWN || type.bytes != head.bytes) return std::nullopt;
  if (type.bytes == 1 && head.flags == 2 && member_name(fields, head) == "FALSE" &&
      member_name(fields, head) == "TRUE" && fields.u8() == 0 && fields.u8() == 1) {
    type.dtype = DType::BOOL;
  }
  return type;
}

std::vector<std::string> read_texts(GlobalHeap& heap, Fields data, const Type& type) {
  std::vector<std::string> texts;
  while (data.remaining() > 0) {
    Fields element = data.part(type.bytes);
    std::string text =
        type.kind == Type::Kind::text ? std::string(element.view(type.bytes)) : heap.text(element);
    text.erase(text.find_last_not_of('\0') + 1);
    texts.push_back(std::move(text));
  }
  return texts;
}

}  // namespace

std::optional<Space> read_space(File& file, Fields message) {
  constexpr std::uint64_t kNullSpace = 2;
  const std::uint64_t version = message.u8();
  const std::uint64_t rank = message.u8();
  const bool may_grow = (message.u8() & 1) != 0;
  if (version != 1 && version != 2) throw file.broken("a shape has an unknown version");
  if (message.sized(version == 1 ? 5 : 1) == kNullSpace && version == 2) return std::nullopt;
  check_rank_limit(file.name(), rank, file.limits());
  Space space{Shape(rank), Shape(rank)};
  for (std::uint64_t& size : space.shape) size = message.length();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    space.largest[axis] = may_grow ? message.length() : space.shape[axis];
    if (space.largest[axis] < space.shape[axis]) throw file.broken("a shape exceeds its maximum");
  }
  return space;
}

Type read_type(Fields message) {
  const TypeHead head = read_head(message);
  std::optional<Type> type;
  if (head.type_class == Class::compound) type = compound_type(message, head);
  if (head.type_class == Class::enumeration) type = enumerated_type(message, head);
  if (head.type_class == Class::complex && head.flags == 1) {
    type = as_complex(inner_type(message), head);
  }
  return type ? *type : simple_type(message, head);
}

BytesPtr little_endian(BytesPtr stored, const Type& type) {
  const bool swapped = type.big_endian && type.dtype != DType::UNKNOWN;
  return swapped ? byte_swapped(std::move(stored), type.dtype) : stored;
}

Attribute read_attribute(File& file, GlobalHeap& heap, Fields message) {
  constexpr std::uint64_t kSharedType = 1;
  constexpr std::uint64_t kSharedSpace = 2;
  const std::uint64_t version = message.u8();
  const std::uint64_t flags = message.u8();
  const std::array sizes = {message.u16(), message.u16(), message.u16()};
  if (version < 1 || version > 3) throw file.broken("an attribute has an unknown version");
  message.skip(version == 3 ? 1 : 0);
  const auto part = [&](std::uint64_t size, std::uint64_t shared_flag, Message type) {
    Fields fields = message.part(version == 1 ? padded_to_8(size) : size);
    return version > 1 && (flags & shared_flag) != 0 ? Header::shared(file, fields, type) : fields;
  };
  Attribute attribute{part(sizes[0], 0, Message::attribute).terminated()};
  const Type type = read_type(part(sizes[1], kSharedType, Message::datatype));
  const auto space = read_space(file, part(sizes[2], kSharedSpace, Message::dataspace));
  if (!space) return attribute;

  const Checked size = checked_multiply(element_count(space->shape), type.bytes);
  if (!size || *size > message.remaining()) {
    throw file.broken("the attribute " + quote(attribute.name) + " lacks some of its values");
  }
  attribute.is_list = !space->shape.empty();
  if (type.kind == Type::Kind::text || type.kind == Type::Kind::heap_text) {
    attribute.texts = read_texts(heap, message.part(*size), type);
  } else if (type.dtype != DType::UNKNOWN) {
    attribute.numbers = {attribute.name, type.dtype, space->shape,
                         little_endian(message.lazy(*size), type)};
  }
  return attribute;
}

}  // namespace anyweights::hdf5
