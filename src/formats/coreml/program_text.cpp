// An ML Program as a compiled model stores it, in model.mil:
//
//     program(1.0) [attributes] {
//       func main<ios16>(TYPE x) [attributes] {
//         TYPE w = const()[val = TYPE(BLOBFILE(path = ..., offset = ...))];
//         TYPE y = linear(x = x, weight = w)[attributes];
//       } -> (y);
//     }

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "core/errors.h"
#include "core/limits.h"
#include "core/numbers.h"
#include "formats/coreml/program.h"
#include "formats/coreml/tokens.h"
#include "views/elementwise.h"

namespace anyweights::coreml {
namespace {

std::optional<double> parse_real(std::string_view text) {
  const bool negative = text.starts_with('-');
  text.remove_prefix(negative ? 1 : 0);
  const auto size = text.starts_with("0x")
                        ? parse_whole<double>(text.substr(2), std::chars_format::hex)
                        : parse_whole<double>(text);
  return size && negative ? -*size : size;
}

// The bits of an integer or a boolean, if it lies within the type.
std::optional<std::uint64_t> parse_integer(std::string_view text, const ElementType& type) {
  if (type.dtype == DType::BOOL) {
    return text == "true" || text == "false" ? std::optional<std::uint64_t>(text == "true")
                                             : std::nullopt;
  }
  if (type.name.starts_with("uint")) {
    const auto value = parse_whole<std::uint64_t>(text);
    return value && *value >> (type.bits - 1) <= 1 ? value : std::nullopt;
  }
  const auto value = parse_whole<std::int64_t>(text);
  if (!value || (*value < 0 ? ~*value : *value) >> (type.bits - 1) != 0) return std::nullopt;
  return *value;
}

std::string type_text(const TensorType& type) {
  if (type.element.dtype == DType::UNKNOWN) return std::string(type.element.name);
  std::vector<std::string> sizes;
  for (const std::uint64_t size : type.shape) {
    sizes.push_back(size == TensorType::kUnknownSize ? "?" : std::to_string(size));
  }
  return fmt::format("{} [{}]", info(type.element.dtype).name, fmt::join(sizes, ", "));
}

class Parser {
 public:
  Parser(const ModelFile& file, const std::string& scope, Reading& reading)
      : file_(file),
        reading_(reading),
        tokens_(file.name, read_text(file, reading.options.limits)),
        program_(file, scope, reading) {}

  void parse() {
    tokens_.expect("program");
    tokens_.expect("(");
    tokens_.skip_to_close("(", ")");
    if (tokens_.take_if("[")) parse_build_info();
    tokens_.expect("{");
    while (!tokens_.take_if("}")) parse_function();
  }

 private:
  // Calls `parse_item` for each item of a list whose opening mark has been taken.
  template <class ParseItem>
  void parse_list(std::string_view close, const ParseItem& parse_item) {
    if (tokens_.take_if(close)) return;
    do {
      parse_item();
    } while (tokens_.take_if(","));
    tokens_.expect(close);
  }

  void parse_build_info() {
    for (std::size_t depth = 1; depth > 0;) {
      const std::string_view token = tokens_.take();
      if (token == "[") ++depth;
      if (token == "]") --depth;
      if (token == "\"coremltools-version\"" && tokens_.take_if(",")) {
        reading_.graph.producer = "coremltools " + tokens_.take_string();
      }
    }
  }

  void parse_function() {
    tokens_.expect("func");
    const std::string name(tokens_.take());
    if (tokens_.take_if("<")) tokens_.skip_to_close("<", ">");
    tokens_.expect("(");
    parse_list(")", [&] {
      const TensorType type = parse_type(tokens_.take());
      reading_.graph.inputs.push_back({std::string(tokens_.take()), type_text(type)});
    });
    if (tokens_.take_if("[")) tokens_.skip_to_close("[", "]");
    tokens_.expect("{");
    for (const std::string& output : parse_block(0)) {
      reading_.graph.outputs.push_back({output, types_[output]});
    }
    tokens_.expect(";");
    program_.end_function(name);
    types_.clear();
  }

  // Returns the names of its results.
  std::vector<std::string> parse_block(std::uint64_t depth) {
    if (const Limits& limits = reading_.options.limits; depth > limits.depth) {
      throw over_limit(file_.name, "its blocks nest too deeply", limits, &Limits::depth);
    }
    while (!tokens_.take_if("}")) parse_operation(depth);
    tokens_.expect("->");
    tokens_.expect("(");
    std::vector<std::string> results;
    parse_list(")", [&] { program_.use(results.emplace_back(tokens_.take())); });
    return results;
  }

