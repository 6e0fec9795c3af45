// Where a copy of an ONNX model keeps its weights. By default they stay inline or external, but all
// that is external goes to one file that is named after the output.

#include "formats/common/patch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "codecs/packing.h"
#include "codecs/protobuf_editing.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/onnx/node.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "formats/safetensors/safetensors.h"
#include "io/file.h"

namespace anyweights::onnx {
namespace {

using protobuf::Message;

// Smaller tensors stay inline, as in the onnx package: shape inference must be able to read them.
constexpr std::uint64_t kSmallestMoved = 1024;

enum class MessageKind : std::uint8_t {
  model,
  training,
  function,
  graph,
  node,
  attribute,
  sparse,
  tensor
};

// The fields that lead to tensors.
struct Step {
  MessageKind from;
  field::Number number;
  MessageKind to;
};

constexpr auto kSteps = std::to_array<Step>({
    {MessageKind::model, field::model::kGraph, MessageKind::graph},
    {MessageKind::model, field::model::kTrainingInfo, MessageKind::training},
    {MessageKind::model, field::model::kFunctions, MessageKind::function},
    {MessageKind::training, field::training::kInitialization, MessageKind::graph},
    {MessageKind::training, field::training::kAlgorithm, MessageKind::graph},
    {MessageKind::function, field::function::kNodes, MessageKind::node},
    {MessageKind::function, field::function::kDefaults, MessageKind::attribute},
    {MessageKind::graph, field::graph::kNodes, MessageKind::node},
    {MessageKind::graph, field::graph::kInitializers, MessageKind::tensor},
    {MessageKind::graph, field::graph::kSparseInitializers, MessageKind::sparse},
    {MessageKind::node, field::node::kAttributes, MessageKind::attribute},
    {MessageKind::attribute, field::attribute::kTensor, MessageKind::tensor},
    {MessageKind::attribute, field::attribute::kTensors, MessageKind::tensor},
    {MessageKind::attribute, field::attribute::kGraph, MessageKind::graph},
    {MessageKind::attribute, field::attribute::kGraphs, MessageKind::graph},
    {MessageKind::attribute, field::attribute::kSparseTensor, MessageKind::sparse},
    {MessageKind::attribute, field::attribute::kSparseTensors, MessageKind::sparse},
    {MessageKind::sparse, field::sparse::kValues, MessageKind::tensor},
    {MessageKind::sparse, field::sparse::kIndices, MessageKind::tensor},
});

struct Weight {
  Message message;
  Tensor stored;  // Its new values as ONNX packs them, under a name of their own.
  bool is_large = false;
  bool was_external = false;
  bool is_external = false;
  std::uint64_t offset = 0;  // In the file of external data.
};

std::string external_fields(const std::string& location, const Weight& weight) {
  const auto entry = [](std::string_view key, const std::string& value) {
    return bytes_field(field::tensor::kExternalData, bytes_field(field::entry::kKey, key) +
                                                         bytes_field(field::entry::kValue, value));
  };
  return entry("location", location) + entry("offset", std::to_string(weight.offset)) +
         entry("length", std::to_string(weight.stored.data->size())) +
         varint_field(field::tensor::kDataLocation, kExternal);
}

// The name of the file of external data, which lies beside the output.
std::string location_for(const std::string& output, const std::string& asked) {
  if (asked.empty()) return base_name(output) + ".data";
  const std::string beside = full_path(parent_of(output) + base_name(asked));
  if ((asked != base_name(asked) && full_path(asked) != beside) || is_folder(beside) ||
      beside == full_path(output)) {
    throw misuse(option("external-data") + " takes the name of another file beside " +
                 printable(output) + ", and not " + quote(asked));
  }
  return base_name(asked);
}

class Arranger {
 public:
  explicit Arranger(Patch& patch)
      : patch_(patch),
        copy_(patch.copies.back()),
        options_(patch.options),
        splices_(patch.revision.file(copy_.from)),
        folder_(patch.files.folder(parent_of(copy_.from))),
        file_(ModelFile::in(*folder_, base_name(copy_.from))),
        collector_(copy_.from, options_.open),
        reader_(file_, collector_),
        location_(location_for(copy_.to, options_.into.external_data)),
        data_path_(parent_of(copy_.to) + location_),
        points_only_(!options_.into.external_data.empty() &&
                     patch.weights.format == safetensors::format().info.name &&
                     has_file(patch.weights, data_path_)) {}

