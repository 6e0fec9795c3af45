#include "formats/onnx/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "codecs/protobuf_editing.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/reversible.h"
#include "core/text.h"
#include "formats/onnx/schema.h"
#include "views/elementwise.h"
#include "views/sparse.h"
#include "views/translated.h"

namespace anyweights::onnx {
namespace {

using protobuf::Message;
using protobuf::Wire;
using namespace field::tensor;

constexpr std::uint64_t kString = 8;

constexpr auto kTypes = std::to_array<ElementType>({
    {1, DType::F32, kFloats},          {2, DType::U8, kInt32s},
    {3, DType::I8, kInt32s},           {4, DType::U16, kInt32s},
    {5, DType::I16, kInt32s},          {6, DType::I32, kInt32s},
    {7, DType::I64, kInt64s},          {9, DType::BOOL, kInt32s},
    {10, DType::F16, kInt32s},         {11, DType::F64, kDoubles},
    {12, DType::U32, kUint64s},        {13, DType::U64, kUint64s},
    {14, DType::C64, kFloats},         {15, DType::C128, kDoubles},
    {16, DType::BF16, kInt32s},        {17, DType::F8_E4M3, kInt32s},
    {18, DType::F8_E4M3FNUZ, kInt32s}, {19, DType::F8_E5M2, kInt32s},
    {20, DType::F8_E5M2FNUZ, kInt32s}, {21, DType::U8, kInt32s, 4},
    {22, DType::I8, kInt32s, 4},       {23, DType::F4, kInt32s, 4},
    {24, DType::F8_E8M0, kInt32s},     {25, DType::U8, kInt32s, 2},
    {26, DType::I8, kInt32s, 2},       {27, DType::F6_E2M3, kInt32s, 6},
    {28, DType::F6_E3M2, kInt32s, 6},
});

// The F8_E4M3 that equals each F4.
constexpr ByteTable kFloat4AsFloat8 = {0x00, 0x30, 0x38, 0x3C, 0x40, 0x44, 0x48, 0x4C,
                                       0x80, 0xB0, 0xB8, 0xBC, 0xC0, 0xC4, 0xC8, 0xCC};

ElementType type_of(const Message& tensor) { return ElementType::numbered(tensor.integer(kType)); }

// F4 elements come in pairs, so those that must stand alone take a wider type.
ElementType unpaired(ElementType type) {
  if (type.dtype == DType::F4) type.dtype = DType::F8_E4M3;
  return type;
}

// Each index is `extents.size()` coordinates.
SparseRuns::Locate locator(const Source& indices, const Shape& extents) {
  return [=](std::uint64_t first, std::span<std::uint64_t> places) {
    Cursor cursor(indices, "a sparse tensor's indices");
    cursor.seek(first * extents.size() * sizeof(std::uint64_t));
    for (std::uint64_t& place : places) {
      place = 0;
      for (const std::uint64_t extent : extents) {
        const auto coordinate = cursor.number<std::uint64_t>();
        if (coordinate >= extent) {
          throw damaged(indices.name, "an index of the sparse tensor is out of range");
        }
        place = (place * extent) + coordinate;
      }
    }
  };
}

}  // namespace

ElementType ElementType::numbered(std::uint64_t number) {
  const auto type = std::ranges::find(kTypes, number, &ElementType::number);
  return type == kTypes.end() ? ElementType{number} : *type;
}

bool ElementType::is_string() const { return number == kString; }

std::string ElementType::name() const {
  if (is_string()) return "STRING";
  const std::string_view name = info(dtype).name;
  const bool widened = packed_bits != 0 && info(dtype).kind == DTypeInfo::Kind::integer;
  return widened ? fmt::format("{}{}", name.front(), packed_bits) : std::string(name);
}

BytesPtr with_storage(const Message& tensor, const BytesPtr& fields) {
  constexpr std::array kStorage = {kFloats,  kInt32s,  kInt64s,       kRawData,
                                   kDoubles, kUint64s, kExternalData, kDataLocation};
  return with_fields(tensor, kStorage, kRawData, fields);
}

BytesPtr with_raw_data(const Message& tensor, const BytesPtr& values) {
  return with_storage(tensor, protobuf::bytes_field(kRawData, values));
}

std::optional<Tensor> TensorReader::as_stored(const Message& tensor) {
  const ElementType type = type_of(tensor);
  if (type.dtype == DType::UNKNOWN || tensor.find(kSegment)) return std::nullopt;
  const Shape shape = shape_of(tensor);
  const std::uint64_t count = element_count(shape).value_or(0);
  if (type.packed_bits == 0) {
    const std::uint64_t size = count * info(type.dtype).block_bytes;
    return Tensor{{}, type.dtype, shape, stored_values(tensor, type, size)};
  }
  if (8 % type.packed_bits != 0) return std::nullopt;
  const std::uint64_t size = packed_bytes(count, type.packed_bits);
  return Tensor{{}, DType::U8, {size}, stored_values(tensor, type, size)};
}

void TensorReader::add(const std::string& name, const Message& tensor) {
  const Shape shape = shape_of(tensor);
  if (!is_readable(name, tensor, shape)) return;
  ElementType type = type_of(tensor);
  if (!byte_count(type.dtype, shape)) type = unpaired(type);
  collector_.add(name, type.dtype, shape, [&](std::uint64_t) { return values_of(tensor, type); });
}

void TensorReader::add_sparse(const std::string& name, const Message& sparse) {
  const Message values = sparse.child(field::sparse::kValues);
  const Shape shape = collector_.shape_of(sparse.integers(field::sparse::kDimensions));
  if (!is_readable(name, values, shape)) return;
  collector_.note("sparse_made_dense", "sparse tensors are read as dense ones.");
  collector_.add(name, unpaired(type_of(values)).dtype, shape,
                 [&](std::uint64_t size) { return dense_values(sparse, shape, size); });
}

// If the tensor has no numbers that we can read, this lists it as what it is.
bool TensorReader::is_readable(const std::string& name, const Message& tensor, const Shape& shape) {
  const ElementType type = type_of(tensor);
  if (type.is_string()) {
    // A loader would still open the file that it names.
    if (tensor.integer(kDataLocation) == kExternal) {
      report_finding(collector_.options(),
                     {Finding::Kind::code, name, "a tensor of strings with external data"});
    }
    collector_.add_extra(name);
  } else if (type.dtype == DType::UNKNOWN) {
    collector_.add_unknown(name, type.number, shape);
  }
  return type.dtype != DType::UNKNOWN;
}

Shape TensorReader::shape_of(const Message& tensor) const {
  return collector_.shape_of(tensor.integers(kDimensions));
}

BytesPtr TensorReader::values_of(const Message& tensor, const ElementType& type) {
  const std::uint64_t count = element_count(shape_of(tensor)).value_or(0);
  const unsigned bits = type.packed_bits;
  if (bits == 0) return stored_values(tensor, type, count * info(type.dtype).block_bytes);
  if (8 % bits != 0) {
    throw unsupported(model_.name, "stores it as 6-bit floats, which this version does not read");
  }
  BytesPtr packed = stored_values(tensor, type, ((count * bits) + 7) / 8);
  if (type.dtype == DType::F4) return packed;
  if (type.dtype == DType::F8_E4M3) {
    collector_.note("narrow_floats_widened",
                    "F4 tensors that are sparse or of odd size are read as F8_E4M3, exactly.");
    return translated(subrange(unpacked(packed, bits), 0, count), kFloat4AsFloat8);
  }
  collector_.note("narrow_integers_widened",
                  fmt::format("{}-bit integers are read as {}.", bits, info(type.dtype).name));
  return unpacked(packed, count, {bits, type.dtype == DType::I8});
}

BytesPtr TensorReader::stored_values(const Message& tensor, const ElementType& type,
                                     std::uint64_t size) {
  if (tensor.find(kSegment)) {
    throw unsupported(model_.name, "stores it in segments, which this version does not read");
  }
  BytesPtr values;
  if (tensor.integer(kDataLocation) == kExternal) {
    values = external_values(tensor, size);
  } else if (const auto raw = tensor.find(kRawData)) {
    values = raw->bytes();
  } else if (type.field == kFloats) {
    values = tensor.numbers(kFloats, Wire::fixed32, sizeof(float));
  } else if (type.field == kDoubles) {
    values = tensor.numbers(kDoubles, Wire::fixed64, sizeof(double));
  } else {
    // Other values go back raw, so that their size is known without reading them.
    const auto as_raw = [old = Source{model_.name, tensor.bytes()},
                         limits = collector_.limits()](const BytesPtr& others) {
      return with_raw_data(Message(old, limits), others);
    };
    values = reversible(tensor.numbers(type.field, Wire::varint, info(type.dtype).block_bytes),
                        {tensor.bytes(), as_raw});
  }
  if (values->size() != size) throw wrong_size(model_.name, values->size(), size);
  return values;
}

BytesPtr TensorReader::external_values(const Message& tensor, std::uint64_t size) {
  std::map<std::string, std::string> keys = {{"offset", "0"}, {"length", "0"}};
  for (const Message& entry : tensor.children(kExternalData)) {
    keys[entry.text(field::entry::kKey)] = entry.text(field::entry::kValue);
  }
  const Source& file = external_file(keys["location"]);
  const auto offset = parse_whole<std::uint64_t>(keys["offset"]);
  const auto length = parse_whole<std::uint64_t>(keys["length"]);
  if (!offset || !length) {
    throw damaged(model_.name, "the offset or length of its external data is not a number");
  }
  if (*length != 0 && *length != size) throw wrong_size(model_.name, *length, size);
  if (!fits(*offset, size, file.bytes->size())) throw runs_past(file, *offset, size);
  return subrange(file.bytes, *offset, size);
}

const Source& TensorReader::external_file(const std::string& location) {
  if (const auto open = external_files_.find(location); open != external_files_.end()) {
    return open->second;
  }
  if (location.empty()) throw damaged(model_.name, "it names no file for its external data");
  const std::string path = location.substr(location.starts_with("./") ? 2 : 0);
  bool missing = false;
  try {
    missing = !model_.has_neighbour(path);
    Source file = model_.neighbour(path);
    collector_.checkpoint().files.push_back(file.name);
    return external_files_[location] = std::move(file);
  } catch (const Error& error) {
    if (!missing && error.kind() != Error::Kind::io) {
      report_finding(collector_.options(),
                     {Finding::Kind::code, location, "external data outside the model's folder"});
    }
    throw;
  }
}

// Indices are [entries], counted through the whole tensor, or [entries, rank].
BytesPtr TensorReader::dense_values(const Message& sparse, const Shape& shape, std::uint64_t size) {
  const Message values = sparse.child(field::sparse::kValues);
  const Message indices = sparse.child(field::sparse::kIndices);
  const ElementType type = unpaired(type_of(values));
  const Shape entries = shape_of(values);
  const Shape listed = shape_of(indices);
  SparseRuns runs{type.dtype, values_of(values, type), info(type.dtype).block_bytes, {}, {}};
  collector_.allow_growth(runs.values->size(), size);
  if (runs.values->size() == 0 && indices.size() == 0) return densified(std::move(runs), size);

  if (entries.size() != 1 || type_of(indices).dtype != DType::I64 ||
      (listed != entries && listed != Shape{entries[0], shape.size()})) {
    throw damaged(model_.name, "the indices and values of the sparse tensor do not fit its shape");
  }
  runs.indices = {values_of(indices, type_of(indices))};
  runs.locate = locator({model_.name, runs.indices[0]},
                        listed == entries ? Shape{element_count(shape).value_or(0)} : shape);
  return densified(std::move(runs), size);
}

}  // namespace anyweights::onnx
