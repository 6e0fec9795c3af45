// Written by tests/releases/record.py. It compiles while the API of 46b63ff works.
// NOLINTBEGIN

#include <concepts>

#include "anyweights/anyweights.h"
#include "anyweights/bytes.h"
#include "anyweights/check.h"
#include "anyweights/checkpoint.h"
#include "anyweights/convert.h"
#include "anyweights/dtype.h"
#include "anyweights/edit.h"
#include "anyweights/error.h"
#include "anyweights/files.h"
#include "anyweights/report.h"
#include "anyweights/value.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace anyweights::release_46b63ff {

template <class T>
T some();

struct ErrorDetailsMembers : ErrorDetails {
  static_assert(std::convertible_to<decltype(ErrorDetails::hint)*, std::string*>);
  static_assert(std::convertible_to<decltype(ErrorDetails::rule)*, std::string*>);
  static_assert(std::convertible_to<decltype(ErrorDetails::path)*, std::string*>);
  static_assert(std::convertible_to<decltype(ErrorDetails::system_error)*, int*>);
  static_assert(sizeof(ErrorDetails{some<std::string>(), some<std::string>(), some<std::string>(),
                                    some<int>()}) > 0);
  static_assert(sizeof(ErrorDetails{.hint = some<std::string>(),
                                    .rule = some<std::string>(),
                                    .path = some<std::string>(),
                                    .system_error = some<int>()}) > 0);
};
struct ErrorMembers : Error {
  static_assert(sizeof(Error(some<Kind>(), some<const std::string&>())) > 0);
  static_assert(sizeof(Error(some<Kind>(), some<const std::string&>(), some<ErrorDetails>())) > 0);
  static_assert(std::convertible_to<decltype(some<const Error&>().kind()), Kind>);
  static_assert(std::convertible_to<decltype(some<const Error&>().hint()), const std::string&>);
  static_assert(std::convertible_to<decltype(some<const Error&>().details()), const ErrorDetails&>);
};
static_assert(static_cast<int>(Error::Kind::corrupt) == 0);
static_assert(static_cast<int>(Error::Kind::unsupported) == 1);
static_assert(static_cast<int>(Error::Kind::limit) == 2);
static_assert(static_cast<int>(Error::Kind::io) == 3);
static_assert(static_cast<int>(Error::Kind::usage) == 4);
static_assert(static_cast<int>(DType::UNKNOWN) == 0);
static_assert(static_cast<int>(DType::BOOL) == 1);
static_assert(static_cast<int>(DType::U8) == 2);
static_assert(static_cast<int>(DType::I8) == 3);
static_assert(static_cast<int>(DType::U16) == 4);
static_assert(static_cast<int>(DType::I16) == 5);
static_assert(static_cast<int>(DType::U32) == 6);
static_assert(static_cast<int>(DType::I32) == 7);
static_assert(static_cast<int>(DType::U64) == 8);
static_assert(static_cast<int>(DType::I64) == 9);
static_assert(static_cast<int>(DType::F4) == 10);
static_assert(static_cast<int>(DType::F6_E2M3) == 11);
static_assert(static_cast<int>(DType::F6_E3M2) == 12);
static_assert(static_cast<int>(DType::F8_E4M3) == 13);
static_assert(static_cast<int>(DType::F8_E5M2) == 14);
static_assert(static_cast<int>(DType::F8_E4M3FNUZ) == 15);
static_assert(static_cast<int>(DType::F8_E5M2FNUZ) == 16);
static_assert(static_cast<int>(DType::F8_E8M0) == 17);
static_assert(static_cast<int>(DType::F16) == 18);
static_assert(static_cast<int>(DType::BF16) == 19);
static_assert(static_cast<int>(DType::F32) == 20);
static_assert(static_cast<int>(DType::F64) == 21);
static_assert(static_cast<int>(DType::C32) == 22);
static_assert(static_cast<int>(DType::C64) == 23);
static_assert(static_cast<int>(DType::C128) == 24);
static_assert(static_cast<int>(DType::Q4_0) == 25);
static_assert(static_cast<int>(DType::Q4_1) == 26);
static_assert(static_cast<int>(DType::Q5_0) == 27);
static_assert(static_cast<int>(DType::Q5_1) == 28);
static_assert(static_cast<int>(DType::Q8_0) == 29);
static_assert(static_cast<int>(DType::Q8_1) == 30);
static_assert(static_cast<int>(DType::Q2_K) == 31);
static_assert(static_cast<int>(DType::Q3_K) == 32);
static_assert(static_cast<int>(DType::Q4_K) == 33);
static_assert(static_cast<int>(DType::Q5_K) == 34);
static_assert(static_cast<int>(DType::Q6_K) == 35);
static_assert(static_cast<int>(DType::Q8_K) == 36);
static_assert(static_cast<int>(DType::IQ1_S) == 37);
static_assert(static_cast<int>(DType::IQ1_M) == 38);
static_assert(static_cast<int>(DType::IQ2_XXS) == 39);
static_assert(static_cast<int>(DType::IQ2_XS) == 40);
static_assert(static_cast<int>(DType::IQ2_S) == 41);
static_assert(static_cast<int>(DType::IQ3_XXS) == 42);
static_assert(static_cast<int>(DType::IQ3_S) == 43);
static_assert(static_cast<int>(DType::IQ4_NL) == 44);
static_assert(static_cast<int>(DType::IQ4_XS) == 45);
static_assert(static_cast<int>(DType::TQ1_0) == 46);
static_assert(static_cast<int>(DType::TQ2_0) == 47);
static_assert(static_cast<int>(DType::MXFP4) == 48);
static_assert(static_cast<int>(DType::NVFP4) == 49);
static_assert(static_cast<int>(DType::Q1_0) == 50);
static_assert(static_cast<int>(DType::Q2_0) == 51);
struct DTypeInfoMembers : DTypeInfo {
  static_assert(std::convertible_to<decltype(DTypeInfo::dtype)*, DType*>);
  static_assert(std::convertible_to<decltype(DTypeInfo::name)*, std::string_view*>);
  static_assert(std::convertible_to<decltype(DTypeInfo::array_name)*, std::string_view*>);
  static_assert(std::convertible_to<decltype(DTypeInfo::kind)*, Kind*>);
  static_assert(std::convertible_to<decltype(DTypeInfo::block_elements)*, std::uint32_t*>);
  static_assert(std::convertible_to<decltype(DTypeInfo::block_bytes)*, std::uint32_t*>);
  static_assert(sizeof(DTypeInfo{some<DType>(), some<std::string_view>(), some<std::string_view>(),
                                 some<Kind>(), some<std::uint32_t>(), some<std::uint32_t>()}) > 0);
  static_assert(sizeof(DTypeInfo{.dtype = some<DType>(),
                                 .name = some<std::string_view>(),
                                 .array_name = some<std::string_view>(),
                                 .kind = some<Kind>(),
                                 .block_elements = some<std::uint32_t>(),
                                 .block_bytes = some<std::uint32_t>()}) > 0);
};
static_assert(static_cast<int>(DTypeInfo::Kind::opaque) == 0);
static_assert(static_cast<int>(DTypeInfo::Kind::boolean) == 1);
static_assert(static_cast<int>(DTypeInfo::Kind::integer) == 2);
static_assert(static_cast<int>(DTypeInfo::Kind::floating) == 3);
static_assert(static_cast<int>(DTypeInfo::Kind::complex) == 4);
static_assert(static_cast<int>(DTypeInfo::Kind::quantized) == 5);
static_assert(std::convertible_to<decltype(all_dtypes()), std::span<const DTypeInfo>>);
static_assert(std::convertible_to<decltype(info(some<DType>())), const DTypeInfo&>);
static_assert(
    std::convertible_to<decltype(parse_dtype(some<std::string_view>())), std::optional<DType>>);
