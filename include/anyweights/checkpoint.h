#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"
#include "anyweights/error.h"
#include "anyweights/folder.h"
#include "anyweights/limits.h"
#include "anyweights/note.h"

namespace anyweights {

class RemoteSession;
struct Quantization;
struct SchemeRecord;
struct StateNames;
struct Value;

/// Cheap to copy, and usable after the `Checkpoint` that it came from is gone.
struct Tensor {
  std::string name;
  DType dtype = DType::UNKNOWN;
  Shape shape;
  /// Never null. Always dense, row-major and little-endian, however the file stores it.
  BytesPtr data;
  /// Set if `data` holds integers that stand for real numbers.
  std::shared_ptr<const Quantization> quantization{};
};

/// How the integers of a tensor stand for real numbers.
struct Quantization {
  /// What the file stores beside the integers, each named for its role. With "scale", "zero_point"
  /// and perhaps the "axis" that they run along, real = (integer - zero_point) * scale.
  std::vector<Tensor> parameters;
  /// The real numbers, as the format's own framework works them out.
  Tensor real;
};

/// A value or a list of them, with the exact type that a file gives it.
struct TypedValue {
  /// Integers and booleans lie in the first two, as their dtype is signed or not.
  using Items =
      std::variant<std::vector<std::int64_t>, std::vector<std::uint64_t>, std::vector<double>,
                   std::vector<std::string>, std::vector<TypedValue>>;

  DType dtype = DType::UNKNOWN;  ///< Of numbers and booleans.
  bool is_list = false;          ///< If not, there is one item.
  Items items;
};

/// Keys and values, in file order.
struct Metadata {
  struct Entry {
    std::string key;
    std::string text;                           ///< If the value is not text, this is its JSON.
    std::shared_ptr<const TypedValue> typed{};  ///< Null for text.
  };

  std::vector<Entry> entries;
  /// Whether a file has a metadata section even though it has no entries.
  bool declared = false;

  /// The text under a key, or null.
  const std::string* find(std::string_view key) const;
  void set(std::string_view key, std::string text);
  void set(Entry entry);
  void erase(std::string_view key);
};

/// What can be said of a model's graph without translating it.
struct Graph {
  struct Port {
    std::string name;
    std::string type;  ///< For people: "F32 [batch, 3, 224, 224]". May be empty.
  };

  std::string producer;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// How often each operator is used, in subgraphs and functions too.
  std::map<std::string, std::uint64_t> operators;
};

/// A whole file that lies inside another, such as the XGBoost model in a pickle.
struct Attachment {
  std::string description;              ///< "the XGBoost model"
  std::vector<std::string> extensions;  ///< `convert` writes it to a path that ends in one.
  BytesPtr data;
};

/// A large run of bytes or numbers in a file that is no tensor, and may hold weights all the same.
struct UnreadBytes {
  enum class Kind : std::uint8_t {
    in_model,    ///< `notes` names it.
    attachment,  ///< It holds one of `Checkpoint::attachments`.
    beside,      ///< A member of an archive that is in `Checkpoint::passed_over`.
  };

  std::string name;  ///< Its path in the state, or its name in the archive.
  BytesPtr data;
  Kind kind = Kind::in_model;
};

/// One of the networks of a folder that has several, such as the UNet of a diffusers pipeline.
struct ModelPart {
  /// With its slash, as the names of its tensors start: "unet/". Empty for the one at the top.
  std::string folder;
  std::string file;  ///< The name of its weights file, or of their index.
  Metadata metadata{};
};

/// Where a model came from, for programs. `Checkpoint::layout` tells it to people.
struct Origin {
  enum class Kind : std::uint8_t { memory, file, index, folder };
  enum class Archive : std::uint8_t { none, zip, tar };

