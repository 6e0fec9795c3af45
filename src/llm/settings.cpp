#include "llm/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/bytes.h"
#include "core/errors.h"
#include "core/text.h"
#include "llm/architectures.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr double kLargestCount = std::numeric_limits<std::int32_t>::max();

Error not_a_number(const Stored& stored, std::string_view key) {
  const std::string name = stored.whole_key(key);
  return unsupported(stored.model().path,
                     fmt::format("has {} = {}, which config.json cannot express", printable(name),
                                 quote(*stored.model().metadata.find(name))),
                     "convert it to one .safetensors file, which keeps GGUF's names.");
}

bool is_count(double value) {
  return value >= 0 && value <= kLargestCount && std::floor(value) == value;
}

std::uint64_t within_range(std::string_view key, std::uint64_t value) {
  if (is_count(static_cast<double>(value))) return value;
  throw damaged("config.json", fmt::format("its sizes make {} too large", key));
}

}  // namespace

void Header::set_count(std::string_view key, std::uint64_t value) {
  model.metadata.set(gguf::number_entry(prefix + std::string(key), DType::U32,
                                        static_cast<double>(within_range(key, value))));
}

void Header::set_real(std::string_view key, double value) {
  model.metadata.set(gguf::number_entry(prefix + std::string(key), DType::F32, value));
}

void Header::set_flag(std::string_view key, bool value) {
  model.metadata.set(gguf::number_entry(prefix + std::string(key), DType::BOOL, value ? 1 : 0));
}

void Header::set_text(std::string_view key, std::string_view text) {
  model.metadata.set(prefix + std::string(key), std::string(text));
}

void Header::set_counts(std::string_view key, const Counts& values) {
  for (const std::uint64_t value : values) within_range(key, value);
  model.metadata.set(gguf::list_entry(prefix + std::string(key), DType::I32,
                                      std::vector<std::int64_t>(values.begin(), values.end())));
}

void Header::set_flags(std::string_view key, const Flags& values) {
  model.metadata.set(gguf::list_entry(prefix + std::string(key), DType::BOOL,
                                      Counts(values.begin(), values.end())));
}

void Header::set_by_layer(std::string_view key, const Counts& values) {
  std::ranges::count(values, values.front()) == std::ssize(values) ? set_count(key, values.front())
                                                                   : set_counts(key, values);
}

void Header::add_vector(std::string_view name, const std::vector<float>& values) {
  model.tensors.push_back(
      {std::string(name), DType::F32, {values.size()}, bytes_of<float>(values)});
}

Stored::Stored(const Checkpoint& model) : model_(model), prefix_(own_key(model.metadata, "")) {
  if (const std::string* text = model.metadata.find(kKeptFieldsKey))
    kept_ = Json({model.path + ": " + std::string(kKeptFieldsKey), own_bytes(*text)},
                 model.origin.limits);
}

std::optional<double> Stored::number(std::string_view key) const {
  const auto value = gguf::find_number(model_.metadata, whole_key(key));
  if (model_.metadata.find(whole_key(key)) != nullptr && !(value && std::isfinite(*value)))
    throw not_a_number(*this, key);
  return value;
}

std::optional<std::uint64_t> Stored::count(std::string_view key) const {
  const auto value = number(key);
  if (!value) return std::nullopt;
  if (!is_count(*value)) throw not_a_number(*this, key);
  return static_cast<std::uint64_t>(*value);
}

std::string_view Stored::text(std::string_view key) const {
  const std::string* found = model_.metadata.find(whole_key(key));
  return found != nullptr ? std::string_view(*found) : std::string_view();
}

Counts Stored::counts(std::string_view key) const {
  Counts all;
  for (const double value : gguf::find_numbers(model_.metadata, whole_key(key))) {
    if (!is_count(value)) throw not_a_number(*this, key);
    all.push_back(static_cast<std::uint64_t>(value));
  }
  return all;
}

