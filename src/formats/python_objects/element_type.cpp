#include "formats/python_objects/element_type.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/checked.h"

namespace anyweights::python {
namespace {

using enum DType;
using Kind = ElementType::Kind;
using Field = ElementType::Field;

constexpr int kDeepestStructure = 32;
constexpr std::uint64_t kLargestElement = std::uint64_t{1} << 31;

// The places in the state of a pickled dtype.
namespace place {
constexpr std::size_t kByteOrder = 1;
constexpr std::size_t kSubarray = 2;
constexpr std::size_t kNames = 3;
constexpr std::size_t kFields = 4;
constexpr std::size_t kSize = 5;
}  // namespace place

struct NumberCode {
  std::string_view code;
  DType dtype;
};

constexpr auto kNumberCodes = std::to_array<NumberCode>({
    {"b1", BOOL},
    {"u1", U8},
    {"i1", I8},
    {"u2", U16},
    {"i2", I16},
    {"u4", U32},
    {"i4", I32},
    {"u8", U64},
    {"i8", I64},
    {"f2", F16},
    {"f4", F32},
    {"f8", F64},
    {"c8", C64},
    {"c16", C128},
});

struct Letters {
  std::string_view letters;
  Kind kind;
  std::uint64_t unit_bytes = 1;
};

constexpr auto kLetters = std::to_array<Letters>({
    {"buifc", Kind::number},
    {"V", Kind::raw},
    {"U", Kind::text, 4},
    {"Sa", Kind::byte_string},
    {"Mm", Kind::time},
});

// A letter and a size: "f4", "U12", "M8[ns]".
std::optional<ElementType> type_of_code(std::string_view code, bool big_endian) {
  if (code.empty()) return std::nullopt;
  if (code[0] == 'O') return ElementType{Kind::object, "O", sizeof(void*)};
  const auto* family = std::ranges::find_if(kLetters, [&](const Letters& known) {
    return known.letters.find(code[0]) != std::string_view::npos;
  });
  std::uint64_t units = 0;
  const char* end = code.data() + code.size();
  const auto [rest, failure] = std::from_chars(code.data() + 1, end, units);
  if (family == kLetters.end() || failure != std::errc{} || units > kLargestElement ||
      (rest != end && family->kind != Kind::time)) {
    return std::nullopt;
  }
  ElementType type{family->kind, std::string(code), units * family->unit_bytes};
  const auto* number = std::ranges::find(kNumberCodes, code, &NumberCode::code);
  if (number != kNumberCodes.end()) type.dtype = number->dtype;
  type.big_endian = big_endian;
  return type;
}

// The types of ml_dtypes are given as a class. Those of under a byte take a whole one each.
std::optional<ElementType> type_of_class(std::string_view name, const Value* state) {
  constexpr std::string_view kPackage = "ml_dtypes.";
  const auto size = count_of(item(state, place::kSize));
  if (name == "numpy.record" && size) return ElementType{Kind::raw, "V", *size};
  if (!name.starts_with(kPackage)) return std::nullopt;
  const DType dtype = parse_dtype(name.substr(kPackage.size())).value_or(UNKNOWN);
  ElementType type{Kind::number, std::string(name), size.value_or(1)};
  if (dtype != UNKNOWN && info(dtype).block_elements == 1) {
    type.dtype = dtype;
    type.size = info(dtype).block_bytes;
  }
  type.big_endian = text_of(item(state, place::kByteOrder)) == ">";
  return type;
}

Checked size_of(const Field& field) {
  return checked_multiply(element_count(field.shape), field.type.size);
}

std::optional<ElementType> structure_of(std::vector<Field> fields, std::uint64_t size) {
  ElementType type{Kind::structure, "V" + std::to_string(size), size};
  for (const Field& field : fields) {
    const Checked bytes = size_of(field);
    if (size > kLargestElement || !bytes || !fits(field.offset, *bytes, size)) return std::nullopt;
    if (field.type.kind == Kind::object) type.kind = Kind::object;
  }
  type.fields = std::move(fields);
  return type;
}

std::optional<ElementType> from_pickle(const Value* node, Arena& arena, int depth);

// (dtype, offset[, title]), where the dtype may have a subarray of (dtype, shape).
std::optional<Field> pickled_field(std::string_view name, const Value* entry, Arena& arena,
                                   int depth) {
  const auto* dtype = record_of(item(entry, 0), "numpy.dtype");
  if (dtype == nullptr) return std::nullopt;
  const Value* subarray = item(dtype->state, place::kSubarray);
  const bool shaped = as<Value::List>(subarray) != nullptr;
  auto type = from_pickle(item(shaped ? subarray : entry, 0), arena, depth + 1);
  auto shape = shaped ? counts_of(item(subarray, 1)) : Shape{};
  const auto offset = count_of(item(entry, 1));
  if (!type || !shape || !offset) return std::nullopt;
  return Field{std::string(name), *offset, std::move(*shape), std::move(*type)};
}

std::optional<ElementType> from_pickle(const Value* node, Arena& arena, int depth) {
  if (record_of(node, "numpy._core._internal._convert_to_stringdtype_kwargs") != nullptr) {
    return type_of_code("O", false);
  }
  const auto* dtype = record_of(node, "numpy.dtype");
  if (dtype == nullptr || depth > kDeepestStructure ||
      as<Value::List>(item(dtype->state, place::kSubarray)) != nullptr) {
    return std::nullopt;
  }
  const Value* first = item(dtype->arguments, 0);
  auto type =
      as<Value::Symbol>(first) != nullptr
          ? type_of_class(symbol_of(first), dtype->state)
          : type_of_code(text_of(first), text_of(item(dtype->state, place::kByteOrder)) == ">");
  const auto names = items_of(item(dtype->state, place::kNames));
  if (!type || type->kind != Kind::raw || names.empty()) return type;

  std::vector<Field> fields;
  const Value* entries = item(dtype->state, place::kFields);
  for (const Value* name : names) {
    arena.charge(1 + ((entries_of(entries).size() + text_of(name).size()) / 64));
    auto field = pickled_field(text_of(name), member(entries, text_of(name)), arena, depth);
    if (!field) return std::nullopt;
    fields.push_back(std::move(*field));
  }
  return structure_of(std::move(fields), type->size);
}

}  // namespace

ElementType::ElementType(Kind of_kind, std::string with_code, std::uint64_t of_size)
    : kind(of_kind), code(std::move(with_code)), size(of_size) {}

std::string_view code_of(DType dtype) {
  const auto* found = std::ranges::find(kNumberCodes, dtype, &NumberCode::dtype);
  return found != kNumberCodes.end() ? found->code : "";
}

std::optional<ElementType> pickled_type(const Value* dtype, Arena& arena) {
  return from_pickle(dtype, arena, 0);
}

// A field is (name, description[, shape]), and follows the one before it. Padding has no name, and
// a name may be (title, name). The parser of the header has bounded the depth.
std::optional<ElementType> described_type(const Value* description) {
  if (as<Value::List>(description) == nullptr) {
    const std::string_view code = text_of(description);
    const bool ordered = code.find_first_of("<>|=") == 0;
    return type_of_code(code.substr(ordered ? 1 : 0), code.starts_with('>'));
  }
  std::vector<Field> fields;
  std::uint64_t offset = 0;
  for (const Value* entry : items_of(description)) {
    const Value* titled = item(item(entry, 0), 1);
    const std::string_view name = text_of(titled != nullptr ? titled : item(entry, 0));
    auto type = described_type(item(entry, 1));
    auto shape = item(entry, 2) != nullptr ? counts_of(item(entry, 2)) : Shape{};
    if (!type || !shape) return std::nullopt;
    Field field{std::string(name), offset, std::move(*shape), std::move(*type)};
    const Checked end = checked_add(offset, size_of(field));
    if (!end) return std::nullopt;
    offset = *end;
    if (!name.empty() || field.type.kind != Kind::raw) fields.push_back(std::move(field));
  }
  return structure_of(std::move(fields), offset);
}

}  // namespace anyweights::python
