#include "formats/python_objects/arrays.h"

#include <bit>
#include <cstring>

#include "core/bytes.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "views/elementwise.h"

namespace anyweights::python {
namespace {

using Kind = ElementType::Kind;

// Labels and names are worth having as text. A corpus is not, and stays in the file.
constexpr std::uint64_t kMostStringBytes = 1 << 20;
constexpr std::uint64_t kWidestUnit = 16;

// The `size` bytes at `offset` of each element, dense and row-major.
BytesPtr pick(const BytesPtr& data, Layout layout, std::uint64_t element_bytes,
              std::uint64_t offset, std::uint64_t size) {
  if (data->size() == 0 || size == 0) return own_bytes({});
  const std::uint64_t unit = std::uint64_t{1}
                             << std::countr_zero(element_bytes | size | kWidestUnit);
  for (std::int64_t& stride : layout.strides) {
    stride *= static_cast<std::int64_t>(element_bytes / unit);
  }
  layout.shape.push_back(size / unit);
  layout.strides.push_back(1);
  return strided(subrange(data, offset, data->size() - offset), unit, layout);
}

std::string from_utf32(std::string_view units) {
  constexpr char32_t kLastCodePoint = 0x10FFFF;
  constexpr char32_t kReplacement = 0xFFFD;
  std::string text;
  for (; !units.empty(); units.remove_prefix(sizeof(char32_t))) {
    char32_t code_point = 0;
    std::memcpy(&code_point, units.data(), sizeof code_point);
    append_utf8(text, code_point <= kLastCodePoint ? code_point : kReplacement);
  }
  return text;
}

Value::Array array_of(DType dtype, Shape shape, BytesPtr data) {
  return {std::make_shared<Tensor>(Tensor{{}, dtype, std::move(shape), std::move(data)}),
          Value::Array::Kind::numpy_array};
}

}  // namespace

std::uint64_t ArrayMaker::size_of(const ElementType& type, const Shape& shape) const {
  check_rank_limit(arena_.file(), shape.size(), arena_.limits());
  const Checked size = checked_multiply(element_count(shape), type.size);
  if (!size) {
    throw damaged(arena_.file(),
                  "the size of an array of shape " + shape_text(shape) + " overflows");
  }
  return *size;
}

Value::Content ArrayMaker::make(const ElementType& type, const Shape& shape, bool fortran,
                                const BytesPtr& data) {
  return make(type, fortran ? Layout::column_major(shape) : Layout::row_major(shape), data);
}

Value::Content ArrayMaker::make(const ElementType& type, const Layout& layout,
                                const BytesPtr& data) {
  if (type.kind == Kind::structure) return fields(type, layout, data);
  BytesPtr dense = pick(data, layout, type.size, 0, type.size);
  switch (type.kind) {
    case Kind::number: return numbers(type, layout.shape, std::move(dense));
    case Kind::text:
    case Kind::byte_string: return strings(type, layout.shape, dense);
    case Kind::raw: {
      notes_.emplace(
          "dtype_unknown",
          "arrays of type " + quote(type.code) +
              " are read as U8, with the bytes of an element as one more dimension. NumPy "
              "saves bfloat16 and float8 that way, and does not say which it was.");
      Shape shape = layout.shape;
      shape.push_back(type.size);
      return array_of(DType::U8, std::move(shape), std::move(dense));
    }
    default: return record(type, layout.shape, dense);
  }
}

Value::Content ArrayMaker::numbers(const ElementType& type, const Shape& shape, BytesPtr data) {
  if (type.dtype == DType::UNKNOWN) {
    data = absent_bytes(
        0, unsupported(arena_.file(), "gives it the unsupported dtype " + quote(type.code),
                       "save it again as float32 or float64."));
  } else if (type.big_endian) {
    data = byte_swapped(data, type.dtype);
  }
  return array_of(type.dtype, shape, std::move(data));
}

Value::Content ArrayMaker::fields(const ElementType& type, const Layout& layout,
                                  const BytesPtr& data) {
  Value::Map map;
  for (const ElementType::Field& field : type.fields) {
    Shape shape = layout.shape;
    shape.insert(shape.end(), field.shape.begin(), field.shape.end());
    size_of(field.type, shape);
    const BytesPtr column =
        pick(data, layout, type.size, field.offset, size_of(field.type, field.shape));
    map.entries.emplace_back(arena_.make(field.name),
                             arena_.make(make(field.type, shape, false, column)));
  }
  return map;
}

Value::Content ArrayMaker::strings(const ElementType& type, const Shape& shape,
                                   const BytesPtr& data) {
  if (data->size() > kMostStringBytes || data->size() == 0) return record(type, shape, data);
  arena_.charge(data->size() / 64);
  const bool is_text = type.kind == Kind::text;
  const std::string all = read_string(
      is_text && type.big_endian ? *byte_swapped(data, DType::U32) : *data, 0, data->size());
  std::vector<Value*> elements;
  for (std::size_t at = 0; at < all.size(); at += type.size) {
    std::string text = all.substr(at, type.size);
    if (is_text) text = from_utf32(text);
    text.erase(text.find_last_not_of('\0') + 1);
    elements.push_back(is_text ? arena_.make(std::move(text))
                               : arena_.make(Value::Blob{.data = own_bytes(std::move(text))}));
  }
  return nest(shape, elements);
}

// numpy.ndarray(shape, dtype, buffer)
Value::Content ArrayMaker::record(const ElementType& type, const Shape& shape,
                                  const BytesPtr& data) {
  std::vector<Value*> dimensions;
  for (const std::uint64_t size : shape) {
    dimensions.push_back(arena_.make(static_cast<std::int64_t>(size)));
  }
  return Value::Record{arena_.make(Value::Symbol{"numpy.ndarray"}),
                       arena_.tuple({arena_.tuple(std::move(dimensions)),
                                     arena_.make((type.big_endian ? ">" : "<") + type.code),
                                     arena_.make(Value::Blob{.data = data})})};
}

Value::Content ArrayMaker::nest(std::span<const std::uint64_t> shape,
                                std::span<Value* const> elements) {
  if (shape.empty()) {
    const Value* only = elements.front();
    arena_.charge(items_of(only).size() + entries_of(only).size() + (text_of(only).size() / 64));
    return only->content;
  }
  arena_.charge(shape.front());
  Value::List list;
  for (std::uint64_t i = 0; i < shape.front(); ++i) {
    const std::size_t step = elements.size() / shape.front();
    list.items.push_back(
        shape.size() == 1 ? elements[i]
                          : arena_.make(nest(shape.subspan(1), elements.subspan(i * step, step))));
  }
  return list;
}

}  // namespace anyweights::python