  void parse_operation(std::uint64_t depth) {
    Operation operation;
    std::string_view word = tokens_.take();
    for (; !tokens_.take_if("("); word = tokens_.take()) {
      const TensorType type = parse_type(word);
      const std::string& name = operation.outputs.emplace_back(tokens_.take(), type).first;
      types_[name] = type_text(type);
      if (!tokens_.take_if(",")) tokens_.expect("=");
    }
    operation.type = word;
    parse_list(")", [&] { parse_arguments(operation); });
    if (tokens_.take_if("[")) parse_list("]", [&] { parse_arguments(operation); });
    program_.add(std::move(operation));
    // A branch or a loop has blocks here, whose parameters hold no values.
    for (std::string_view token = tokens_.take(); token != ";"; token = tokens_.take()) {
      if (token == "=") throw tokens_.unexpected("the end of an operation");
      if (token == "{") parse_block(depth + 1);
    }
  }

  // KEY = VALUE, or KEY = (VALUE, ...)
  void parse_arguments(Operation& operation) {
    const std::string_view key = tokens_.take();
    tokens_.expect("=");
    const auto add = [&] { operation.arguments.emplace(key, parse_value()); };
    tokens_.take_if("(") ? parse_list(")", add) : add();
  }

  TensorType parse_type(std::string_view word) {
    if (!tokens_.take_if("<")) return {ElementType::named(word)};
    if (word != "tensor") {
      tokens_.skip_to_close("<", ">");
      return {};
    }
    TensorType type{ElementType::named(tokens_.take())};
    tokens_.expect(",");
    tokens_.expect("[");
    parse_list("]", [&] {
      type.shape.push_back(
          parse_whole<std::uint64_t>(tokens_.take()).value_or(TensorType::kUnknownSize));
    });
    tokens_.skip_to_close("<", ">");
    return type;
  }

  Argument parse_value() {
    const std::string_view word = tokens_.take();
    if (tokens_.peek() != "<" && tokens_.peek() != "(") return {std::string(word)};
    const TensorType type = parse_type(word);
    tokens_.expect("(");
    Argument value;
    if (tokens_.take_if("BLOBFILE")) {
      value.constant = parse_blob(type);
    } else if (type.element.dtype != DType::UNKNOWN) {
      value.constant = parse_numbers(type);
    } else if (tokens_.peek().starts_with('"')) {
      value.text = tokens_.take_string();
    }
    tokens_.skip_to_close("(", ")");
    return value;
  }

  Constant parse_blob(const TensorType& type) {
    std::string path;
    std::optional<std::uint64_t> offset;
    tokens_.expect("(");
    parse_list(")", [&] {
      const std::string_view key = tokens_.take();
      tokens_.expect("=");
      parse_type(tokens_.take());
      tokens_.expect("(");
      if (key == "path") path = tokens_.take_string();
      if (key == "offset") offset = parse_whole<std::uint64_t>(tokens_.take());
      tokens_.expect(")");
    });
    if (!offset) throw tokens_.unexpected("the offset of a blob");
    return program_.blob(type, path, *offset);
  }

  Constant parse_numbers(const TensorType& type) {
    const DTypeInfo& element = info(type.element.dtype);
    const bool is_real = element.kind == DTypeInfo::Kind::floating;
    std::string stored;
    for (std::string_view token = tokens_.peek(); token != ")"; token = tokens_.peek()) {
      if (token.empty() || token == "[" || token == "]" || token == ",") {
        tokens_.take();
        continue;
      }
      const auto real = is_real ? parse_real(token) : std::nullopt;
      const auto bits = is_real ? std::nullopt : parse_integer(token, type.element);
      if (!real && !bits) throw tokens_.unexpected(fmt::format("a {}", type.element.name));
      if (real) stored.append(reinterpret_cast<const char*>(&*real), sizeof *real);
      if (bits) stored.append(reinterpret_cast<const char*>(&*bits), element.block_bytes);
      tokens_.take();
    }
    const BytesPtr bytes = own_bytes(std::move(stored));
    return program_.literal(type, is_real ? cast_view(bytes, DType::F64, element.dtype) : bytes,
                            false);
  }

  const ModelFile& file_;
  Reading& reading_;
  Tokens tokens_;
  Program program_;
  std::map<std::string, std::string> types_;  // Of the variables of a function, for people.
};

}  // namespace

void read_program_text(const ModelFile& file, const std::string& scope, Reading& reading) {
  Parser(file, scope, reading).parse();
}

}  // namespace anyweights::coreml