static_assert(sizeof(Shape) > 0);
static_assert(std::convertible_to<decltype(element_count(some<const Shape&>())),
                                  std::optional<std::uint64_t>>);
static_assert(std::convertible_to<decltype(byte_count(some<DType>(), some<const Shape&>())),
                                  std::optional<std::uint64_t>>);
struct BufferMembers : Buffer {
  static_assert(std::convertible_to<decltype(Buffer::data)*, std::shared_ptr<std::byte>*>);
  static_assert(std::convertible_to<decltype(Buffer::size)*, std::size_t*>);
  static_assert(std::convertible_to<decltype(some<const Buffer&>().span()), std::span<std::byte>>);
  static_assert(sizeof(Buffer{some<std::shared_ptr<std::byte>>(), some<std::size_t>()}) > 0);
  static_assert(sizeof(Buffer{.data = some<std::shared_ptr<std::byte>>(),
                              .size = some<std::size_t>()}) > 0);
};
struct ExecutionMembers : Execution {
  static_assert(std::convertible_to<decltype(Execution::threads)*, unsigned int*>);
  static_assert(std::convertible_to<decltype(Execution::progress)*,
                                    std::function<void(std::uint64_t, std::uint64_t)>*>);
  static_assert(sizeof(Execution{some<unsigned int>(),
                                 some<std::function<void(std::uint64_t, std::uint64_t)>>()}) > 0);
  static_assert(sizeof(Execution{
                    .threads = some<unsigned int>(),
                    .progress = some<std::function<void(std::uint64_t, std::uint64_t)>>()}) > 0);
};
struct BytesMembers : Bytes {
  static_assert(std::convertible_to<decltype(some<const Bytes&>().size()), std::uint64_t>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().read(
                                        some<std::uint64_t>(), some<std::span<std::byte>>())),
                                    void>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().map()), std::optional<Buffer>>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().verify()), void>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().traits()), Traits>);
  static_assert(
      std::convertible_to<decltype(some<const Bytes&>().location()), std::optional<Location>>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().resident()), const std::byte*>);
  static_assert(std::convertible_to<decltype(some<const Bytes&>().absence()), const Error*>);
};
struct BytesTraitsMembers : Bytes::Traits {
  static_assert(std::convertible_to<decltype(Bytes::Traits::forward_only)*, bool*>);
  static_assert(std::convertible_to<decltype(Bytes::Traits::scattered)*, bool*>);
  static_assert(std::convertible_to<decltype(Bytes::Traits::checksummed)*, bool*>);
  static_assert(std::convertible_to<decltype(Bytes::Traits::remote)*, bool*>);
  static_assert(sizeof(Bytes::Traits{some<bool>(), some<bool>(), some<bool>(), some<bool>()}) > 0);
  static_assert(sizeof(Bytes::Traits{.forward_only = some<bool>(),
                                     .scattered = some<bool>(),
                                     .checksummed = some<bool>(),
                                     .remote = some<bool>()}) > 0);
};
struct BytesLocationMembers : Bytes::Location {
  static_assert(
      std::convertible_to<decltype(Bytes::Location::file)*, std::shared_ptr<const File>*>);
  static_assert(std::convertible_to<decltype(Bytes::Location::offset)*, std::uint64_t*>);
  static_assert(sizeof(Bytes::Location{some<std::shared_ptr<const File>>(),
                                       some<std::uint64_t>()}) > 0);
  static_assert(sizeof(Bytes::Location{.file = some<std::shared_ptr<const File>>(),
                                       .offset = some<std::uint64_t>()}) > 0);
};
static_assert(sizeof(BytesPtr) > 0);
static_assert(std::convertible_to<decltype(own_bytes(some<std::string>())), BytesPtr>);
static_assert(
    std::convertible_to<decltype(borrow_bytes(some<std::span<const std::byte>>())), BytesPtr>);
static_assert(std::convertible_to<decltype(borrow_bytes(some<std::span<const std::byte>>(),
                                                        some<std::shared_ptr<const void>>())),
                                  BytesPtr>);
