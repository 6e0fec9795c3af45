#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "codecs/pickle/pickle.h"
#include "core/arena.h"
#include "formats/python_objects/audit.h"
#include "formats/torch/storages.h"

namespace anyweights::torch {

/// Turns the records that stand for tensors into `Array` nodes, in place. It follows what torch's
/// `_rebuild_*` functions would do with their arguments, and leaves every other record alone.
class Rebuilder {
 public:
  /// `audit` may be null.
  Rebuilder(Arena& arena, python::Audit* audit) : arena_(arena), audit_(audit), windows_(arena) {}

  /// `pickle::read`, under the eyes of the audit.
  Value* unpickle(Cursor& cursor, pickle::Hooks hooks = {});

  /// Rebuilds the nodes from index `first` on. Their storages must be `Array` nodes by now.
  void rebuild_from(std::size_t first, bool big_endian = false);

  Arena& arena() { return arena_; }
  Windows& windows() { return windows_; }

  /// For `Checkpoint::notes`.
  std::set<Note>& notes() { return notes_; }

  /// Notes that the rest of what `cursor` reads follows `subject`, and is passed over.
  void pass_over_rest(Cursor& cursor, std::string_view subject);

  /// What `pass_over_rest` has met.
  const std::vector<UnreadBytes>& passed_over() const { return passed_over_; }

  /// Throws if `symbol` is not a storage class.
  StorageType storage_type_of(const Value* symbol) const;

  /// "FILE is damaged: it describes WHAT wrongly."
  Error misdescribed(std::string_view what) const;

 private:
  using Content = std::optional<Value::Content>;
  using Record = Value::Record;

  void rebuild(Value* node);
  Content interpret(const Record& call);

  Content plain_tensor(const Record& call);
  Content typed_tensor(const Record& call);
  Content bare_tensor(const Record& call);
  Content quantized_tensor(const Record& call);
  Content sparse_tensor(const Record& call);
  Content meta_tensor(const Record& call);
  Content device_tensor(const Record& call);
  Content parameter(const Record& call);
  Content variable(const Record& call);
  Content subclass(const Record& call);
  Content embedded_file(const Record& call);
  Content first_argument(const Record& call);

  const Tensor& tensor_in(Value* node);
  Shape shape_in(const Value* node) const;
  Tensor parameters_in(Value* node);
  Tensor window_in(const Value* arguments, std::optional<DType> dtype, const Value* flags);

  Arena& arena_;
  python::Audit* audit_;
  Windows windows_;
  std::set<Note> notes_;
  std::vector<UnreadBytes> passed_over_;
  bool big_endian_ = false;
  std::uint64_t depth_ = 0;
};

}  // namespace anyweights::torch
