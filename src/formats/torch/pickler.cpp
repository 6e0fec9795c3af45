#include "formats/torch/pickler.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "codecs/pickle/writer.h"
#include "core/arena.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "formats/python_objects/children.h"
#include "formats/torch/plain_data.h"
#include "formats/torch/types.h"

namespace anyweights::torch {
namespace {

using enum pickle::Opcode;
using ArrayKind = Value::Array::Kind;
using ListKind = Value::List::Kind;

constexpr std::size_t kDeepest = 1000;

std::string tensors_alone_hint() { return option("select", "*") + " writes the tensors alone."; }

// Python lets lone surrogates through, but nothing else that is not UTF-8.
bool is_python_text(std::string text) {
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    if (text[i] == '\xED' && (text[i + 1] & 0xE0) == 0xA0) text[i] = '\xEE';
  }
  return is_utf8(text);
}

class Pickler {
 public:
  explicit Pickler(std::span<const Tensor> tensors) : tensors_(tensors), places_(tensors) {}

  void write_flat() {
    out_.put(EMPTY_DICT).put(MARK);
    for (const Tensor& tensor : tensors_) {
      out_.text(tensor.name);
      write_tensor(tensor, false);
    }
    out_.put(SETITEMS);
  }

  void write(const Value* node, bool as_key = false) {
    if (const auto known = memo_[as_key ? 1 : 0].find(node); known != memo_[as_key ? 1 : 0].end()) {
      out_.recall(known->second);
      return;
    }
    if (++depth_ > kDeepest) {
      throw unsupported("the state", "is nested too deeply for a pickle", tensors_alone_hint());
    }
    std::visit([&](const auto& content) { write(content, {node, as_key}); }, node->content);
    --depth_;
  }

  Pickled finish() {
    Pickled result{out_.finish(), std::move(storages_), {}};
    if (!made_plain_.empty()) {
      const std::vector<std::string> names(made_plain_.begin(), made_plain_.end());
      result.notes.add_loss(
          "objects_made_plain",
          fmt::format("so that loading it runs no code, these became plain data: {}.",
                      quote_some(names, 8)));
    }
    if (lost_attributes_)
      result.notes.add_loss("attributes_left_out", "left out the attributes of tensors.");
    return result;
  }

 private:
  // Where a key is needed, a node must become something that Python can hash.
  struct Use {
    const Value* node;
    bool as_key;
  };

  void memoize(Use use) { memo_[use.as_key ? 1 : 0][use.node] = out_.memoize(); }

  template <class Scalar>
  void write(const Scalar& content, Use /*use*/) {
    if constexpr (std::is_same_v<Scalar, bool>) {
      out_.boolean(content);
    } else if constexpr (std::is_same_v<Scalar, std::int64_t>) {
      out_.integer(content);
    } else if constexpr (std::is_same_v<Scalar, double>) {
      out_.real(content);
    } else {
      out_.put(NONE);
    }
  }

  void write(const Value::BigInteger& integer, Use use) {
    if (integer.bytes.size() > pickle::Writer::kLongestInteger) {
      throw unsupported("an integer of " + counted(integer.bytes.size(), "byte"),
                        "is too long for torch.load(weights_only=True)", tensors_alone_hint());
    }
    out_.big_integer(integer.bytes);
    memoize(use);
  }

  void write(const std::string& text, Use use) {
    is_python_text(text) ? out_.text(text) : out_.bytes(text);  // Python 2 had one type for both.
    memoize(use);
  }

  void write(const Value::Blob& blob, Use use) {
    const std::string bytes = read_string(*blob.data, 0, blob.data->size());
    if (blob.kind == Value::Blob::Kind::text) {
      write(bytes, use);
      return;
    }
    if (blob.kind == Value::Blob::Kind::bytearray && !use.as_key) {
      out_.global("builtins.bytearray").bytes(bytes).put(TUPLE1).put(REDUCE);
    } else {
      out_.bytes(bytes);
    }
    memoize(use);
  }

  void write(const Value::Symbol& symbol, Use use) {
    const DType dtype = dtype_of_symbol(symbol.name);
    if (holds(dtype) && symbol.name == symbol_of_dtype(dtype)) {
      out_.global(symbol_of_dtype(dtype));
    } else {
      made_plain_.insert(symbol.name);
      out_.text(as_utf8(symbol.name));
    }
    memoize(use);
  }

  void write(const Value::List& list, Use use) {
    if (list.kind == ListKind::frozenset) made_plain_.insert("builtins.frozenset");
    const bool is_set = list.kind == ListKind::set || list.kind == ListKind::frozenset;
    const auto write_items = [&](pickle::Opcode end) {
      out_.put(MARK);
      for (const Value* item : list.items) write(item, use.as_key || is_set);
      out_.put(end);
    };
    if (list.kind == ListKind::tuple || use.as_key) {
      write_items(TUPLE);
      memoize(use);
    } else if (is_set) {
      out_.global("builtins.set");
      write_items(TUPLE);
      out_.put(TUPLE1).put(REDUCE);
      memoize(use);
    } else {
      out_.put(EMPTY_LIST);
      memoize(use);
      write_items(APPENDS);
    }
  }

