#include <fmt/format.h>

#include <cmath>
#include <unordered_map>

#include "anyweights/json_writer.h"
#include "codecs/base64.h"
#include "core/arena.h"
#include "core/bytes.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/common/state.h"
#include "formats/safetensors/aliases.h"
#include "formats/safetensors/state.h"

namespace anyweights::safetensors {
namespace {

// Escaping it into the header may double it, and the tensors need room there too.
constexpr std::uint64_t kLargestState = 40'000'000;

// Longer text is a node, so that it is stored once however often it is used.
constexpr std::size_t kLongestInlineText = 64;

class Encoder {
 public:
  explicit Encoder(std::span<const Tensor> tensors) : tensors_(tensors), places_(tensors) {}

  std::optional<Metadata> encode(const Value* root) {
    number_of(root);
    json_.begin_array();
    // NOLINTNEXTLINE(modernize-loop-convert): writing a node lists further ones.
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const Value& node = *nodes_[i];
      if (const auto* blob = node.as<Value::Blob>()) blob_bytes_ += blob->data->size();
      if (blob_bytes_ > kLargestState) return std::nullopt;
      if (write_plain(node)) continue;
      json_.begin_object();
      std::visit([&](const auto& content) { write(content); }, node.content);
      json_.end_object();
    }
    Metadata metadata;
    metadata.set(kStateKey, json_.end_array().take());
    if (metadata.entries.front().text.size() > kLargestState) return std::nullopt;

    Aliases ties;
    for (const Tensor& tensor : tensors_) {
      if (const Tensor& first = named(tensor); &first != &tensor) {
        ties.emplace_back(tensor.name, first.name);
      }
    }
    if (!ties.empty()) metadata.set(kTiesKey, encode_aliases(ties));
    return metadata;
  }

 private:
  const Tensor& named(const Tensor& tensor) const { return tensors_[places_.at(tensor)]; }

  std::size_t number_of(const Value* node) {
    const auto [entry, fresh] = numbers_.try_emplace(node, nodes_.size());
    if (fresh) nodes_.push_back(node);
    return entry->second;
  }

  // Whether JSON has a form of its own for the node, which has then been written.
  bool write_plain(const Value& node) {
    if (node.as<Value::None>() != nullptr) {
      json_.null();
    } else if (const auto* flag = node.as<bool>()) {
      json_.boolean(*flag);
    } else if (const auto* integer = node.as<std::int64_t>()) {
      json_.plain(std::to_string(*integer));
    } else if (const auto* real = node.as<double>(); real != nullptr && std::isfinite(*real)) {
      json_.plain(real_text(*real));
    } else if (const auto* text = node.as<std::string>(); text != nullptr && is_utf8(*text)) {
      json_.text(*text);
    } else {
      return false;
    }
    return true;
  }

  void write_slot(const Value* node) {
    if (text_of(node).size() <= kLongestInlineText && write_plain(*node)) return;
    json_.begin_array().integer(number_of(node)).end_array();
  }

  void write_field(std::string_view name, const Value* node) {
    if (node == nullptr) return;
    json_.key(name);
    write_slot(node);
  }

  JsonWriter& type(std::string_view name) { return json_.key("type").text(name); }

  template <class Names, class Kind>
  JsonWriter& type(const Names& names, Kind kind) {
    return type(names.at(static_cast<std::size_t>(kind)));
  }

  template <class Scalar>
  void write(const Scalar& content) {
    if constexpr (std::is_same_v<Scalar, double>) {
      type("float").key("value").text(fmt::format("{}", content));
    } else if constexpr (std::is_same_v<Scalar, std::string>) {
      type("text").key("base64").text(to_base64(content));
    } else if constexpr (std::is_same_v<Scalar, Value::BigInteger>) {
      type("integer").key("base64").text(to_base64(content.bytes));
    } else if constexpr (std::is_same_v<Scalar, Value::Symbol>) {
      type("symbol").key("name").text(content.name);
    }
  }

  void write(const Value::Blob& blob) {
    const std::string bytes = read_string(*blob.data, 0, blob.data->size());
    type(kBlobTypes, blob.kind).key("base64").text(to_base64(bytes));
  }

  void write(const Value::List& list) {
    type(kListTypes, list.kind).key("items").begin_array();
    for (const Value* item : list.items) write_slot(item);
    json_.end_array();
  }

  void write(const Value::Map& map) {
    type(kMapTypes, map.kind).key("entries").begin_array();
    for (const auto& [key, value] : map.entries) {
      write_slot(key);
      write_slot(value);
    }
    json_.end_array();
    write_field("attributes", map.attributes);
  }

  void write(const Value::Record& record) {
    type("record");
    write_field("callable", record.callable);
    write_field("arguments", record.arguments);
    write_field("keywords", record.keywords);
    write_field("state", record.state);
    write_field("items", record.items);
    write_field("entries", record.entries);
  }

  void write(const Value::Array& array) {
    const Tensor& tensor = named(*array.tensor);
    type(kArrayTypes, array.kind).key("name").text(tensor.name);
    json_.key("dtype").text(info(tensor.dtype).name).key("shape").integers(tensor.shape);
    if (array.requires_grad) json_.key("requires_grad").boolean(true);
    write_field("attributes", array.attributes);
  }

  std::span<const Tensor> tensors_;
  TensorPlaces places_;
  JsonWriter json_{JsonWriter::Style::compact};
  std::vector<const Value*> nodes_;
  std::unordered_map<const Value*, std::size_t> numbers_;
  std::uint64_t blob_bytes_ = 0;
};

}  // namespace

std::optional<Metadata> encode_state(const Checkpoint& checkpoint) {
  return Encoder(checkpoint.tensors).encode(checkpoint.state.get());
}

}  // namespace anyweights::safetensors