  Kind kind = Kind::memory;
  /// If the format's own file is an archive, as a .pt or a .keras file is.
  Archive archive = Archive::none;
  /// Whether the model was found inside some other archive, or in a compressed file.
  bool is_wrapped = false;
  /// What it was opened with. These also hold for what is read later, such as its config.
  Limits limits{};
  std::shared_ptr<RemoteSession> session{};
};

/// A model as every format opens: a plain value whose tensors are read on demand.
struct Checkpoint {
  std::string path;                ///< What was opened, for messages.
  std::string format;              ///< A name from `formats()`.
  std::string layout;              ///< For people: "zip", "legacy tar", "3 shards".
  std::vector<std::string> files;  ///< The file that was opened, then any shards.

  std::vector<Tensor> tensors;  ///< In file order, with distinct names.
  Metadata metadata;
  std::optional<Graph> graph;
  std::vector<Attachment> attachments;
  /// If the file has weights that cannot be read, as a TensorRT engine has: the reason.
  std::optional<Error> sealed;

  /// The objects around the tensors, as they were saved. Null for a flat format. It is written with
  /// the values that `tensors` then has under each name. If a name has come or gone, it is left
  /// out.
  std::shared_ptr<const Value> state;
  /// The names of the parts of `state` that `tensors` does not cover.
  std::vector<std::string> extras;
  /// If the file holds more than weights: the key under which the weights seem to lie.
  std::optional<std::string> weights_root;

  /// If the model is an archive: every member of it, tensor or not, so that all can be verified.
  std::vector<BytesPtr> members;

  /// What a user should be told about the file, short of damage.
  Notes notes;
  /// Damage that `OpenOptions::tolerate_damage` let pass.
  std::vector<Error> faults;

  Origin origin{};
  /// Set if a folder was opened, or an index of shards in one.
  std::optional<ModelFolder> folder{};
  /// For the library: the names of the arrays in `state`. Without it, their paths name them.
  std::shared_ptr<const StateNames> state_names{};
  /// What else in the model's folder or archive may hold weights, and was not read. The names are
  /// relative, and those of subfolders end in a slash. `notes` has them too.
  std::vector<std::string> passed_over{};
  /// The same for what lies inside the model's own files.
  std::vector<UnreadBytes> unread{};
  /// Empty unless some of the weights lie in subfolders. `write` puts each part back in its own.
  std::vector<ModelPart> parts{};
  /// For the library: which tensors are of a quantization scheme, or were decoded from one.
  std::shared_ptr<const SchemeRecord> schemes{};

  /// Throws if there is no such tensor. Takes linear time.
  const Tensor& at(std::string_view name) const;
  Tensor& at(std::string_view name);

  /// Throws `sealed`, if it is set.
  void require_weights() const;
};

/// For each tensor, the index of the first that it is tied to, or else its own. Tied tensors are
/// one tensor under several names: they share `data`, dtype and shape.
std::vector<std::size_t> find_ties(std::span<const Tensor> tensors);

/// Whether a tensor of this name is an optimizer's, in the way that the usual trainers name those.
bool is_optimizer_state(std::string_view name);

/// `count` indices along one dimension: `start`, `start + step`, and so on.
struct Range {
  std::uint64_t start = 0;
  std::uint64_t count = 0;
  std::int64_t step = 1;
};

/// A lazy part of `tensor`, of the same rank. Dimensions past `ranges` are taken whole.
/// A `quantization` cannot be sliced: spell it out or dequantize first.
Tensor slice(const Tensor& tensor, std::span<const Range> ranges);

/// Reads each tensor into aligned memory of its own, on all cores, and compares checksums unless
/// `verify` is false. Tied tensors share one buffer.
std::vector<Buffer> load(std::span<const Tensor> tensors, const Execution& execution = {},
                         bool verify = true);

/// The same with no copy for each tensor that lies in a file as it is, aligned to its elements.
/// Those are mapped as by `Bytes::map`, and `verify` applies only to the others.
std::vector<Buffer> map(std::span<const Tensor> tensors, const Execution& execution = {},
                        bool verify = true);

/// Fills `out` from `offset` of the tensor's data, on all cores.
void read(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out,
          const Execution& execution = {});

}  // namespace anyweights
