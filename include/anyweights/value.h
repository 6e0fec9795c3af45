#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/checkpoint.h"

namespace anyweights {

/// One node of the objects that a file holds. Nodes point at each other, and may form cycles; all
/// of them live for as long as `Checkpoint::state`. Nothing here is ever imported or called.
struct Value {
  struct None {};

  /// An integer past 64 bits, as little-endian two's complement.
  struct BigInteger {
    std::string bytes;
  };

  /// Bytes, or UTF-8 text too long to keep in memory.
  struct Blob {
    enum class Kind : std::uint8_t { bytes, bytearray, text };
    Kind kind = Kind::bytes;
    BytesPtr data;
  };

  struct List {
    enum class Kind : std::uint8_t { list, tuple, set, frozenset };
    Kind kind = Kind::list;
    std::vector<Value*> items{};
  };

  struct Map {
    enum class Kind : std::uint8_t { dict, ordered, counter };
    Kind kind = Kind::dict;
    std::vector<std::pair<Value*, Value*>> entries{};
    Value* attributes = nullptr;  ///< Such as the `_metadata` of a state dict.
  };

  /// The dotted name of a class or function.
  struct Symbol {
    std::string name;
  };

  /// A call that the file asked for, and what it then asked to be done to the result.
  struct Record {
    Value* callable = nullptr;   ///< Never null, and usually a `Symbol`.
    Value* arguments = nullptr;  ///< Never null, and always a `List`.
    Value* keywords = nullptr;
    Value* state = nullptr;
    Value* items = nullptr;    ///< A `List` of what was appended.
    Value* entries = nullptr;  ///< A `Map` of what was assigned by key.

    /// The name of `callable`, or nothing if it is not a `Symbol`.
    std::string_view type() const;
  };

  /// A tensor in its place. Its name, if it has any, is in `Checkpoint::tensors`.
  struct Array {
    enum class Kind : std::uint8_t { tensor, parameter, numpy_array, numpy_scalar };
    std::shared_ptr<const Tensor> tensor;
    Kind kind = Kind::tensor;
    bool requires_grad = false;
    Value* attributes = nullptr;
  };

  using Content = std::variant<None, bool, std::int64_t, BigInteger, double, std::string, Blob,
                               List, Map, Symbol, Record, Array>;
  Content content;

  /// Null if the node is of another type.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  template <class T>
  T* as() {
    return std::get_if<T>(&content);
  }

  /// The value under a text key. Null if there is none, or if this is not a `Map`.
  Value* find(std::string_view key) const;
};

/// A model of the tensors under `state`, each named by its path, as those of a file are.
Checkpoint from_state(std::shared_ptr<const Value> state, const Limits& limits = {});

/// Every `Value::Array` that can be reached from `root`, once each.
std::vector<const Value*> arrays_under(const Value& root);

/// Why the model's state does not describe its tensors, if it does not: a file's state may have
/// been ignored, or may tie tensors whose values differ. Such tensors are read to find out.
std::optional<Note> fault_of_state(const Checkpoint& model, const Execution& execution = {});

}  // namespace anyweights
