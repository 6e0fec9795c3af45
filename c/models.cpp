// Opening a model, and listing and setting its tensors.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "anyweights/merge.h"
#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "call.h"
#include "handles.h"

namespace anyweights::c {
namespace {

// The tensors that a scheme, such as GPTQ or FP8 in blocks, stores in the place of weights.
class SchemeTensors {
 public:
  explicit SchemeTensors(const Checkpoint& model) {
    try {
      for (const QuantizedWeight& weight : quantized_weights(model)) {
        for (const Tensor& tensor : weight.stored) stored_.insert(tensor.data);
      }
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      refusal_ = error;  // The tensors can still be read as they are.
    }
  }

  /// Scales in wide floats mean what they say, and so may be cast.
  bool may_hold_codes(const Tensor& tensor) const {
    const DTypeInfo& type = info(tensor.dtype);
    if (!stored_.contains(tensor.data) && !refusal_) return false;
    return type.kind != DTypeInfo::Kind::floating || type.block_bytes == 1;
  }

  const std::optional<Error>& refusal() const { return refusal_; }

 private:
  std::set<BytesPtr> stored_;
  std::optional<Error> refusal_;
};

// A file may record the true shapes of its tensors under their names, which a selection may change.
Checkpoint select_with_true_shapes(Checkpoint model, const Selection& selection) {
  if (!selection.root.empty() || !selection.rename.empty()) {
    auto tensor = model.tensors.begin();
    for (const Tensor& plain : plain_tensors(model, {}).tensors) {
      if (tensor != model.tensors.end() && tensor->name == plain.name)
        tensor++->shape = plain.shape;
    }
  }
  return select(std::move(model), selection);
}

// The plain tensors are those of the checkpoint, in its order, and after some of them their scales.
void list_tensors(anyweights_model& model, const SchemeTensors& scheme) {
  const std::vector<Tensor>& stored = model.checkpoint.tensors;
  std::size_t next = 0;
  for (Tensor& tensor : plain_tensors(model.checkpoint, {}).tensors) {
    std::optional<std::size_t> place;
    bool needs_scales = scheme.may_hold_codes(tensor);
    if (next < stored.size() && stored[next].name == tensor.name) {
      if (stored[next].quantization) {
        needs_scales = true;
      } else {
        place = next;
      }
      ++next;
    }
    model.index_by_name.emplace(tensor.name, model.listed.size());
    model.listed.push_back({{std::move(tensor), needs_scales}, place});
  }
}

// C++ has fields for all of this, and C has only the notes.
void note_what_is_not_listed(anyweights_model& model, const SchemeTensors& scheme) {
  const Checkpoint& checkpoint = model.checkpoint;
  std::vector<std::string> codes;
  for (const auto& [handle, place] : model.listed) {
    if (handle.needs_scales) codes.push_back(handle.tensor.name);
  }
  if (const std::optional<Error>& refusal = scheme.refusal()) {
    model.notes.add({refusal->code(), refusal->message()});
  } else if (!codes.empty()) {
    model.notes.add({"scales_not_applied",
                     "quantized weights are listed as the codes and scales that are stored: " +
                         quote_some(codes) + ". \"dequantize\" gives their real numbers."});
  }
  if (!checkpoint.extras.empty()) {
    model.notes.add({"values_not_listed", "it also holds values that are no tensors: " +
                                              quote_some(checkpoint.extras) + "."});
  }
  for (const Attachment& attachment : checkpoint.attachments) {
    model.notes.add({"attachment_not_listed", "it also holds " + attachment.description +
                                                  ", which writing it to a " +
                                                  attachment.extensions.front() + " file gives."});
  }
}

anyweights_model* model_of(Checkpoint opened, ConvertOptions options) {
  opened.require_weights();
  options.open.variant.clear();  // It is the model's, and not its adapters'.
  opened = apply_adapters_under(std::move(opened), options.selection, options.lora, options.open);
  if (options.dequantize) opened = dequantize(std::move(opened));
  const SchemeTensors scheme(opened);  // Before a selection parts codes from their scales.

  auto model = std::make_unique<anyweights_model>();
  model->checkpoint = select_with_true_shapes(std::move(opened), options.selection);
  model->notes.append(model->checkpoint.notes);
  list_tensors(*model, scheme);
  note_what_is_not_listed(*model, scheme);
  return model.release();
}

std::string name_for_messages(const anyweights_model& model) {
  const std::string& path = model.checkpoint.path;
  return path.empty() ? "the model" : printable(without_secrets(path));
}

template <class Item>
void make_room_for_one(std::vector<Item>& items) {
  if (items.size() == items.capacity()) items.reserve((2 * items.size()) + 1);
}

// All that may throw comes before the first change, so that the two lists stay in step.
void set_tensor(anyweights_model& model, anyweights_tensor handle) {
  Tensor stored = handle.tensor;
  std::vector<Tensor>& tensors = model.checkpoint.tensors;
  make_room_for_one(tensors);
  make_room_for_one(model.listed);
  const auto [found, is_new] = model.index_by_name.try_emplace(stored.name, model.listed.size());
  if (is_new) {
    model.listed.push_back({std::move(handle), tensors.size()});
    tensors.push_back(std::move(stored));
    return;
  }
  anyweights_model::Listed& listed = model.listed[found->second];
  if (!listed.place) {
    throw misuse("cannot replace " + quote(stored.name) +
                     ", which is one part of a tensor of integers with scales",
                 "open the model with \"dequantize\".");
  }
  tensors[*listed.place] = std::move(stored);
  listed.handle = std::move(handle);
}

}  // namespace
}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