struct TensorMembers : Tensor {
  static_assert(std::convertible_to<decltype(Tensor::name)*, std::string*>);
  static_assert(std::convertible_to<decltype(Tensor::dtype)*, DType*>);
  static_assert(std::convertible_to<decltype(Tensor::shape)*, Shape*>);
  static_assert(std::convertible_to<decltype(Tensor::data)*, BytesPtr*>);
  static_assert(
      std::convertible_to<decltype(Tensor::quantization)*, std::shared_ptr<const Quantization>*>);
  static_assert(sizeof(Tensor{some<std::string>(), some<DType>(), some<Shape>(), some<BytesPtr>(),
                              some<std::shared_ptr<const Quantization>>()}) > 0);
  static_assert(sizeof(Tensor{.name = some<std::string>(),
                              .dtype = some<DType>(),
                              .shape = some<Shape>(),
                              .data = some<BytesPtr>(),
                              .quantization = some<std::shared_ptr<const Quantization>>()}) > 0);
};
struct QuantizationMembers : Quantization {
  static_assert(std::convertible_to<decltype(Quantization::parameters)*, std::vector<Tensor>*>);
  static_assert(std::convertible_to<decltype(Quantization::real)*, Tensor*>);
  static_assert(sizeof(Quantization{some<std::vector<Tensor>>(), some<Tensor>()}) > 0);
  static_assert(sizeof(Quantization{.parameters = some<std::vector<Tensor>>(),
                                    .real = some<Tensor>()}) > 0);
};
struct TypedValueMembers : TypedValue {
  static_assert(std::convertible_to<decltype(TypedValue::dtype)*, DType*>);
  static_assert(std::convertible_to<decltype(TypedValue::is_list)*, bool*>);
  static_assert(std::convertible_to<decltype(TypedValue::items)*, Items*>);
  static_assert(sizeof(TypedValue{some<DType>(), some<bool>(), some<Items>()}) > 0);
  static_assert(sizeof(TypedValue{
                    .dtype = some<DType>(), .is_list = some<bool>(), .items = some<Items>()}) > 0);
};
static_assert(sizeof(TypedValue::Items) > 0);
struct MetadataMembers : Metadata {
  static_assert(std::convertible_to<decltype(Metadata::entries)*, std::vector<Entry>*>);
  static_assert(std::convertible_to<decltype(Metadata::declared)*, bool*>);
  static_assert(
      std::convertible_to<decltype(some<const Metadata&>().find(some<std::string_view>())),
                          const std::string*>);
  static_assert(
      std::convertible_to<
          decltype(some<Metadata&>().set(some<std::string_view>(), some<std::string>())), void>);
  static_assert(std::convertible_to<decltype(some<Metadata&>().set(some<Entry>())), void>);
  static_assert(
      std::convertible_to<decltype(some<Metadata&>().erase(some<std::string_view>())), void>);
  static_assert(sizeof(Metadata{some<std::vector<Entry>>(), some<bool>()}) > 0);
  static_assert(sizeof(Metadata{.entries = some<std::vector<Entry>>(), .declared = some<bool>()}) >
                0);
};
struct MetadataEntryMembers : Metadata::Entry {
  static_assert(std::convertible_to<decltype(Metadata::Entry::key)*, std::string*>);
  static_assert(std::convertible_to<decltype(Metadata::Entry::text)*, std::string*>);
  static_assert(
      std::convertible_to<decltype(Metadata::Entry::typed)*, std::shared_ptr<const TypedValue>*>);
  static_assert(sizeof(Metadata::Entry{some<std::string>(), some<std::string>(),
                                       some<std::shared_ptr<const TypedValue>>()}) > 0);
  static_assert(sizeof(Metadata::Entry{.key = some<std::string>(),
                                       .text = some<std::string>(),
                                       .typed = some<std::shared_ptr<const TypedValue>>()}) > 0);
};
struct GraphMembers : Graph {
  static_assert(std::convertible_to<decltype(Graph::producer)*, std::string*>);
  static_assert(std::convertible_to<decltype(Graph::inputs)*, std::vector<Port>*>);
  static_assert(std::convertible_to<decltype(Graph::outputs)*, std::vector<Port>*>);
  static_assert(
      std::convertible_to<decltype(Graph::operators)*, std::map<std::string, std::uint64_t>*>);
  static_assert(sizeof(Graph{some<std::string>(), some<std::vector<Port>>(),
                             some<std::vector<Port>>(),
                             some<std::map<std::string, std::uint64_t>>()}) > 0);
  static_assert(sizeof(Graph{.producer = some<std::string>(),
                             .inputs = some<std::vector<Port>>(),
                             .outputs = some<std::vector<Port>>(),
                             .operators = some<std::map<std::string, std::uint64_t>>()}) > 0);
};
struct GraphPortMembers : Graph::Port {
  static_assert(std::convertible_to<decltype(Graph::Port::name)*, std::string*>);
  static_assert(std::convertible_to<decltype(Graph::Port::type)*, std::string*>);
  static_assert(sizeof(Graph::Port{some<std::string>(), some<std::string>()}) > 0);
  static_assert(sizeof(Graph::Port{.name = some<std::string>(), .type = some<std::string>()}) > 0);
};
struct AttachmentMembers : Attachment {
  static_assert(std::convertible_to<decltype(Attachment::description)*, std::string*>);
  static_assert(std::convertible_to<decltype(Attachment::extensions)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(Attachment::data)*, BytesPtr*>);
  static_assert(sizeof(Attachment{some<std::string>(), some<std::vector<std::string>>(),
                                  some<BytesPtr>()}) > 0);
  static_assert(sizeof(Attachment{.description = some<std::string>(),
                                  .extensions = some<std::vector<std::string>>(),
                                  .data = some<BytesPtr>()}) > 0);
};
struct CheckpointMembers : Checkpoint {
  static_assert(std::convertible_to<decltype(Checkpoint::path)*, std::string*>);
  static_assert(std::convertible_to<decltype(Checkpoint::format)*, std::string*>);
  static_assert(std::convertible_to<decltype(Checkpoint::layout)*, std::string*>);
  static_assert(std::convertible_to<decltype(Checkpoint::files)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::tensors)*, std::vector<Tensor>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::metadata)*, Metadata*>);
  static_assert(std::convertible_to<decltype(Checkpoint::graph)*, std::optional<Graph>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::attachments)*, std::vector<Attachment>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::sealed)*, std::optional<Error>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::state)*, std::shared_ptr<const Value>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::extras)*, std::vector<std::string>*>);
  static_assert(
      std::convertible_to<decltype(Checkpoint::weights_root)*, std::optional<std::string>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::members)*, std::vector<BytesPtr>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::notes)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(Checkpoint::faults)*, std::vector<Error>*>);
  static_assert(std::convertible_to<
                decltype(some<const Checkpoint&>().at(some<std::string_view>())), const Tensor&>);
  static_assert(std::convertible_to<decltype(some<const Checkpoint&>().require_weights()), void>);
  static_assert(sizeof(Checkpoint{
                    some<std::string>(), some<std::string>(), some<std::string>(),
                    some<std::vector<std::string>>(), some<std::vector<Tensor>>(), some<Metadata>(),
                    some<std::optional<Graph>>(), some<std::vector<Attachment>>(),
                    some<std::optional<Error>>(), some<std::shared_ptr<const Value>>(),
                    some<std::vector<std::string>>(), some<std::optional<std::string>>(),
                    some<std::vector<BytesPtr>>(), some<std::vector<std::string>>(),
                    some<std::vector<Error>>()}) > 0);
  static_assert(sizeof(Checkpoint{.path = some<std::string>(),
                                  .format = some<std::string>(),
                                  .layout = some<std::string>(),
                                  .files = some<std::vector<std::string>>(),
                                  .tensors = some<std::vector<Tensor>>(),
                                  .metadata = some<Metadata>(),
                                  .graph = some<std::optional<Graph>>(),
                                  .attachments = some<std::vector<Attachment>>(),
                                  .sealed = some<std::optional<Error>>(),
                                  .state = some<std::shared_ptr<const Value>>(),
                                  .extras = some<std::vector<std::string>>(),
                                  .weights_root = some<std::optional<std::string>>(),
                                  .members = some<std::vector<BytesPtr>>(),
                                  .notes = some<std::vector<std::string>>(),
                                  .faults = some<std::vector<Error>>()}) > 0);
};
static_assert(std::convertible_to<decltype(find_ties(some<std::span<const Tensor>>())),
                                  std::vector<std::size_t>>);
struct RangeMembers : Range {
  static_assert(std::convertible_to<decltype(Range::start)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Range::count)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Range::step)*, std::int64_t*>);
  static_assert(sizeof(Range{some<std::uint64_t>(), some<std::uint64_t>(), some<std::int64_t>()}) >
                0);
  static_assert(sizeof(Range{.start = some<std::uint64_t>(),
                             .count = some<std::uint64_t>(),
                             .step = some<std::int64_t>()}) > 0);
};
static_assert(std::convertible_to<
              decltype(slice(some<const Tensor&>(), some<std::span<const Range>>())), Tensor>);
static_assert(
    std::convertible_to<decltype(load(some<std::span<const Tensor>>())), std::vector<Buffer>>);
static_assert(std::convertible_to<decltype(load(some<std::span<const Tensor>>(),
                                                some<const Execution&>(), some<bool>())),
                                  std::vector<Buffer>>);
static_assert(
    std::convertible_to<decltype(map(some<std::span<const Tensor>>())), std::vector<Buffer>>);
static_assert(std::convertible_to<decltype(map(some<std::span<const Tensor>>(),
                                               some<const Execution&>(), some<bool>())),
                                  std::vector<Buffer>>);
static_assert(std::convertible_to<decltype(read(some<const Tensor&>(), some<std::uint64_t>(),
                                                some<std::span<std::byte>>())),
                                  void>);
static_assert(
    std::convertible_to<decltype(read(some<const Tensor&>(), some<std::uint64_t>(),
                                      some<std::span<std::byte>>(), some<const Execution&>())),
                        void>);