std::uint64_t Stored::layers() const {
  const std::uint64_t layers = count("block_count").value_or(0);
  if (layers == 0 || layers > kMostLayers)
    throw damaged(model_.path, "it has no valid block_count");
  return layers;
}

Counts Stored::by_layer(std::string_view key) const {
  Counts values = counts(key);
  if (values.size() <= 1) values = Counts(layers(), values.empty() ? 0 : values[0]);
  if (values.size() != layers()) throw not_a_number(*this, key);
  return values;
}

const Tensor* Stored::tensor(std::string_view name) const {
  const auto found = std::ranges::find(model_.tensors, name, &Tensor::name);
  return found == model_.tensors.end() ? nullptr : &*found;
}

std::uint64_t Stored::rows(std::string_view name) const {
  const Tensor* found = tensor(name);
  if (found == nullptr) return 0;
  return found->shape.size() < 2 ? 1 : found->shape[0];
}

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Setting count(std::string_view key, std::string_view field) {
  return {[=](const Config& config, Header& header) { header.set_count(key, config.count(field)); },
          [=](const Stored& stored, Fields& fields) {
            if (const auto value = stored.count(key)) fields.set_count(field, *value);
          }};
}

Setting count_or_zero(std::string_view key, std::string_view field) {
  return {[=](const Config& config, Header& header) {
            header.set_count(key, config.count_or_zero(field));
          },
          [=](const Stored& stored, Fields& fields) {
            fields.set_count(field, stored.count(key).value_or(0));
          }};
}

Setting count_or_null(std::string_view key, std::string_view field) {
  return {count_or_zero(key, field).write, [=](const Stored& stored, Fields& fields) {
            const std::uint64_t value = stored.count(key).value_or(0);
            fields.set(field, value == 0 ? "null" : std::to_string(value));
          }};
}

Setting real(std::string_view key, std::string_view field, std::optional<double> usual) {
  return {
      [=](const Config& config, Header& header) { header.set_real(key, config.positive(field)); },
      [=](const Stored& stored, Fields& fields) {
        if (const auto value = stored.number(key) ? stored.number(key) : usual)
          fields.set_real(field, *value);
      }};
}

Setting real_or_null(std::string_view key, std::string_view field) {
  return {[=](const Config& config, Header& header) {
            if (config[field]) header.set_real(key, config.positive(field));
          },
          [=](const Stored& stored, Fields& fields) {
            const double value = stored.number(key).value_or(0);
            value == 0 ? fields.set(field, "null") : fields.set_real(field, value);
          }};
}

Setting flag(std::string_view key, std::string_view field) {
  return {[=](const Config& config, Header& header) { header.set_flag(key, config.is_on(field)); },
          [=](const Stored& stored, Fields& fields) {
            fields.set_flag(field, stored.number(key).value_or(0) != 0);
          }};
}

Setting fixed_count(std::string_view key, std::uint64_t value) {
  return {[=](const Config&, Header& header) { header.set_count(key, value); }};
}

Setting fixed_flag(std::string_view key, bool value) {
  return {[=](const Config&, Header& header) { header.set_flag(key, value); }};
}

// Only the listed fields are restored, so that a GGUF cannot put a field such as `auto_map`, which
// names code to run, into the config.
Setting kept(std::string_view fields) {
  return {[=](const Config& config, Header& header) {
            for (const std::string_view field : words_of(fields)) {
              if (const Json value = config[field]) header.kept.set(field, value.to_json());
            }
          },
          [=](const Stored& stored, Fields& restored) {
            for (const std::string_view field : words_of(fields)) {
              if (const Json value = stored.kept(field)) restored.set(field, value.to_json());
            }
          }};
}

Setting shown_by(std::string_view field, std::string_view ending) {
  return {{}, [=](const Stored& stored, Fields& fields) {
            fields.set_flag(field,
                            std::ranges::any_of(stored.model().tensors, [&](const Tensor& tensor) {
                              return tensor.name.ends_with(ending);
                            }));
          }};
}

}  // namespace anyweights::llm