anyweights_error* anyweights_open(const char* path, const anyweights_options* options,
                                  anyweights_model** model) {
  return guarded([&] {
    anyweights_model*& result = output(model, "model");
    Call call(Call::Job::open, options);
    const ConvertOptions given = call.convert_options();
    result = model_of(open(text_from(path, "path"), given.open), given);
  });
}

anyweights_error* anyweights_open_memory(const char* name, const void* data, size_t size,
                                         anyweights_release release, void* context,
                                         const anyweights_options* options,
                                         anyweights_model** model) {
  return guarded([&] {
    if (model != nullptr) *model = nullptr;
    BytesPtr bytes =
        lent_bytes(data, size, release, context);  // First, so that any failure releases.
    anyweights_model*& result = required(model, "model");
    Call call(Call::Job::open, options);
    const ConvertOptions given = call.convert_options();
    result = model_of(open(std::move(bytes), text_from(name, "name"), given.open), given);
  });
}

anyweights_error* anyweights_model_new(anyweights_model** model) {
  return guarded([&] {
    anyweights_model*& result = output(model, "model");
    result = new anyweights_model;
  });
}

void anyweights_model_free(anyweights_model* model) { delete model; }

anyweights_string anyweights_model_format(const anyweights_model* model) {
  return model != nullptr ? to_c(model->checkpoint.format) : kNoText;
}

const anyweights_notes* anyweights_model_notes(const anyweights_model* model) {
  return model != nullptr ? &model->notes : nullptr;
}

size_t anyweights_model_tensor_count(const anyweights_model* model) {
  return model != nullptr ? model->listed.size() : 0;
}

bool anyweights_model_has_tensor(const anyweights_model* model, anyweights_string name) {
  return model != nullptr && (name.data != nullptr || name.size == 0) &&
         model->index_by_name.contains(std::string_view(name.data, name.size));
}

anyweights_error* anyweights_model_tensor(const anyweights_model* model, size_t index,
                                          anyweights_tensor** tensor) {
  return guarded([&] {
    anyweights_tensor*& result = output(tensor, "tensor");
    result =
        new anyweights_tensor(item_at(required(model, "model").listed, index, "tensor").handle);
  });
}

anyweights_error* anyweights_model_find_tensor(const anyweights_model* model,
                                               anyweights_string name, anyweights_tensor** tensor) {
  return guarded([&] {
    anyweights_tensor*& result = output(tensor, "tensor");
    const auto& indices = required(model, "model").index_by_name;
    const std::string_view wanted = text_from(name, "name");
    const auto found = indices.find(wanted);
    if (found == indices.end()) {
      const auto name_of = [](const auto& entry) -> std::string_view { return entry.first; };
      throw misuse(name_for_messages(*model) + " has no tensor " + quote(wanted),
                   {"no_such_tensor", did_you_mean(wanted, indices, {}, name_of)});
    }
    result = new anyweights_tensor(model->listed[found->second].handle);
  });
}

anyweights_error* anyweights_model_set_tensor(anyweights_model* model, anyweights_string name,
                                              const anyweights_tensor* tensor) {
  return guarded([&] {
    anyweights_tensor named = required(tensor, "tensor");
    named.tensor.name = text_from(name, "name");
    set_tensor(required(model, "model"), std::move(named));
  });
}

anyweights_error* anyweights_model_read_file(const anyweights_model* model, const char* name,
                                             const anyweights_options* options,
                                             anyweights_buffer** buffer) {
  return guarded([&] {
    anyweights_buffer*& result = output(buffer, "buffer");
    const std::optional<ModelFolder>& folder = required(model, "model").checkpoint.folder;
    const std::string wanted = text_from(name, "name");
    Call call(Call::Job::read, options);
    const BytesPtr content = folder ? folder->find(wanted) : nullptr;
    if (!content) {
      throw misuse(
          name_for_messages(*model) + " has no file " + quote(wanted),
          {"no_such_file", folder ? "" : "only a model that is opened by its folder has files."});
    }
    const Tensor file{wanted, DType::U8, {content->size()}, content};
    result = new anyweights_buffer{load({&file, 1}, call.execution()).front()};
  });
}