struct ValueMembers : Value {
  static_assert(std::convertible_to<decltype(Value::content)*, Content*>);
  static_assert(
      std::convertible_to<decltype(some<const Value&>().find(some<std::string_view>())), Value*>);
  static_assert(sizeof(Value{some<Content>()}) > 0);
  static_assert(sizeof(Value{.content = some<Content>()}) > 0);
};
struct ValueNoneMembers : Value::None {};
struct ValueBigIntegerMembers : Value::BigInteger {
  static_assert(std::convertible_to<decltype(Value::BigInteger::bytes)*, std::string*>);
  static_assert(sizeof(Value::BigInteger{some<std::string>()}) > 0);
  static_assert(sizeof(Value::BigInteger{.bytes = some<std::string>()}) > 0);
};
struct ValueBlobMembers : Value::Blob {
  static_assert(std::convertible_to<decltype(Value::Blob::kind)*, Kind*>);
  static_assert(std::convertible_to<decltype(Value::Blob::data)*, BytesPtr*>);
  static_assert(sizeof(Value::Blob{some<Kind>(), some<BytesPtr>()}) > 0);
  static_assert(sizeof(Value::Blob{.kind = some<Kind>(), .data = some<BytesPtr>()}) > 0);
};
static_assert(static_cast<int>(Value::Blob::Kind::bytes) == 0);
static_assert(static_cast<int>(Value::Blob::Kind::bytearray) == 1);
static_assert(static_cast<int>(Value::Blob::Kind::text) == 2);
struct ValueListMembers : Value::List {
  static_assert(std::convertible_to<decltype(Value::List::kind)*, Kind*>);
  static_assert(std::convertible_to<decltype(Value::List::items)*, std::vector<Value*>*>);
  static_assert(sizeof(Value::List{some<Kind>(), some<std::vector<Value*>>()}) > 0);
  static_assert(sizeof(Value::List{.kind = some<Kind>(), .items = some<std::vector<Value*>>()}) >
                0);
};
static_assert(static_cast<int>(Value::List::Kind::list) == 0);
static_assert(static_cast<int>(Value::List::Kind::tuple) == 1);
static_assert(static_cast<int>(Value::List::Kind::set) == 2);
static_assert(static_cast<int>(Value::List::Kind::frozenset) == 3);
struct ValueMapMembers : Value::Map {
  static_assert(std::convertible_to<decltype(Value::Map::kind)*, Kind*>);
  static_assert(
      std::convertible_to<decltype(Value::Map::entries)*, std::vector<std::pair<Value*, Value*>>*>);
  static_assert(std::convertible_to<decltype(Value::Map::attributes)*, Value**>);
  static_assert(sizeof(Value::Map{some<Kind>(), some<std::vector<std::pair<Value*, Value*>>>(),
                                  some<Value*>()}) > 0);
  static_assert(sizeof(Value::Map{.kind = some<Kind>(),
                                  .entries = some<std::vector<std::pair<Value*, Value*>>>(),
                                  .attributes = some<Value*>()}) > 0);
};
static_assert(static_cast<int>(Value::Map::Kind::dict) == 0);
static_assert(static_cast<int>(Value::Map::Kind::ordered) == 1);
static_assert(static_cast<int>(Value::Map::Kind::counter) == 2);
struct ValueSymbolMembers : Value::Symbol {
  static_assert(std::convertible_to<decltype(Value::Symbol::name)*, std::string*>);
  static_assert(sizeof(Value::Symbol{some<std::string>()}) > 0);
  static_assert(sizeof(Value::Symbol{.name = some<std::string>()}) > 0);
};
struct ValueRecordMembers : Value::Record {
  static_assert(std::convertible_to<decltype(Value::Record::callable)*, Value**>);
  static_assert(std::convertible_to<decltype(Value::Record::arguments)*, Value**>);
  static_assert(std::convertible_to<decltype(Value::Record::keywords)*, Value**>);
  static_assert(std::convertible_to<decltype(Value::Record::state)*, Value**>);
  static_assert(std::convertible_to<decltype(Value::Record::items)*, Value**>);
  static_assert(std::convertible_to<decltype(Value::Record::entries)*, Value**>);
  static_assert(
      std::convertible_to<decltype(some<const Value::Record&>().type()), std::string_view>);
  static_assert(sizeof(Value::Record{some<Value*>(), some<Value*>(), some<Value*>(), some<Value*>(),
                                     some<Value*>(), some<Value*>()}) > 0);
  static_assert(sizeof(Value::Record{.callable = some<Value*>(),
                                     .arguments = some<Value*>(),
                                     .keywords = some<Value*>(),
                                     .state = some<Value*>(),
                                     .items = some<Value*>(),
                                     .entries = some<Value*>()}) > 0);
};
struct ValueArrayMembers : Value::Array {
  static_assert(
      std::convertible_to<decltype(Value::Array::tensor)*, std::shared_ptr<const Tensor>*>);
  static_assert(std::convertible_to<decltype(Value::Array::kind)*, Kind*>);
  static_assert(std::convertible_to<decltype(Value::Array::requires_grad)*, bool*>);
  static_assert(std::convertible_to<decltype(Value::Array::attributes)*, Value**>);
  static_assert(sizeof(Value::Array{some<std::shared_ptr<const Tensor>>(), some<Kind>(),
                                    some<bool>(), some<Value*>()}) > 0);
  static_assert(sizeof(Value::Array{.tensor = some<std::shared_ptr<const Tensor>>(),
                                    .kind = some<Kind>(),
                                    .requires_grad = some<bool>(),
                                    .attributes = some<Value*>()}) > 0);
};
static_assert(static_cast<int>(Value::Array::Kind::tensor) == 0);
static_assert(static_cast<int>(Value::Array::Kind::parameter) == 1);
static_assert(static_cast<int>(Value::Array::Kind::numpy_array) == 2);
static_assert(static_cast<int>(Value::Array::Kind::numpy_scalar) == 3);
static_assert(sizeof(Value::Content) > 0);
static_assert(std::convertible_to<decltype(version()), std::string_view>);
struct LimitsMembers : Limits {
  static_assert(std::convertible_to<decltype(Limits::header_bytes)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::rank)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::depth)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::objects)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::expanded_bytes)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::tensors)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Limits::compression_ratio)*, std::uint64_t*>);
  static_assert(
      std::convertible_to<
          decltype(some<Limits&>().set(some<std::string_view>(), some<std::uint64_t>())), void>);
  static_assert(sizeof(Limits{some<std::uint64_t>(), some<std::uint64_t>(), some<std::uint64_t>(),
                              some<std::uint64_t>(), some<std::uint64_t>(), some<std::uint64_t>(),
                              some<std::uint64_t>()}) > 0);
  static_assert(sizeof(Limits{.header_bytes = some<std::uint64_t>(),
                              .rank = some<std::uint64_t>(),
                              .depth = some<std::uint64_t>(),
                              .objects = some<std::uint64_t>(),
                              .expanded_bytes = some<std::uint64_t>(),
                              .tensors = some<std::uint64_t>(),
                              .compression_ratio = some<std::uint64_t>()}) > 0);
};
struct FindingMembers : Finding {
  static_assert(std::convertible_to<decltype(Finding::kind)*, Kind*>);
  static_assert(std::convertible_to<decltype(Finding::name)*, std::string*>);
  static_assert(std::convertible_to<decltype(Finding::what)*, std::string*>);
  static_assert(sizeof(Finding{some<Kind>(), some<std::string>(), some<std::string>()}) > 0);
  static_assert(sizeof(Finding{.kind = some<Kind>(),
                               .name = some<std::string>(),
                               .what = some<std::string>()}) > 0);
};
static_assert(static_cast<int>(Finding::Kind::code) == 0);
static_assert(static_cast<int>(Finding::Kind::framework_code) == 1);
static_assert(static_cast<int>(Finding::Kind::unread) == 2);
struct OpenOptionsMembers : OpenOptions {
  static_assert(std::convertible_to<decltype(OpenOptions::limits)*, Limits*>);
  static_assert(std::convertible_to<decltype(OpenOptions::tolerate_damage)*, bool*>);
  static_assert(
      std::convertible_to<decltype(OpenOptions::on_finding)*, std::function<void(Finding)>*>);
  static_assert(sizeof(OpenOptions{some<Limits>(), some<bool>(),
                                   some<std::function<void(Finding)>>()}) > 0);
  static_assert(sizeof(OpenOptions{.limits = some<Limits>(),
                                   .tolerate_damage = some<bool>(),
                                   .on_finding = some<std::function<void(Finding)>>()}) > 0);
};
static_assert(std::convertible_to<decltype(open(some<const std::string&>())), Checkpoint>);
static_assert(std::convertible_to<
              decltype(open(some<const std::string&>(), some<const OpenOptions&>())), Checkpoint>);