  void arrange() {
    gather(root(), MessageKind::model, {}, false);
    const bool asked_out = !options_.into.external_data.empty();
    for (Weight& weight : weights_) {
      weight.is_external = asked_out ? weight.is_large
                                     : weight.was_external && !options_.into.inline_data &&
                                           weight.stored.data->size() > 0;
    }
    if (points_only_) point_into_existing_file();
    Splices result = rewritten();
    if (is_too_large(result) && !asked_out) {
      for (Weight& weight : weights_) weight.is_external |= weight.is_large;
      patch_.notes.add("too_large_for_one_file",
                       "the model would pass 2 GiB, which no protobuf library reads.");
      result = rewritten();
    }
    if (is_too_large(result)) {
      throw unsupported(copy_.to, "would pass 2 GiB, which no protobuf library reads",
                        "too many of its weights are not in the file of external data.");
    }
    splices_ = std::move(result);
    note_outcome();
  }

 private:
  Message root() const { return {{file_.name, splices_.source()}, options_.open.limits}; }

  static bool is_too_large(const Splices& model) {
    return model.bytes(model.whole())->size() > protobuf::kLargestMessage;
  }

  // A constant is known by the output of its node, and seldom has a name of its own.
  void gather(const Message& message, MessageKind kind, std::string label, bool is_sparse) {
    if (kind == MessageKind::node) label = Node(message).label;
    if (kind == MessageKind::graph) label.clear();
    if (kind == MessageKind::tensor) {
      const std::string name = as_utf8(label.empty() ? message.text(field::tensor::kName) : label);
      return reading_tensor(name, [&] { add(message, name, is_sparse); });
    }
    for (const protobuf::Field& field : message) {
      for (const Step& step : kSteps) {
        if (step.from != kind || step.number != field.number) continue;
        gather(field.message(), step.to, label, kind == MessageKind::sparse);
      }
    }
  }

  void add(const Message& message, const std::string& name, bool is_sparse) {
    const bool is_external = message.integer(field::tensor::kDataLocation) == kExternal;
    std::optional<Tensor> stored = reader_.as_stored(message);
    if (!stored && is_external) {
      throw unsupported(file_.name, "has external data of a kind that this version cannot move");
    }
    if (!stored) return;
    if (stored->data->location()) {
      stored->data = patch_.revision.revised(stored->data);
    } else if (splices_.touches({message.offset(), message.size()})) {
      const Source revised{file_.name, splices_.bytes({message.offset(), message.size()})};
      stored = reader_.as_stored(Message(revised, options_.open.limits)).value_or(*stored);
    }
    stored->name = names_.claim(name);
    const bool is_large = !is_sparse && stored->data->size() >= kSmallestMoved;
    weights_.push_back({message, std::move(*stored), is_large, is_external});
  }

  void point_into_existing_file() {
    const std::string wanted = full_path(data_path_);
    for (Weight& weight : weights_) {
      const auto place = weight.is_external ? weight.stored.data->location() : std::nullopt;
      weight.is_external = place && full_path(place->file->path()) == wanted;
      weight.offset = place ? place->offset : 0;
    }
  }

