#include "formats/pickle/estimators.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_set>

#include "core/bytes.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/python_objects/children.h"

namespace anyweights::pickle {
namespace {

constexpr auto kPackages = std::to_array<std::string_view>({"sklearn.", "xgboost.", "lightgbm."});
constexpr std::string_view kVersionKey = "_sklearn_version";

// What is shown is a summary, so that a hostile or huge object costs little.
constexpr std::size_t kMostEntries = 2000;
constexpr std::size_t kLongestText = 1000;
constexpr int kDeepest = 8;

// Against `Limits::objects`, each attribute beyond the usual number counts several times.
constexpr std::size_t kUsualAttributes = 64;
constexpr std::size_t kCostOfAnAttribute = 4;

bool is_of_a_package(std::string_view type) {
  return std::ranges::any_of(kPackages, [&](auto package) { return type.starts_with(package); });
}

const Value::Record* model_in(const Value* node) {
  const auto* record = as<Value::Record>(node);
  if (record == nullptr || as<Value::Map>(record->state) == nullptr) return nullptr;
  return is_of_a_package(record->type()) ? record : nullptr;
}

template <class Number>
Number scalar_in(const Tensor& tensor) {
  Number number{};
  tensor.data->read(0, std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

// A search over a grid leaves NumPy's scalars among the parameters.
std::string array_text(const Tensor& tensor) {
  switch (tensor.shape.empty() && tensor.data->absence() == nullptr ? tensor.dtype
                                                                    : DType::UNKNOWN) {
    case DType::F64: return real_text(scalar_in<double>(tensor));
    case DType::F32: return real_text(scalar_in<float>(tensor));
    case DType::I64: return std::to_string(scalar_in<std::int64_t>(tensor));
    case DType::I32: return std::to_string(scalar_in<std::int32_t>(tensor));
    default: return fmt::format("<{} {}>", info(tensor.dtype).name, shape_text(tensor.shape));
  }
}

std::string plain_text(const Value& value) {
  if (const auto* text = value.as<std::string>()) return quote(*text);
  if (const auto* number = value.as<std::int64_t>()) return std::to_string(*number);
  if (const auto* real = value.as<double>()) return real_text(*real);
  if (const auto* flag = value.as<bool>()) return *flag ? "True" : "False";
  if (const auto* symbol = value.as<Value::Symbol>()) return as_utf8(symbol->name);
  if (const auto* array = value.as<Value::Array>()) return array_text(*array->tensor);
  if (const auto* record = value.as<Value::Record>()) {
    return as_utf8(record->type().substr(record->type().rfind('.') + 1)) + "(...)";
  }
  return value.as<Value::None>() != nullptr ? "None" : "...";
}

// Much as Python's `repr` would write it.
void append_text(std::string& out, const Value& value, int depth) {
  const auto* list = value.as<Value::List>();
  const auto* map = value.as<Value::Map>();
  if ((list == nullptr && map == nullptr) || depth == kDeepest) {
    out += plain_text(value);
    return;
  }
  std::string_view brackets = "{}";
  if (list != nullptr && list->kind == Value::List::Kind::list) brackets = "[]";
  if (list != nullptr && list->kind == Value::List::Kind::tuple) brackets = "()";
  out += brackets.front();
  const std::size_t count = list != nullptr ? list->items.size() : map->entries.size();
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0) out += ", ";
    if (out.size() > kLongestText) {
      out += "...";
      break;
    }
    if (map != nullptr) out += plain_text(*map->entries[i].first) + ": ";
    append_text(out, list != nullptr ? *list->items[i] : *map->entries[i].second, depth + 1);
  }
  if (count == 1 && brackets == "()") out += ',';
  out += brackets.back();
}

// By convention, what was learned ends in an underscore and what is private starts with one.
bool is_parameter(std::string_view name) {
  return !name.empty() && !name.starts_with('_') && !name.ends_with('_') &&
         name.size() < kLongestText;
}

class Describer {
 public:
  explicit Describer(Metadata& metadata) : metadata_(metadata) {}

  void describe(const Located& model) {
    const Value::Record& estimator = *model.record;
    set(join_name(model.path, "estimator"), as_utf8(estimator.type()));
    if (const Value* version = member(estimator.state, kVersionKey)) {
      set(join_name(model.path, "sklearn_version"), as_utf8(text_of(version)));
    }
    add_parameters(estimator, join_name(model.path, "params."), 0);
  }

 private:
  void set(const std::string& key, std::string text) {
    if (budget_ == 0) return;
    --budget_;
    metadata_.set(as_utf8(key), std::move(text));
  }

  void add_parameters(const Value::Record& estimator, const std::string& prefix, int depth) {
    std::vector<std::pair<std::string_view, const Value::Record*>> inner;
    for (const auto& [key, value] : entries_of(estimator.state)) {
      const std::string_view name = text_of(key);
      if (budget_ == 0) return;
      if (!is_parameter(name)) continue;
      std::string text;
      append_text(text, *value, 0);
      set(prefix + std::string(name), std::move(text));
      if (const auto* model = model_in(value)) inner.emplace_back(name, model);
      // The steps of a pipeline and their like are (name, estimator, ...).
      for (const Value* step : items_of(value).first(std::min(items_of(value).size(), budget_))) {
        const auto* model = model_in(item(step, 1));
        if (model != nullptr) inner.emplace_back(text_of(item(step, 0)), model);
      }
    }
    for (const auto& [name, model] : inner) {
      if (depth == kDeepest || budget_ == 0) return;
      --budget_;
      add_parameters(*model, prefix + std::string(name.substr(0, kLongestText)) + "__", depth + 1);
    }
  }

  Metadata& metadata_;
  std::size_t budget_ = kMostEntries;
};

}  // namespace

std::vector<Located> find_models(const Value* root, Arena& arena) {
  std::vector<Located> models;
  const auto is_known = [](const Value& node) { return is_of_a_package(symbol_of(&node)); };
  if (std::ranges::none_of(arena.nodes(), is_known)) return models;

  struct Place {
    std::string path;
    const Value* node;
    bool outermost;
  };
  std::unordered_set<const Value*> seen = {root};
  for (std::deque<Place> pending = {{"", root, true}}; !pending.empty(); pending.pop_front()) {
    const auto& [path, node, outermost] = pending.front();
    const Value::Record* model = model_in(node);
    if (model != nullptr) models.push_back({path, model, outermost});
    const std::vector<python::Child> children = python::children_of(*node);
    // Any number of objects may share one large state.
    const std::size_t paid =
        kUsualAttributes + items_of(node).size() + (2 * entries_of(node).size());
    arena.charge(kCostOfAnAttribute * (children.size() - std::min(children.size(), paid)));
    for (const python::Child& child : children) {
      if (!python::has_references(*child.value) || !seen.insert(child.value).second) continue;
      arena.charge(path.size() / 16);
      pending.push_back({child.key ? join_name(path, *child.key) : path, child.value,
                         outermost && model == nullptr});
    }
  }
  return models;
}

void describe_estimators(std::span<const Located> models, Metadata& metadata) {
  Describer describer(metadata);
  for (const Located& model : models) {
    if (model.outermost && !model.record->type().ends_with(".Booster")) describer.describe(model);
  }
}

}  // namespace anyweights::pickle
