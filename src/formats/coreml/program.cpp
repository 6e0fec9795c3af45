#include "formats/coreml/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/limits.h"
#include "io/cursor.h"
#include "views/elementwise.h"

namespace anyweights::coreml {
namespace {

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"bool", 1, 0, DType::BOOL, 8},
    {"string", 2},
    {"fp16", 10, 1, DType::F16, 16},
    {"fp32", 11, 2, DType::F32, 32},
    {"fp64", 12, 0, DType::F64, 64},
    {"bf16", 13, 5, DType::BF16, 16},
    {"int8", 21, 4, DType::I8, 8},
    {"int16", 22, 6, DType::I16, 16},
    {"int32", 23, 14, DType::I32, 32},
    {"int64", 24, 0, DType::I64, 64},
    {"int4", 25, 8, DType::I8, 4},
    {"uint8", 31, 3, DType::U8, 8},
    {"uint16", 32, 7, DType::U16, 16},
    {"uint32", 33, 15, DType::U32, 32},
    {"uint64", 34, 0, DType::U64, 64},
    {"uint4", 35, 11, DType::U8, 4},
    {"uint2", 36, 10, DType::U8, 2},
    {"uint1", 37, 9, DType::U8, 1},
    {"uint6", 38, 13, DType::U8, 6},
    {"uint3", 39, 12, DType::U8, 3},
    {"fp8e4m3fn", 40, 16, DType::F8_E4M3, 8},
    {"fp8e5m2", 41, 17, DType::F8_E5M2, 8},
});

constexpr std::string_view kModelFolder = "@model_path/";
constexpr std::uint32_t kWeightFileVersion = 2;
constexpr std::uint32_t kRecordMarker = 0xDEADBEEF;

const Argument* find_argument(const Operation& operation, std::string_view key) {
  const auto found = operation.arguments.find(key);
  return found != operation.arguments.end() ? &found->second : nullptr;
}

}  // namespace

ElementType ElementType::named(std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, &ElementType::name);
  return found != kElementTypes.end() ? *found : ElementType{};
}

ElementType ElementType::numbered(std::uint64_t id) {
  const auto* found = std::ranges::find(kElementTypes, id, &ElementType::id);
  return found != kElementTypes.end() ? *found : ElementType{};
}

Constant Program::absent(const TensorType& type, const Error& reason) const {
  const auto size = byte_count(type.element.dtype, type.shape);
  const bool is_sane = size && type.shape.size() <= reading_.options.limits.rank;
  return {{{},
           type.element.dtype,
           is_sane ? type.shape : Shape{},
           absent_bytes(is_sane ? *size : 0, reason)}};
}

Constant Program::literal(const TensorType& type, const BytesPtr& stored, bool is_packed) {
  const Limits& limits = reading_.options.limits;
  const auto& [element, shape] = type;
  check_rank_limit(file_.name, shape.size(), limits);
  if (element.dtype == DType::UNKNOWN) {
    return absent(type, unsupported(file_.name, "gives it a type that this version does not know"));
  }
  const auto size = byte_count(element.dtype, shape);
  const bool widens = is_packed && element.bits < 8;
  if (!size || stored->size() != (widens ? packed_bytes(*size, element.bits) : *size)) {
    return absent(
        type, damaged(file_.name, fmt::format("a constant of {} {} is stored in {}", element.name,
                                              shape_text(shape), counted(stored->size(), "byte"))));
  }
  reading_.has_widened |= element.bits < 8;
  const kernels::BitFields fields{element.bits, element.dtype == DType::I8};
  return {{{}, element.dtype, shape, widens ? unpacked(stored, *size, fields) : stored},
          element.bits};
}

const Source& Program::weight_file(const std::string& path) {
  if (const auto known = weight_files_.find(path); known != weight_files_.end())
    return known->second;
  Source source{path, {}};
  try {
    if (!path.starts_with(kModelFolder)) {
      throw damaged(file_.name, "it keeps weights in " + quote(path) + ", which lies outside of it",
                    "a model may only name files in its own folder. Do not trust this one.");
    }
    source = file_.neighbour(path.substr(kModelFolder.size()));
    Cursor header(source, "its header");
    header.skip(sizeof(std::uint32_t));
    if (const auto version = header.number<std::uint32_t>(); version != kWeightFileVersion) {
      throw damaged(source.name, "it does not start as a Core ML weight file does",
                    "if it is a Git LFS pointer, run `git lfs pull`; if not, fetch it again.");
    }
    reading_.result.files.push_back(source.name);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    report_fault(reading_.result, reading_.options, error);
    source.bytes = absent_bytes(0, error);
  }
  return weight_files_.emplace(path, std::move(source)).first->second;
}