static_assert(
    std::convertible_to<decltype(open(some<BytesPtr>(), some<const std::string&>())), Checkpoint>);
static_assert(std::convertible_to<decltype(open(some<BytesPtr>(), some<const std::string&>(),
                                                some<const OpenOptions&>())),
                                  Checkpoint>);
static_assert(static_cast<int>(Tied::copy) == 0);
static_assert(static_cast<int>(Tied::once) == 1);
struct TeamMembers : Team {
  static_assert(std::convertible_to<decltype(Team::rank)*, unsigned int*>);
  static_assert(std::convertible_to<decltype(Team::size)*, unsigned int*>);
  static_assert(std::convertible_to<decltype(Team::exchange)*,
                                    std::function<std::vector<std::string>(const std::string&)>*>);
  static_assert(sizeof(Team{some<unsigned int>(), some<unsigned int>(),
                            some<std::function<std::vector<std::string>(const std::string&)>>()}) >
                0);
  static_assert(
      sizeof(Team{
          .rank = some<unsigned int>(),
          .size = some<unsigned int>(),
          .exchange = some<std::function<std::vector<std::string>(const std::string&)>>()}) > 0);
};
struct SaveOptionsMembers : SaveOptions {
  static_assert(std::convertible_to<decltype(SaveOptions::format)*, std::string*>);
  static_assert(std::convertible_to<decltype(SaveOptions::max_shard_size)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(SaveOptions::tied)*, Tied*>);
  static_assert(std::convertible_to<decltype(SaveOptions::force)*, bool*>);
  static_assert(std::convertible_to<decltype(SaveOptions::sync)*, bool*>);
  static_assert(std::convertible_to<decltype(SaveOptions::dry_run)*, bool*>);
  static_assert(std::convertible_to<decltype(SaveOptions::execution)*, Execution*>);
  static_assert(std::convertible_to<decltype(SaveOptions::checksum)*, bool*>);
  static_assert(std::convertible_to<decltype(SaveOptions::team)*, std::optional<Team>*>);
  static_assert(sizeof(SaveOptions{some<std::string>(), some<std::uint64_t>(), some<Tied>(),
                                   some<bool>(), some<bool>(), some<bool>(), some<Execution>(),
                                   some<bool>(), some<std::optional<Team>>()}) > 0);
  static_assert(sizeof(SaveOptions{.format = some<std::string>(),
                                   .max_shard_size = some<std::uint64_t>(),
                                   .tied = some<Tied>(),
                                   .force = some<bool>(),
                                   .sync = some<bool>(),
                                   .dry_run = some<bool>(),
                                   .execution = some<Execution>(),
                                   .checksum = some<bool>(),
                                   .team = some<std::optional<Team>>()}) > 0);
};
struct SavedFileMembers : SavedFile {
  static_assert(std::convertible_to<decltype(SavedFile::path)*, std::string*>);
  static_assert(std::convertible_to<decltype(SavedFile::bytes)*, std::uint64_t*>);
  static_assert(sizeof(SavedFile{some<std::string>(), some<std::uint64_t>()}) > 0);
  static_assert(sizeof(SavedFile{.path = some<std::string>(), .bytes = some<std::uint64_t>()}) > 0);
};
static_assert(
    std::convertible_to<decltype(save(some<const Checkpoint&>(), some<const std::string&>())),
                        std::vector<SavedFile>>);
static_assert(
    std::convertible_to<decltype(save(some<const Checkpoint&>(), some<const std::string&>(),
                                      some<const SaveOptions&>())),
                        std::vector<SavedFile>>);
struct WriterMembers : Writer {
  static_assert(sizeof(Writer(some<std::string>())) > 0);
  static_assert(sizeof(Writer(some<std::string>(), some<SaveOptions>())) > 0);
  static_assert(sizeof(Writer(some<Writer&&>())) > 0);
  static_assert(std::convertible_to<decltype(some<Writer&>().add(some<const Tensor&>())), void>);
  static_assert(std::convertible_to<decltype(some<Writer&>().finish()), std::vector<SavedFile>>);
  static_assert(std::convertible_to<decltype(some<Writer&>().finish(some<const Metadata&>())),
                                    std::vector<SavedFile>>);
};
struct FormatInfoMembers : FormatInfo {
  static_assert(std::convertible_to<decltype(FormatInfo::name)*, std::string_view*>);
  static_assert(std::convertible_to<decltype(FormatInfo::description)*, std::string_view*>);
  static_assert(
      std::convertible_to<decltype(FormatInfo::extensions)*, std::vector<std::string_view>*>);
  static_assert(std::convertible_to<decltype(FormatInfo::writable)*, bool*>);
  static_assert(sizeof(FormatInfo{some<std::string_view>(), some<std::string_view>(),
                                  some<std::vector<std::string_view>>(), some<bool>()}) > 0);
  static_assert(sizeof(FormatInfo{.name = some<std::string_view>(),
                                  .description = some<std::string_view>(),
                                  .extensions = some<std::vector<std::string_view>>(),
                                  .writable = some<bool>()}) > 0);
};
static_assert(std::convertible_to<decltype(formats()), std::vector<FormatInfo>>);
struct RenameMembers : Rename {
  static_assert(std::convertible_to<decltype(Rename::pattern)*, std::string*>);
  static_assert(std::convertible_to<decltype(Rename::text)*, std::string*>);
  static_assert(
      std::convertible_to<decltype(some<Rename&>().parse(some<std::string_view>())), Rename>);
  static_assert(sizeof(Rename{some<std::string>(), some<std::string>()}) > 0);
  static_assert(sizeof(Rename{.pattern = some<std::string>(), .text = some<std::string>()}) > 0);
};
struct SelectionMembers : Selection {
  static_assert(std::convertible_to<decltype(Selection::root)*, std::string*>);
  static_assert(std::convertible_to<decltype(Selection::select)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(Selection::exclude)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(Selection::rename)*, std::vector<Rename>*>);
  static_assert(sizeof(Selection{some<std::string>(), some<std::vector<std::string>>(),
                                 some<std::vector<std::string>>(), some<std::vector<Rename>>()}) >
                0);
  static_assert(sizeof(Selection{.root = some<std::string>(),
                                 .select = some<std::vector<std::string>>(),
                                 .exclude = some<std::vector<std::string>>(),
                                 .rename = some<std::vector<Rename>>()}) > 0);
};
static_assert(std::convertible_to<decltype(select(some<Checkpoint>(), some<const Selection&>())),
                                  Checkpoint>);
