// An ML Program, whether it comes as protobuf or as the text of a compiled model.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "formats/coreml/reading.h"

namespace anyweights::coreml {

struct ElementType {
  std::string_view name{};  ///< Its name in the text.
  std::uint64_t id = 0;
  std::uint32_t blob_id = 0;     ///< A weight file numbers the types in another way.
  DType dtype = DType::UNKNOWN;  ///< It stays so for all that is not a number.
  unsigned bits = 0;

  static ElementType named(std::string_view name);
  static ElementType numbered(std::uint64_t id);
};

struct TensorType {
  static constexpr std::uint64_t kUnknownSize = ~std::uint64_t{0};

  ElementType element{};
  Shape shape{};
};

/// A value that is known before the program runs.
struct Constant {
  Tensor tensor;
  unsigned bits = 0;  ///< That each element had in the file.
  /// If the program has only the elements that a mask selects, and `tensor` has all: that mask.
  BytesPtr spread_by{};
  unsigned steps = 0;  ///< How many operations it has been through.
};

/// The name of a variable, a constant, or a string.
struct Argument {
  std::string variable{};
  std::optional<Constant> constant{};
  std::string text{};
};

struct Operation {
  std::string type;
  std::vector<std::pair<std::string, TensorType>> outputs;
  /// Inputs and attributes alike.
  std::multimap<std::string, Argument, std::less<>> arguments;
};

/// The outputs of a `constexpr_` operation, whose variables have been replaced with their values.
std::vector<Constant> decompress(const Operation& operation, const std::string& file);

/// Takes the operations of each function in order, and makes tensors of their constants.
class Program {
 public:
  Program(const ModelFile& file, std::string scope, Reading& reading)
      : file_(file), scope_(std::move(scope)), reading_(reading) {}

  /// `stored` has integers of under 8 bits packed, unless `is_packed` is false.
  Constant literal(const TensorType& type, const BytesPtr& stored, bool is_packed = true);
  Constant blob(const TensorType& type, const std::string& path, std::uint64_t offset);

  void add(Operation operation);
  /// Notes that a block returns the variable.
  void use(const std::string& variable);
  void end_function(const std::string& name);

 private:
  struct Defined {
    std::string name;
    Constant constant;
    bool is_operand = false;  // Of a `constexpr_` operation, which shows it as a parameter.
    bool is_used = false;     // By any other.
  };

  const Source& weight_file(const std::string& path);
  BytesPtr find_blob(const TensorType& type, const Source& file, std::uint64_t offset) const;
  Constant absent(const TensorType& type, const Error& reason) const;
  void define(const std::string& name, Constant constant);
  void add_const(const Operation& operation);
  void require_affordable(const Operation& operation) const;
  void add_constexpr(Operation& operation);

  const ModelFile& file_;
  std::string scope_;
  Reading& reading_;
  std::map<std::string, Source> weight_files_;
  std::map<std::tuple<std::string, std::uint64_t, std::uint64_t, Shape>, Constant> blobs_;
  std::vector<Defined> defined_;
  std::map<std::string, std::size_t> by_name_;
};

}  // namespace anyweights::coreml