// The offset is that of a record, which says where the values lie.
BytesPtr Program::find_blob(const TensorType& type, const Source& file,
                            std::uint64_t offset) const {
  if (const Error* absence = file.bytes->absence()) throw Error(*absence);
  Cursor record(file, "a record of weights");
  record.seek(offset);
  if (record.number<std::uint32_t>() != kRecordMarker ||
      (record.number<std::uint32_t>() != type.element.blob_id && type.element.bits != 0)) {
    throw damaged(
        file.name,
        fmt::format("it has no {} weights at byte {}", type.element.name, grouped(offset)),
        "it may belong to another version of the model.");
  }
  const auto size = record.number<std::uint64_t>();
  record.seek(record.number<std::uint64_t>());
  return record.lazy(size);
}

Constant Program::blob(const TensorType& type, const std::string& path, std::uint64_t offset) {
  const std::tuple key(path, offset, type.element.id, type.shape);
  if (const auto known = blobs_.find(key); known != blobs_.end()) return known->second;
  const Source& file = weight_file(path);
  try {
    return blobs_[key] = literal(type, find_blob(type, file, offset));
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return absent(type, error);
  }
}

void Program::define(const std::string& name, Constant constant) {
  by_name_[name] = defined_.size();
  defined_.push_back({name, std::move(constant)});
}

void Program::use(const std::string& variable) {
  if (const auto found = by_name_.find(variable); found != by_name_.end()) {
    defined_[found->second].is_used = true;
  }
}

// Single strings are the settings of other operations.
void Program::add_const(const Operation& operation) {
  const Argument* value = find_argument(operation, "val");
  if (value == nullptr || operation.outputs.size() != 1) {
    throw damaged(file_.name, "a constant has no name or no value");
  }
  const auto& [name, type] = operation.outputs.front();
  if (value->constant) {
    define(name, *value->constant);
  } else if (type.element.name != "string" || !type.shape.empty()) {
    reading_.add_extra(scope_ + name);
  }
}

// One bit may stand for a long vector, which a further operation may take for a mask.
void Program::require_affordable(const Operation& operation) const {
  const Limits& limits = reading_.options.limits;
  for (const auto& [name, type] : operation.outputs) {
    if (byte_count(type.element.dtype, type.shape) > limits.expanded_bytes) {
      throw over_limit(file_.name, "a compressed tensor would grow to " + shape_text(type.shape),
                       limits, &Limits::expanded_bytes);
    }
  }
}

void Program::add_constexpr(Operation& operation) {
  for (auto& [key, argument] : operation.arguments) {
    const auto found = by_name_.find(argument.variable);
    if (argument.variable.empty() || found == by_name_.end()) continue;
    defined_[found->second].is_operand = true;
    argument.constant = defined_[found->second].constant;
  }
  std::vector<Constant> results;
  try {
    require_affordable(operation);
    results = decompress(operation, file_.name);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    for (const auto& output : operation.outputs) results.push_back(absent(output.second, error));
  }
  for (std::size_t i = 0; i < results.size(); ++i) define(operation.outputs[i].first, results[i]);
}

void Program::add(Operation operation) {
  if (operation.type == "const") return add_const(operation);
  ++reading_.graph.operators[operation.type];
  if (operation.type.starts_with("constexpr_")) return add_constexpr(operation);
  if (operation.type == "custom_layer") {
    const Argument* name = find_argument(operation, "class_name");
    report_finding(reading_.options,
                   {Finding::Kind::code, name != nullptr ? name->text : operation.type,
                    "a custom layer, whose code the app supplies"});
  }
  for (const auto& [key, argument] : operation.arguments) {
    use(argument.variable);
    if (!argument.constant || argument.constant->tensor.shape.empty()) continue;
    const std::string& owner =
        operation.outputs.empty() ? operation.type : operation.outputs[0].first;
    defined_.push_back({join_name(owner, key), *argument.constant});
  }
}

void Program::end_function(const std::string& name) {
  const std::string scope = name == "main" ? scope_ : scope_ + name + "/";
  for (Defined& defined : defined_) {
    if (defined.is_operand && !defined.is_used) continue;
    reading_.add(scope + defined.name, std::move(defined.constant.tensor));
  }
  defined_.clear();
  by_name_.clear();
}

}  // namespace anyweights::coreml