static_assert(std::convertible_to<decltype(select_both(some<Checkpoint>(), some<Checkpoint>(),
                                                       some<const Selection&>())),
                                  std::pair<Checkpoint, Checkpoint>>);
static_assert(
    std::convertible_to<decltype(spell_out_quantization(some<Checkpoint>())), Checkpoint>);
static_assert(std::convertible_to<decltype(dequantize(some<Checkpoint>())), Checkpoint>);
static_assert(std::convertible_to<decltype(cast(some<const Tensor&>(), some<DType>())), Tensor>);
static_assert(
    std::convertible_to<decltype(quantize(some<const Tensor&>(), some<DType>())), Tensor>);
static_assert(std::convertible_to<decltype(quantize(some<const Tensor&>(), some<DType>(),
                                                    some<std::vector<float>>())),
                                  Tensor>);
static_assert(std::convertible_to<decltype(parse_size(some<std::string_view>())), std::uint64_t>);
struct TensorTypeMembers : TensorType {
  static_assert(std::convertible_to<decltype(TensorType::glob)*, std::string*>);
  static_assert(std::convertible_to<decltype(TensorType::dtype)*, DType*>);
  static_assert(std::convertible_to<decltype(some<TensorType&>().parse(some<std::string_view>())),
                                    TensorType>);
  static_assert(sizeof(TensorType{some<std::string>(), some<DType>()}) > 0);
  static_assert(sizeof(TensorType{.glob = some<std::string>(), .dtype = some<DType>()}) > 0);
};
struct GgufOptionsMembers : GgufOptions {
  static_assert(std::convertible_to<decltype(GgufOptions::quantize)*, std::string*>);
  static_assert(std::convertible_to<decltype(GgufOptions::pure)*, bool*>);
  static_assert(
      std::convertible_to<decltype(GgufOptions::tensor_types)*, std::vector<TensorType>*>);
  static_assert(std::convertible_to<decltype(GgufOptions::imatrix)*, std::string*>);
  static_assert(std::convertible_to<decltype(GgufOptions::pre_tokenizer)*, std::string*>);
  static_assert(sizeof(GgufOptions{some<std::string>(), some<bool>(),
                                   some<std::vector<TensorType>>(), some<std::string>(),
                                   some<std::string>()}) > 0);
  static_assert(sizeof(GgufOptions{.quantize = some<std::string>(),
                                   .pure = some<bool>(),
                                   .tensor_types = some<std::vector<TensorType>>(),
                                   .imatrix = some<std::string>(),
                                   .pre_tokenizer = some<std::string>()}) > 0);
};
struct IntoOptionsMembers : IntoOptions {
  static_assert(std::convertible_to<decltype(IntoOptions::model)*, std::string*>);
  static_assert(std::convertible_to<decltype(IntoOptions::match_dtypes)*, bool*>);
  static_assert(std::convertible_to<decltype(IntoOptions::external_data)*, std::string*>);
  static_assert(std::convertible_to<decltype(IntoOptions::inline_data)*, bool*>);
  static_assert(sizeof(IntoOptions{some<std::string>(), some<bool>(), some<std::string>(),
                                   some<bool>()}) > 0);
  static_assert(sizeof(IntoOptions{.model = some<std::string>(),
                                   .match_dtypes = some<bool>(),
                                   .external_data = some<std::string>(),
                                   .inline_data = some<bool>()}) > 0);
};
struct ConvertOptionsMembers : ConvertOptions {
  static_assert(std::convertible_to<decltype(ConvertOptions::open)*, OpenOptions*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::selection)*, Selection*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::dtype)*, std::optional<DType>*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::skip_unsupported)*, bool*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::save)*, SaveOptions*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::dequantize)*, bool*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::gguf)*, GgufOptions*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::into)*, IntoOptions*>);
  static_assert(std::convertible_to<decltype(ConvertOptions::salvage)*, bool*>);
  static_assert(sizeof(ConvertOptions{some<OpenOptions>(), some<Selection>(),
                                      some<std::optional<DType>>(), some<bool>(),
                                      some<SaveOptions>(), some<bool>(), some<GgufOptions>(),
                                      some<IntoOptions>(), some<bool>()}) > 0);
  static_assert(sizeof(ConvertOptions{.open = some<OpenOptions>(),
                                      .selection = some<Selection>(),
                                      .dtype = some<std::optional<DType>>(),
                                      .skip_unsupported = some<bool>(),
                                      .save = some<SaveOptions>(),
                                      .dequantize = some<bool>(),
                                      .gguf = some<GgufOptions>(),
                                      .into = some<IntoOptions>(),
                                      .salvage = some<bool>()}) > 0);
};
struct ConvertReportMembers : ConvertReport {
  static_assert(std::convertible_to<decltype(ConvertReport::tensors)*, std::vector<Tensor>*>);
  static_assert(std::convertible_to<decltype(ConvertReport::files)*, std::vector<SavedFile>*>);
  static_assert(std::convertible_to<decltype(ConvertReport::overflows)*, std::vector<Overflow>*>);
  static_assert(std::convertible_to<decltype(ConvertReport::notes)*, std::vector<std::string>*>);
  static_assert(
      std::convertible_to<decltype(ConvertReport::weights_root)*, std::optional<std::string>*>);
  static_assert(std::convertible_to<decltype(ConvertReport::lost)*, std::vector<std::string>*>);
  static_assert(sizeof(ConvertReport{
                    some<std::vector<Tensor>>(), some<std::vector<SavedFile>>(),
                    some<std::vector<Overflow>>(), some<std::vector<std::string>>(),
                    some<std::optional<std::string>>(), some<std::vector<std::string>>()}) > 0);
  static_assert(sizeof(ConvertReport{.tensors = some<std::vector<Tensor>>(),
                                     .files = some<std::vector<SavedFile>>(),
                                     .overflows = some<std::vector<Overflow>>(),
                                     .notes = some<std::vector<std::string>>(),
                                     .weights_root = some<std::optional<std::string>>(),
                                     .lost = some<std::vector<std::string>>()}) > 0);
};
struct ConvertReportOverflowMembers : ConvertReport::Overflow {
  static_assert(std::convertible_to<decltype(ConvertReport::Overflow::name)*, std::string*>);
  static_assert(std::convertible_to<decltype(ConvertReport::Overflow::count)*, std::uint64_t*>);
  static_assert(sizeof(ConvertReport::Overflow{some<std::string>(), some<std::uint64_t>()}) > 0);
  static_assert(sizeof(ConvertReport::Overflow{.name = some<std::string>(),
                                               .count = some<std::uint64_t>()}) > 0);
};
static_assert(
    std::convertible_to<decltype(convert(some<const std::string&>(), some<const std::string&>())),
                        ConvertReport>);
static_assert(
    std::convertible_to<decltype(convert(some<const std::string&>(), some<const std::string&>(),
                                         some<const ConvertOptions&>())),
                        ConvertReport>);
