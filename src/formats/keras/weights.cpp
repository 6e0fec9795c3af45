#include "formats/keras/weights.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "codecs/hdf5/hdf5.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/collector.h"
#include "formats/keras/config.h"

namespace anyweights::keras {
namespace {

using hdf5::Attribute;
using hdf5::Object;
using Kind = Object::Kind;
using Names = std::vector<std::string>;

constexpr std::string_view kLayerNames = "layer_names";
constexpr std::string_view kWeightNames = "weight_names";
constexpr std::string_view kTrainingConfig = "training_config";

const Names* texts_of(const Object& object, std::string_view name) {
  const auto found = std::ranges::find(object.attributes, name, &Attribute::name);
  return found != object.attributes.end() && found->texts ? &*found->texts : nullptr;
}

// A list too long for one attribute goes on in NAME0, NAME1 and so on.
Names list_of(const Object& object, std::string_view name) {
  if (const Names* whole = texts_of(object, name)) return *whole;
  Names names;
  for (std::size_t i = 0;; ++i) {
    const Names* part = texts_of(object, std::string(name) + std::to_string(i));
    if (part == nullptr) return names;
    names.insert(names.end(), part->begin(), part->end());
  }
}

bool is_list_of_names(const Attribute& attribute) {
  return attribute.name.starts_with(kLayerNames) || attribute.name.starts_with(kWeightNames);
}

bool is_link(const Object& object) {
  return object.kind == Kind::alias || object.kind == Kind::soft_link ||
         object.kind == Kind::external_link;
}

// Keras 1 and 2 list their layers. Keras 3 gives each object a group "vars".
bool shows_keras(const Object& object) {
  return std::ranges::any_of(object.attributes, is_list_of_names) ||
         texts_of(object, kModelConfig) != nullptr ||
         (object.kind == Kind::group && base_name(object.path) == "vars");
}

class WeightsReader {
 public:
  WeightsReader(const Source& source, const OpenOptions& options)
      : file_(source.name), options_(options), objects_(hdf5::walk(source, options.limits)) {
    for (const Object& object : objects_) by_path_.try_emplace(object.path, &object);
  }

  Checkpoint read() {
    const bool is_keras = std::ranges::any_of(objects_, shows_keras);
    result_.format = is_keras ? kKerasName : kHdf5Name;
    result_.layout = is_keras ? "HDF5" : "";
    std::ranges::for_each(objects_, [&](const Object& object) { report_reach(object); });
    read_root_attributes();
    add_in_listed_order();
    for (const Object& object : objects_) {
      add(object);
      if (is_keras || object.path.empty()) continue;
      for (const Attribute& attribute : object.attributes) {
        result_.extras.push_back(as_utf8(object.path + "@" + attribute.name));
      }
    }
    if (find("model_weights") != nullptr && find("optimizer_weights") != nullptr) {
      result_.weights_root = "model_weights";
    }
    return std::move(result_);
  }

 private:
  const Object* find(std::string_view path) const {
    const auto found = by_path_.find(path);
    return found != by_path_.end() ? found->second : nullptr;
  }

  void report_reach(const Object& object) const {
    const auto report = [&](const std::string& name, const std::string& role) {
      report_finding(options_, {Finding::Kind::code, name, role + quote(object.path)});
    };
    if (object.kind == Kind::external_link) report(object.target, "opened by the HDF5 link ");
    if (!object.dataset) return;
    for (const std::string& name : object.dataset->external_files) {
      report(name, "read as the values of ");
    }
    for (const std::string& name : object.dataset->plugins) {
      report(name, "loaded as a plugin to read ");
    }
    if (object.dataset->is_virtual) report("HDF5 virtual dataset", "may open other files to read ");
  }

  void read_root_attributes() {
    std::vector<Source> configs;
    for (const Attribute& attribute : objects_.front().attributes) {
      if (is_list_of_names(attribute)) continue;
      const bool is_text = attribute.texts && attribute.texts->size() == 1;
      const std::string text = is_text ? attribute.texts->front() : "";
      if (is_text) {
        result_.metadata.entries.push_back({as_utf8(attribute.name), as_utf8(text)});
      } else {
        result_.extras.push_back("@" + as_utf8(attribute.name));
      }
      if (attribute.name == kModelConfig || attribute.name == kTrainingConfig) {
        configs.push_back({file_ + "@" + attribute.name, own_bytes(text)});
      }
    }
    drop_repeated_keys(result_.metadata);
    for (const Source& config : configs) read_config(config, options_, result_);
  }