  // Large tensors start on a page, so that a runtime can map them.
  OutputFile lay_out_plain(std::span<Weight* const> moved) const {
    constexpr std::uint64_t kPage = 4096;
    constexpr std::uint64_t kCacheLine = 64;
    constexpr std::uint64_t kSmallestMapped = 64 << 10;
    OutputFile file{data_path_, {}};
    std::map<std::pair<const File*, Splices::Range>, std::uint64_t> shared;
    std::uint64_t end = 0;
    for (Weight* weight : moved) {
      const BytesPtr& data = weight->stored.data;
      const std::uint64_t gap = -end % (data->size() >= kSmallestMapped ? kPage : kCacheLine);
      weight->offset = end + gap;
      if (const auto place = data->location()) {
        const std::pair key(place->file.get(), Splices::Range{place->offset, data->size()});
        weight->offset = shared.try_emplace(key, weight->offset).first->second;
      }
      if (weight->offset < end) continue;
      if (gap > 0) file.parts.push_back({end, own_bytes(std::string(gap, '\0'))});
      file.parts.push_back({weight->offset, data, weight->stored.name});
      end = weight->offset + data->size();
    }
    return file;
  }

  OutputFile lay_out_safetensors(std::span<Weight* const> moved) const {
    std::vector<const Tensor*> tensors;
    for (Weight* weight : moved) {
      Tensor& stored = weight->stored;
      if (!safetensors::rank_of(stored.dtype)) {
        stored = {stored.name, DType::U8, {stored.data->size()}, stored.data};
      }
      tensors.push_back(&stored);
    }
    OutputFile file = safetensors::lay_out_file(data_path_, tensors, {});
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i]->offset = file.parts[i].offset;
    return file;
  }

  void lay_out_data() {
    std::vector<Weight*> moved;
    for (Weight& weight : weights_) {
      if (weight.is_external) moved.push_back(&weight);
    }
    if (moved.empty()) return;
    patch_.data_files = {extension_of(location_) == ".safetensors" ? lay_out_safetensors(moved)
                                                                   : lay_out_plain(moved)};
  }

  Splices rewritten() {
    if (!points_only_) lay_out_data();
    Splices model = splices_;
    for (const Weight& weight : weights_) {
      if (!weight.is_external && !weight.was_external) continue;
      const Message& message = weight.message;
      model.replace({message.offset(), message.size()},
                    weight.is_external
                        ? with_storage(message, own_bytes(external_fields(location_, weight)))
                        : with_raw_data(message, weight.stored.data),
                    weight.stored.name);
    }
    fit_lengths(model, root());
    return model;
  }

  void note_outcome() {
    const auto count = std::ranges::count_if(weights_, &Weight::is_external);
    if (count > 0) {
      patch_.notes.add(
          "external_data",
          fmt::format("the values of {} lie in {}, which must stay beside it.",
                      counted(static_cast<std::uint64_t>(count), "tensor"), quote(location_)));
    } else if (!options_.into.external_data.empty()) {
      patch_.notes.add(
          "all_inline",
          fmt::format("no tensor of {} bytes or more can lie in {}, so all are inline.",
                      grouped(kSmallestMoved), quote(location_)));
    }
  }

  Patch& patch_;
  const Patch::Copy& copy_;
  const ConvertOptions& options_;
  Splices& splices_;
  std::shared_ptr<const Folder> folder_;
  ModelFile file_;
  Collector collector_;
  TensorReader reader_;
  std::string location_;
  std::string data_path_;
  bool points_only_;  // The new weights lie in the file of external data, which is not written.
  DistinctNames names_;
  std::vector<Weight> weights_;
};

// The old files of external data are not copied: `Arranger` gathers what they hold.
void copy_without_data(Patch& patch) {
  copy_model_without(patch, std::span(patch.model.files).subspan(1));
}

}  // namespace

PatchHooks patch_hooks() {
  return {.list_copies = copy_without_data,
          .finish = [](Patch& patch) { Arranger(patch).arrange(); },
          .moves_data = true};
}

}  // namespace anyweights::onnx
