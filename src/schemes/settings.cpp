#include "schemes/settings.h"

#include <algorithm>
#include <array>

#include "anyweights/text.h"
#include "codecs/json_editing.h"
#include "core/errors.h"
#include "core/names.h"
#include "model/folder.h"

namespace anyweights::schemes {
namespace {

constexpr auto kSchemeKeys =
    std::to_array<std::string_view>({"quantization", "quantization_config", "compression_config"});

// Each with the method that it stands for.
constexpr auto kSideFiles = std::to_array<std::pair<const char*, const char*>>({
    {"hf_quant_config.json", "modelopt"},
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
    {"quantization_config.json", "an unnamed method"},
});

std::string method_in(const Json& fields, std::string_view usual) {
  if (const auto method = fields["quant_method"].text()) return lowercase(*method);
  if (fields["load_in_4bit"].flag() == true || fields["load_in_8bit"].flag() == true)
    return "bitsandbytes";
  return std::string(fields["quant_algo"] ? "modelopt" : usual);
}

std::string text_of_config(const ModelFolder& folder, const std::string& name) {
  const BytesPtr bytes = folder.find(name);
  return to_plain_utf8(read_string(*bytes, 0, bytes->size()));
}

}  // namespace

Settings::Settings(const ModelFolder& folder, const std::string& part, const Limits& limits)
    : config_(json_in(folder, part + kConfigFile, limits, &damage_)) {
  for (const std::string_view key : kSchemeKeys) {
    const Json fields = of_model(key);
    if (fields.members().empty()) continue;
    const bool is_mlx = key == "quantization" && fields["bits"];
    if (method_.empty()) method_ = is_mlx ? "mlx" : method_in(fields, "an unnamed method");
    add(fields);
  }
  for (const auto& [name, method] : kSideFiles) {
    const Json file = json_in(folder, part + name, limits, &damage_);
    if (!file.is_object()) continue;
    if (method_.empty()) method_ = method_in(file, method);
    add(file["quantization"].is_object() ? file["quantization"] : file);
  }
}

void Settings::add(const Json& fields) {
  for (const auto& [key, value] : fields.members()) {
    if (value) fields_.emplace(key, value);
  }
}

void Settings::declare(std::string method, const Json& fields) {
  method_ = std::move(method);
  add(fields);
}

Json Settings::operator[](std::string_view key) const {
  const auto found = fields_.find(key);
  return found != fields_.end() ? found->second : Json();
}

bool Settings::agrees_with(const Settings& other) const {
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.to_json() == b.second.to_json();
  };
  return method_ == other.method_ && std::ranges::equal(fields_, other.fields_, is_same);
}

Json Settings::of_model(std::string_view key) const {
  return config_[key] ? config_[key] : config_["text_config"][key];
}

std::optional<DType> Settings::dtype() const {
  const Json named = of_model("dtype") ? of_model("dtype") : of_model("torch_dtype");
  const std::string_view name = named.text().value_or("");
  return has_word("float32 float16 bfloat16", name) ? parse_dtype(name) : std::nullopt;
}

void remove_settings(ModelFolder& folder, const std::string& part, const Limits& limits) {
  for (const auto& side : kSideFiles) {
    if (folder.find(part + side.first)) folder.erase(part + side.first);
  }
  const std::string name = part + kConfigFile;
  if (!json_in(folder, name, limits).is_object()) return;
  const std::string before = text_of_config(folder, name);
  std::string text = before;
  for (const std::string_view key : kSchemeKeys) text = without_json_member(text, key);
  if (text != before) folder.set(name, own_bytes(std::move(text)));
}

void add_setting(ModelFolder& folder, std::string_view key, const std::string& json,
                 const Limits& limits) {
  if (!json_in(folder, kConfigFile, limits).is_object()) {
    throw damaged(kConfigFile, "it is not a JSON object", "correct it, or fetch the file again.");
  }
  folder.set(kConfigFile,
             own_bytes(with_json_member(text_of_config(folder, kConfigFile), key, json)));
}

}  // namespace anyweights::schemes