struct VerifyReportMembers : VerifyReport {
  static_assert(std::convertible_to<decltype(VerifyReport::format)*, std::string*>);
  static_assert(std::convertible_to<decltype(VerifyReport::tensors)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(VerifyReport::bytes)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(VerifyReport::checksummed)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(VerifyReport::problems)*, std::vector<Problem>*>);
  static_assert(std::convertible_to<decltype(VerifyReport::notes)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(some<const VerifyReport&>().ok()), bool>);
  static_assert(sizeof(VerifyReport{some<std::string>(), some<std::uint64_t>(),
                                    some<std::uint64_t>(), some<std::uint64_t>(),
                                    some<std::vector<Problem>>(),
                                    some<std::vector<std::string>>()}) > 0);
  static_assert(sizeof(VerifyReport{.format = some<std::string>(),
                                    .tensors = some<std::uint64_t>(),
                                    .bytes = some<std::uint64_t>(),
                                    .checksummed = some<std::uint64_t>(),
                                    .problems = some<std::vector<Problem>>(),
                                    .notes = some<std::vector<std::string>>()}) > 0);
};
struct VerifyReportProblemMembers : VerifyReport::Problem {
  static_assert(std::convertible_to<decltype(VerifyReport::Problem::tensor)*, std::string*>);
  static_assert(std::convertible_to<decltype(VerifyReport::Problem::message)*, std::string*>);
  static_assert(std::convertible_to<decltype(VerifyReport::Problem::hint)*, std::string*>);
  static_assert(std::convertible_to<decltype(VerifyReport::Problem::nans)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(VerifyReport::Problem::infinities)*, std::uint64_t*>);
  static_assert(sizeof(VerifyReport::Problem{some<std::string>(), some<std::string>(),
                                             some<std::string>(), some<std::uint64_t>(),
                                             some<std::uint64_t>()}) > 0);
  static_assert(sizeof(VerifyReport::Problem{.tensor = some<std::string>(),
                                             .message = some<std::string>(),
                                             .hint = some<std::string>(),
                                             .nans = some<std::uint64_t>(),
                                             .infinities = some<std::uint64_t>()}) > 0);
};
static_assert(std::convertible_to<decltype(verify(some<const std::string&>())), VerifyReport>);
static_assert(std::convertible_to<decltype(verify(some<const std::string&>(), some<const Limits&>(),
                                                  some<const Execution&>(), some<bool>())),
                                  VerifyReport>);
struct HistogramMembers : Histogram {
  static_assert(std::convertible_to<decltype(Histogram::start)*, double*>);
  static_assert(std::convertible_to<decltype(Histogram::width)*, double*>);
  static_assert(std::convertible_to<decltype(Histogram::counts)*, std::vector<std::uint64_t>*>);
  static_assert(sizeof(Histogram{some<double>(), some<double>(),
                                 some<std::vector<std::uint64_t>>()}) > 0);
  static_assert(sizeof(Histogram{.start = some<double>(),
                                 .width = some<double>(),
                                 .counts = some<std::vector<std::uint64_t>>()}) > 0);
};
struct StatisticsMembers : Statistics {
  static_assert(std::convertible_to<decltype(Statistics::count)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Statistics::zeros)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Statistics::nans)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Statistics::infinities)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(Statistics::minimum)*, double*>);
  static_assert(std::convertible_to<decltype(Statistics::maximum)*, double*>);
  static_assert(std::convertible_to<decltype(Statistics::mean)*, double*>);
  static_assert(std::convertible_to<decltype(Statistics::deviation)*, double*>);
  static_assert(std::convertible_to<decltype(Statistics::histogram)*, Histogram*>);
  static_assert(sizeof(Statistics{some<std::uint64_t>(), some<std::uint64_t>(),
                                  some<std::uint64_t>(), some<std::uint64_t>(), some<double>(),
                                  some<double>(), some<double>(), some<double>(),
                                  some<Histogram>()}) > 0);
  static_assert(sizeof(Statistics{.count = some<std::uint64_t>(),
                                  .zeros = some<std::uint64_t>(),
                                  .nans = some<std::uint64_t>(),
                                  .infinities = some<std::uint64_t>(),
                                  .minimum = some<double>(),
                                  .maximum = some<double>(),
                                  .mean = some<double>(),
                                  .deviation = some<double>(),
                                  .histogram = some<Histogram>()}) > 0);
};
static_assert(std::convertible_to<decltype(statistics(some<std::span<const Tensor>>())),
                                  std::vector<std::optional<Statistics>>>);
static_assert(std::convertible_to<decltype(statistics(some<std::span<const Tensor>>(),
                                                      some<const Execution&>())),
                                  std::vector<std::optional<Statistics>>>);
struct ScanReportMembers : ScanReport {
  static_assert(std::convertible_to<decltype(ScanReport::path)*, std::string*>);
  static_assert(std::convertible_to<decltype(ScanReport::format)*, std::string*>);
  static_assert(std::convertible_to<decltype(ScanReport::findings)*, std::vector<Finding>*>);
  static_assert(std::convertible_to<decltype(some<const ScanReport&>().verdict()), Verdict>);
  static_assert(sizeof(ScanReport{some<std::string>(), some<std::string>(),
                                  some<std::vector<Finding>>()}) > 0);
  static_assert(sizeof(ScanReport{.path = some<std::string>(),
                                  .format = some<std::string>(),
                                  .findings = some<std::vector<Finding>>()}) > 0);
};
static_assert(static_cast<int>(ScanReport::Verdict::data_only) == 0);
static_assert(static_cast<int>(ScanReport::Verdict::would_run_code) == 1);
static_assert(static_cast<int>(ScanReport::Verdict::not_read_in_full) == 2);
static_assert(std::convertible_to<decltype(name_of(some<Finding::Kind>())), std::string_view>);
static_assert(
    std::convertible_to<decltype(name_of(some<ScanReport::Verdict>())), std::string_view>);
static_assert(
    std::convertible_to<decltype(scan(some<const std::string&>())), std::vector<ScanReport>>);
static_assert(std::convertible_to<decltype(scan(some<const std::string&>(), some<const Limits&>(),
                                                some<const Execution&>())),
                                  std::vector<ScanReport>>);
static_assert(std::convertible_to<decltype(sha256(some<std::span<const Tensor>>())),
                                  std::vector<std::string>>);
static_assert(
    std::convertible_to<decltype(sha256(some<std::span<const Tensor>>(), some<const Execution&>())),
                        std::vector<std::string>>);
static_assert(std::convertible_to<decltype(model_digest(some<std::span<const Tensor>>(),
                                                        some<std::span<const std::string>>())),
                                  std::string>);
