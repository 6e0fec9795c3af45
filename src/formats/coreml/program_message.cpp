// An ML Program as a package stores it, in protobuf.

#include <algorithm>

#include "core/errors.h"
#include "core/numbers.h"
#include "core/reversible.h"
#include "formats/coreml/program.h"
#include "formats/coreml/schema.h"
#include "views/elementwise.h"

namespace anyweights::coreml {
namespace {

using protobuf::Field;
using protobuf::Wire;

TensorType read_type(const Message& type) {
  const Message tensor = type.child(field::type::kTensor);
  TensorType result{ElementType::numbered(tensor.integer(field::type::kElement))};
  for (const Message& dimension : tensor.children(field::type::kDimensions)) {
    const auto constant = dimension.find(field::type::kConstant);
    result.shape.push_back(constant ? constant->message().integer(field::type::kSize)
                                    : TensorType::kUnknownSize);
  }
  return result;
}

// Null if that list cannot hold values of the type.
BytesPtr read_items(const Field& list, DType dtype) {
  const Message items = list.message();
  const DTypeInfo& type = info(dtype);
  const auto floats = [&](DType stored) -> BytesPtr {
    if (type.kind != DTypeInfo::Kind::floating) return nullptr;
    BytesPtr values = vector_of(items, field::value::kItems, stored).data;
    if (stored == dtype) return values;
    const auto widen = [=](const BytesPtr& others) { return cast_view(others, dtype, stored); };
    const bool is_exact = type.block_bytes < info(stored).block_bytes;
    return reversible(cast_view(values, stored, dtype),
                      {values, is_exact ? widen : StoredRun::Encode()});
  };
  switch (list.number) {
    case field::items::kFloats: return floats(DType::F32);
    case field::items::kDoubles: return floats(DType::F64);
    case field::items::kStrings: return nullptr;
    case field::items::kBytes: {
      const auto bytes = items.find(field::value::kItems);
      return bytes ? bytes->bytes() : own_bytes({});
    }
    default:
      if (type.kind == DTypeInfo::Kind::floating) return nullptr;
      return items.numbers(field::value::kItems, Wire::varint, std::max(type.block_bytes, 1U),
                           is_signed_integer(dtype));
  }
}

class ProgramReader {
 public:
  ProgramReader(const ModelFile& file, const std::string& scope, Reading& reading)
      : program_(file, scope, reading) {}

  // A function may have a block for each set of operations, and runs the one that it names.
  void read_function(const std::string& name, const Message& function) {
    const std::string opset = function.text(field::function::kOpset);
    for (const Message& entry : function.children(field::function::kBlocks)) {
      const std::string key = entry.text(field::entry::kKey);
      read_block(entry.child(field::entry::kValue));
      program_.end_function(key == opset ? name : join_path(name, key));
    }
  }

 private:
  void read_block(const Message& block) {
    for (const Message& operation : block.children(field::block::kOperations)) {
      program_.add(read_operation(operation));
      for (const Message& inner : operation.children(field::operation::kBlocks)) read_block(inner);
    }
    for (const std::string& name : block.texts(field::block::kOutputs)) program_.use(name);
  }

  Operation read_operation(const Message& message) {
    Operation operation{message.text(field::operation::kType), {}, {}};
    for (const Message& output : message.children(field::operation::kOutputs)) {
      operation.outputs.emplace_back(output.text(field::variable::kName),
                                     read_type(output.child(field::variable::kType)));
    }
    for (const Message& entry : message.children(field::operation::kInputs)) {
      const std::string key = entry.text(field::entry::kKey);
      for (const Message& binding :
           entry.child(field::entry::kValue).children(field::argument::kBindings)) {
        const auto value = binding.find(field::argument::kValue);
        operation.arguments.emplace(key, value ? read_value(value->message())
                                               : Argument{binding.text(field::argument::kName)});
      }
    }
    for (const Message& entry : message.children(field::operation::kAttributes)) {
      const std::string key = entry.text(field::entry::kKey);
      if (key != "name")
        operation.arguments.emplace(key, read_value(entry.child(field::entry::kValue)));
    }
    return operation;
  }

  Argument read_value(const Message& value) {
    const TensorType type = read_type(value.child(field::value::kType));
    if (const auto blob = value.find(field::value::kBlob)) {
      return {.constant = program_.blob(type, blob->message().text(field::blob::kPath),
                                        blob->message().integer(field::blob::kOffset))};
    }
    const auto tensor = value.child(field::value::kImmediate).find(field::value::kTensor);
    if (!tensor) return {};
    const auto list = chosen(tensor->message(), field::items::kFloats);
    if (type.element.name == "string") {
      return {.text = list ? list->message().text(field::value::kItems) : ""};
    }
    const BytesPtr stored = list ? read_items(*list, type.element.dtype) : own_bytes({});
    if (!stored) throw damaged(value.file(), "the values of a constant are not of its type");
    return {.constant =
                program_.literal(type, stored, list && list->number == field::items::kBytes)};
  }

  Program program_;
};

}  // namespace

// Protobuf writes the entries of a map in no fixed order, so they are sorted.
void read_program(const Message& program, const ModelFile& file, const std::string& scope,
                  Reading& reading) {
  std::multimap<std::string, Message> functions;
  for (const Message& entry : program.children(field::program::kFunctions)) {
    functions.emplace(entry.text(field::entry::kKey), entry.child(field::entry::kValue));
  }
  ProgramReader reader(file, scope, reading);
  for (const auto& [name, function] : functions) reader.read_function(name, function);
}

}  // namespace anyweights::coreml