  void write(const Value::Map& map, Use use) {
    if (use.as_key) throw unsupported("the state", "has a dict as a key", tensors_alone_hint());
    switch (map.kind) {
      case Value::Map::Kind::dict: out_.put(EMPTY_DICT); break;
      case Value::Map::Kind::ordered: make_empty("collections.OrderedDict"); break;
      case Value::Map::Kind::counter: make_empty("collections.Counter"); break;
    }
    memoize(use);
    out_.put(MARK);
    for (const auto& [key, value] : map.entries) {
      write(key, true);
      write(value);
    }
    out_.put(SETITEMS);
    // The versions of a state dict's modules. Another attribute could hide a method.
    const Value* versions = member(map.attributes, "_metadata");
    if (versions != nullptr && map.kind == Value::Map::Kind::ordered) {
      out_.put(EMPTY_DICT).text("_metadata");
      write(versions);
      out_.put(SETITEM).put(BUILD);
    }
    if (entries_of(map.attributes).size() > (versions != nullptr ? 1 : 0)) {
      made_plain_.insert("a dict with attributes");
    }
  }

  void write(const Value::Record& record, Use use) {
    if (const auto type = plain_type_of(record)) {
      out_.global(*type);
      write(record.arguments);
      out_.put(REDUCE);
      memoize(use);
      return;
    }
    const std::string type(record.type().empty() ? "object" : record.type());
    made_plain_.insert(type);
    if (use.as_key) {
      out_.text(key_names_.claim(as_utf8(type)));
      memoize(use);
    } else {
      // Its stand-in is noted before it is filled, which ends any cycle through the record.
      const Value*& stand_in = stand_ins_[use.node];
      if (stand_in == nullptr) stand_in = as_plain_data(*use.node, arena_);
      write(stand_in);
    }
  }

  void write(const Value::Array& array, Use use) {
    const DTypeInfo::Kind kind = info(array.tensor->dtype).kind;
    const bool trains = array.requires_grad &&
                        (kind == DTypeInfo::Kind::floating || kind == DTypeInfo::Kind::complex);
    if (array.kind == ArrayKind::numpy_array) made_plain_.insert("numpy.ndarray (as a tensor)");
    if (array.kind == ArrayKind::numpy_scalar) made_plain_.insert("numpy.generic (as a tensor)");
    lost_attributes_ |=
        python::has_references(*use.node) &&
        (as<Value::Map>(array.attributes) == nullptr || !entries_of(array.attributes).empty());
    if (array.kind == ArrayKind::parameter) {
      out_.global("torch._utils._rebuild_parameter");
      write_tensor(*array.tensor, false);
      out_.boolean(trains);
      make_empty("collections.OrderedDict");
      out_.put(TUPLE3).put(REDUCE);
    } else {
      write_tensor(*array.tensor, trains);
    }
    memoize(use);
  }

  void make_empty(std::string_view type) { out_.global(type).put(EMPTY_TUPLE).put(REDUCE); }

  void write_numbers(const Shape& numbers) {
    out_.put(MARK);
    for (const std::uint64_t number : numbers) out_.integer(static_cast<std::int64_t>(number));
    out_.put(TUPLE);
  }

  // Dtypes that are newer than typed storages have a storage of bytes, and are named after it.
  void write_tensor(const Tensor& tensor, bool requires_grad) {
    const Tensor& named = tensors_[places_.at(tensor)];
    const DTypeInfo& type = info(tensor.dtype);
    Shape shape = tensor.shape;
    if (type.block_elements > 1) {
      if (shape.empty() || shape.back() % type.block_elements != 0) {
        throw unsupported("tensor " + quote(named.name), "has rows that are not whole bytes");
      }
      shape.back() /= type.block_elements;
    }
    Shape strides(shape.size(), 1);
    for (std::size_t i = shape.size(); i-- > 1;) {
      strides[i - 1] = strides[i] * std::max<std::uint64_t>(shape[i], 1);
    }
    const auto [key, fresh] = keys_.try_emplace(&named, storages_.size());
    if (fresh) storages_.push_back(&named);

    const auto storage = storage_class(tensor.dtype);
    const std::uint64_t elements = tensor.data->size() / (storage ? type.block_bytes : 1);
    out_.global(storage ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3");
    out_.put(MARK).put(MARK).text("storage");
    out_.global(storage.value_or("torch.storage.UntypedStorage"));
    out_.text(std::to_string(key->second)).text("cpu").integer(static_cast<std::int64_t>(elements));
    out_.put(TUPLE).put(BINPERSID).integer(0);
    write_numbers(shape);
    write_numbers(strides);
    out_.boolean(requires_grad);
    make_empty("collections.OrderedDict");
    if (!storage) out_.global(symbol_of_dtype(tensor.dtype));
    out_.put(TUPLE).put(REDUCE);
  }

  std::span<const Tensor> tensors_;
  TensorPlaces places_;
  pickle::Writer out_;
  Arena arena_{"the state", {}};
  std::array<std::unordered_map<const Value*, std::uint32_t>, 2> memo_;  // As values, and as keys.
  std::unordered_map<const Value*, const Value*> stand_ins_;
  std::unordered_map<const Tensor*, std::size_t> keys_;
  std::vector<const Tensor*> storages_;
  std::set<std::string> made_plain_;
  DistinctNames key_names_;
  bool lost_attributes_ = false;
  std::size_t depth_ = 0;
};

}  // namespace

Pickled pickle_state(const Value& state, std::span<const Tensor> tensors) {
  Pickler pickler(tensors);
  pickler.write(&state);
  return pickler.finish();
}

Pickled pickle_tensors(std::span<const Tensor> tensors) {
  Pickler pickler(tensors);
  pickler.write_flat();
  return pickler.finish();
}

}  // namespace anyweights::torch