struct DiffOptionsMembers : DiffOptions {
  static_assert(std::convertible_to<decltype(DiffOptions::atol)*, double*>);
  static_assert(std::convertible_to<decltype(DiffOptions::rtol)*, double*>);
  static_assert(std::convertible_to<decltype(DiffOptions::by)*, By*>);
  static_assert(std::convertible_to<decltype(DiffOptions::execution)*, Execution*>);
  static_assert(sizeof(DiffOptions{some<double>(), some<double>(), some<By>(), some<Execution>()}) >
                0);
  static_assert(sizeof(DiffOptions{.atol = some<double>(),
                                   .rtol = some<double>(),
                                   .by = some<By>(),
                                   .execution = some<Execution>()}) > 0);
};
static_assert(static_cast<int>(DiffOptions::By::name) == 0);
static_assert(static_cast<int>(DiffOptions::By::value) == 1);
struct TensorDiffMembers : TensorDiff {
  static_assert(std::convertible_to<decltype(TensorDiff::a)*, Tensor*>);
  static_assert(std::convertible_to<decltype(TensorDiff::b)*, Tensor*>);
  static_assert(std::convertible_to<decltype(TensorDiff::status)*, Status*>);
  static_assert(std::convertible_to<decltype(TensorDiff::reason)*, std::string*>);
  static_assert(std::convertible_to<decltype(TensorDiff::transposed)*, bool*>);
  static_assert(std::convertible_to<decltype(TensorDiff::mismatches)*, std::uint64_t*>);
  static_assert(std::convertible_to<decltype(TensorDiff::max_error)*, double*>);
  static_assert(std::convertible_to<decltype(TensorDiff::relative_error)*, double*>);
  static_assert(std::convertible_to<decltype(TensorDiff::cosine)*, double*>);
  static_assert(std::convertible_to<decltype(some<const TensorDiff&>().agrees()), bool>);
  static_assert(sizeof(TensorDiff{some<Tensor>(), some<Tensor>(), some<Status>(),
                                  some<std::string>(), some<bool>(), some<std::uint64_t>(),
                                  some<double>(), some<double>(), some<double>()}) > 0);
  static_assert(sizeof(TensorDiff{.a = some<Tensor>(),
                                  .b = some<Tensor>(),
                                  .status = some<Status>(),
                                  .reason = some<std::string>(),
                                  .transposed = some<bool>(),
                                  .mismatches = some<std::uint64_t>(),
                                  .max_error = some<double>(),
                                  .relative_error = some<double>(),
                                  .cosine = some<double>()}) > 0);
};
static_assert(static_cast<int>(TensorDiff::Status::equal) == 0);
static_assert(static_cast<int>(TensorDiff::Status::close) == 1);
static_assert(static_cast<int>(TensorDiff::Status::different) == 2);
static_assert(static_cast<int>(TensorDiff::Status::shape) == 3);
static_assert(static_cast<int>(TensorDiff::Status::incomparable) == 4);
static_assert(std::convertible_to<decltype(name_of(some<TensorDiff::Status>())), std::string_view>);
struct DiffReportMembers : DiffReport {
  static_assert(std::convertible_to<decltype(DiffReport::pairs)*, std::vector<TensorDiff>*>);
  static_assert(std::convertible_to<decltype(DiffReport::only_in_a)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(DiffReport::only_in_b)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(DiffReport::notes)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(some<const DiffReport&>().same()), bool>);
  static_assert(sizeof(DiffReport{some<std::vector<TensorDiff>>(), some<std::vector<std::string>>(),
                                  some<std::vector<std::string>>(),
                                  some<std::vector<std::string>>()}) > 0);
  static_assert(sizeof(DiffReport{.pairs = some<std::vector<TensorDiff>>(),
                                  .only_in_a = some<std::vector<std::string>>(),
                                  .only_in_b = some<std::vector<std::string>>(),
                                  .notes = some<std::vector<std::string>>()}) > 0);
};
static_assert(std::convertible_to<
              decltype(diff(some<const Checkpoint&>(), some<const Checkpoint&>())), DiffReport>);
static_assert(
    std::convertible_to<decltype(diff(some<const Checkpoint&>(), some<const Checkpoint&>(),
                                      some<const DiffOptions&>())),
                        DiffReport>);
struct ReportFileMembers : ReportFile {
  static_assert(sizeof(ReportFile(some<std::string>())) > 0);
  static_assert(sizeof(ReportFile(some<std::string>(), some<bool>())) > 0);
  static_assert(std::convertible_to<decltype(some<const ReportFile&>().write(
                                        some<const std::string&>(), some<const Checkpoint&>(),
                                        some<std::span<const std::optional<Statistics>>>())),
                                    void>);
  static_assert(std::convertible_to<decltype(some<const ReportFile&>().write(
                                        some<const std::string&>(), some<const Checkpoint&>(),
                                        some<std::span<const std::optional<Statistics>>>(),
                                        some<const Limits&>(), some<const Execution&>())),
                                    void>);
  static_assert(std::convertible_to<decltype(some<const ReportFile&>().write(
                                        some<const DiffReport&>(), some<const std::string&>(),
                                        some<const std::string&>())),
                                    void>);
};
struct SettingMembers : Setting {
  static_assert(std::convertible_to<decltype(Setting::key)*, std::string*>);
  static_assert(std::convertible_to<decltype(Setting::value)*, std::string*>);
  static_assert(std::convertible_to<decltype(Setting::type)*, std::string*>);
  static_assert(std::convertible_to<decltype(Setting::is_text)*, bool*>);
  static_assert(
      std::convertible_to<decltype(some<Setting&>().parse(some<std::string_view>())), Setting>);
  static_assert(std::convertible_to<decltype(some<const Setting&>().with_file()), Setting>);
  static_assert(std::convertible_to<
                decltype(some<const Setting&>().with_file(some<const Limits&>())), Setting>);
  static_assert(sizeof(Setting{some<std::string>(), some<std::string>(), some<std::string>(),
                               some<bool>()}) > 0);
  static_assert(sizeof(Setting{.key = some<std::string>(),
                               .value = some<std::string>(),
                               .type = some<std::string>(),
                               .is_text = some<bool>()}) > 0);
};
struct EditOptionsMembers : EditOptions {
  static_assert(std::convertible_to<decltype(EditOptions::set)*, std::vector<Setting>*>);
  static_assert(std::convertible_to<decltype(EditOptions::unset)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(EditOptions::output)*, std::string*>);
  static_assert(std::convertible_to<decltype(EditOptions::force)*, bool*>);
  static_assert(std::convertible_to<decltype(EditOptions::dry_run)*, bool*>);
  static_assert(std::convertible_to<decltype(EditOptions::limits)*, Limits*>);
  static_assert(std::convertible_to<decltype(EditOptions::execution)*, Execution*>);
  static_assert(sizeof(EditOptions{some<std::vector<Setting>>(), some<std::vector<std::string>>(),
                                   some<std::string>(), some<bool>(), some<bool>(), some<Limits>(),
                                   some<Execution>()}) > 0);
  static_assert(sizeof(EditOptions{.set = some<std::vector<Setting>>(),
                                   .unset = some<std::vector<std::string>>(),
                                   .output = some<std::string>(),
                                   .force = some<bool>(),
                                   .dry_run = some<bool>(),
                                   .limits = some<Limits>(),
                                   .execution = some<Execution>()}) > 0);
};
struct EditReportMembers : EditReport {
  static_assert(std::convertible_to<decltype(EditReport::path)*, std::string*>);
  static_assert(std::convertible_to<decltype(EditReport::set)*, Metadata*>);
  static_assert(std::convertible_to<decltype(EditReport::removed)*, std::vector<std::string>*>);
  static_assert(std::convertible_to<decltype(EditReport::notes)*, std::vector<std::string>*>);
  static_assert(sizeof(EditReport{some<std::string>(), some<Metadata>(),
                                  some<std::vector<std::string>>(),
                                  some<std::vector<std::string>>()}) > 0);
  static_assert(sizeof(EditReport{.path = some<std::string>(),
                                  .set = some<Metadata>(),
                                  .removed = some<std::vector<std::string>>(),
                                  .notes = some<std::vector<std::string>>()}) > 0);
};
static_assert(std::convertible_to<
              decltype(edit(some<const std::string&>(), some<const EditOptions&>())), EditReport>);

}  // namespace anyweights::release_46b63ff
// NOLINTEND