  // Keras 1 and 2 assign weights by their place in these lists, which is not the order of names.
  void add_in_listed_order() {
    has_links_ = std::ranges::any_of(objects_, is_link);
    for (const Object& group : objects_) {
      for (const std::string& name : list_of(group, kLayerNames)) {
        if (const Object* layer = find_listed(group, name)) add_listed_weights(*layer);
      }
      add_listed_weights(group);
    }
  }

  void add_listed_weights(const Object& group) {
    if (!listed_.insert(&group).second) return;
    for (const std::string& name : list_of(group, kWeightNames)) {
      if (const Object* weight = find_listed(group, name)) add(*weight);
    }
  }

  // A path may lead through a link, and then cannot be called missing.
  const Object* find_listed(const Object& group, std::string name) {
    name = name.starts_with('/') ? name : join_path(group.path, name);
    const auto doubled = [](char a, char b) { return a == '/' && b == '/'; };
    name.erase(std::ranges::unique(name, doubled).begin(), name.end());
    const Object* found = find(std::string_view(name).substr(name.starts_with('/') ? 1 : 0));
    if (found == nullptr && !has_links_) {
      report_fault(result_, options_, damaged(file_, "it lists " + quote(name) + ", but lacks it"));
    }
    return found;
  }

  void add(const Object& object) {
    if (object.kind == Kind::group || object.kind == Kind::named_type) return;
    if (!added_.insert(&object).second) return;
    const std::string name = distinct_.claim(as_utf8(object.path));
    if (object.kind == Kind::external_link) {
      const Error reason = unsupported(
          file_, "has a link to the file " + quote(object.target) + ", which is never followed",
          "if you trust the file, copy its datasets to a plain HDF5 file with h5py.");
      result_.tensors.push_back({name, DType::UNKNOWN, {}, absent_bytes(0, reason)});
    } else if (std::optional<Tensor> tensor = tensor_of(*resolve(&object))) {
      tensor->name = name;
      result_.tensors.push_back(std::move(*tensor));
    } else {
      result_.extras.push_back(name);
    }
    check_tensor_limit(file_, result_.tensors.size(), options_.limits);
  }

  // The first name of what `object` stands for, which is the one that has the attributes.
  const Object* resolve(const Object* object) const {
    const std::string& target = object->target;
    if (target.empty()) return object;
    if (object->kind != Kind::soft_link) return find(target);
    const Object* found =
        find(target.starts_with('/') ? target.substr(1) : parent_of(object->path) + target);
    if (found == nullptr || !found->dataset) return object;
    return found->target.empty() ? found : find(found->target);
  }

  std::optional<Tensor> tensor_of(const Object& object) const {
    if (!object.dataset || !object.dataset->data) return std::nullopt;
    const hdf5::Dataset& dataset = *object.dataset;
    Tensor tensor{{}, dataset.type.dtype, dataset.shape, dataset.data};
    if (dataset.type.kind != hdf5::Type::Kind::opaque) return tensor;

    const Names* dtype = texts_of(object, "dtype");
    if (dataset.type.bytes == 2 && dtype != nullptr && *dtype == Names{"bfloat16"}) {
      tensor.dtype = DType::BF16;
    } else if (dataset.shape.empty()) {
      return std::nullopt;
    } else {
      tensor.data = absent_bytes(
          dataset.data->size(),
          unsupported(file_, "stores it as opaque elements, and does not say of which type"));
    }
    return tensor;
  }

  std::string file_;
  const OpenOptions& options_;
  std::vector<Object> objects_;
  std::map<std::string_view, const Object*> by_path_;
  std::set<const Object*> added_;
  std::set<const Object*> listed_;
  bool has_links_ = false;
  DistinctNames distinct_;
  Checkpoint result_;
};

}  // namespace

Checkpoint read_weights(const Source& source, const OpenOptions& options) {
  return WeightsReader(source, options).read();
}

}  // namespace anyweights::keras
