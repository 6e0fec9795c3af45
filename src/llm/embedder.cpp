#include "llm/embedder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "anyweights/json_writer.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "core/text.h"
#include "llm/header.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kWithoutModules =
    "without modules.json the model converts, and gives an embedding for each token.";
constexpr const char* kIdentity = "torch.nn.modules.linear.Identity";

struct Pooling {
  std::string_view mode;
  std::string_view flag;  // What sentence-transformers called it before it had "pooling_mode".
  std::uint64_t id;
};

constexpr auto kPoolings = std::to_array<Pooling>({
    {"mean", "pooling_mode_mean_tokens", 1},
    {"cls", "pooling_mode_cls_token", 2},
    {"lasttoken", "pooling_mode_lasttoken", 3},
});

std::uint64_t pooling_id(const FolderReader& folder, const std::string& member) {
  const Json settings = folder.json(member);
  std::vector<std::string_view> modes;
  for (const auto& [key, value] : settings.members()) {
    if (key.starts_with("pooling_mode") && value && value.flag() != false)
      modes.push_back(value.text().value_or(key));
  }
  for (const Pooling& pooling : kPoolings) {
    if (modes.size() == 1 && (modes[0] == pooling.mode || modes[0] == pooling.flag))
      return pooling.id;
  }
  throw unsupported(folder.path_of(member),
                    settings.exists() ? "asks for a pooling that llama.cpp lacks" : "is missing",
                    kWithoutModules);
}

// They are numbered as the steps of EmbeddingGemma are.
std::string projection_name(std::size_t index) { return fmt::format("dense_{}", index + 2); }

}  // namespace

Embedder::Embedder(const FolderReader& folder, const Config& config)
    : width_(config.count("hidden_size")) {
  for (const Json& module : folder.json(kModulesFile).items()) {
    const std::string_view type = module["type"].text().value_or("");
    const std::string path(module["path"].text().value_or(""));
    if (type.ends_with(".Normalize")) {
      normalizes_ = true;
    } else if (type.ends_with(".Pooling") && !pooling_ && !normalizes_) {
      pooling_ = pooling_id(folder, join_path(path, "config.json"));
    } else if (type.ends_with(".Dense") && pooling_ && !normalizes_ &&
               projections_.size() < config.architecture().most_projections) {
      add_projection(folder, path);
    } else if (!type.ends_with(".Transformer")) {
      throw unsupported(folder.path_of(kModulesFile),
                        "has the step " + quote(type) + ", which llama.cpp would skip",
                        kWithoutModules);
    }
  }
  if (projections_.size() == 2 && projections_.back().shape[0] != width_) {
    throw unsupported(
        folder.path_of(kModulesFile),
        "has two dense layers, and llama.cpp needs the second to end at the model's width",
        kWithoutModules);
  }
}

void Embedder::add_projection(const FolderReader& folder, const std::string& path) {
  const std::string member = join_path(path, "config.json");
  const Json settings = folder.json(member);
  if (settings["bias"].flag() != false || settings["activation_function"].text() != kIdentity ||
      settings["use_residual"].flag() == true || path.find('*') != std::string::npos) {
    throw unsupported(folder.path_of(member),
                      "is of a layer that is more than a matrix, which is all that llama.cpp runs",
                      kWithoutModules);
  }
  const std::uint64_t inputs = projections_.empty() ? width_ : projections_.back().shape[0];
  projections_.push_back(
      {join_path(path, ""), {settings["out_features"].count().value_or(0), inputs}});
}

Embedder::Embedder(const Stored& stored)
    : width_(stored.count("embedding_length").value_or(0)),
      pooling_(stored.count(kPoolingKey)),
      normalizes_(stored.kept("normalize").flag() == true) {
  for (std::size_t i = 0; i < 2; ++i) {
    const Tensor* matrix = stored.tensor(projection_name(i) + ".weight");
    if (matrix == nullptr || matrix->shape.size() != 2) break;
    projections_.push_back({fmt::format("{}_Dense/", i + 2), matrix->shape});
  }
}

void Embedder::add_rules(Plan& plan) const {
  for (Rule& rule : plan.rules) rule.is_optional |= pooling_ && rule.parts.front().gguf == kOutput;
  const Rules rules(plan);
  for (std::size_t i = 0; i < projections_.size(); ++i)
    rules.weight(projection_name(i), projections_[i].folder + "linear", projections_[i].shape);
}

void Embedder::write(Metadata& metadata) const {
  if (!pooling_) return;
  set_own(metadata, kPoolingKey, DType::U32, *pooling_);
  if (normalizes_) keep_field(metadata, "normalize", "true");
  for (std::size_t i = 0; i < projections_.size(); ++i) {
    set_own(metadata, projection_name(i) + "_feat_in", DType::U32, projections_[i].shape[1]);
    set_own(metadata, projection_name(i) + "_feat_out", DType::U32, projections_[i].shape[0]);
  }
  if (!projections_.empty() && projections_.back().shape[0] != width_)
    set_own(metadata, "embedding_length_out", DType::U32, projections_.back().shape[0]);
}

void Embedder::restore(Checkpoint& model, ModelFolder& folder) const {
  const auto* pooling = std::ranges::find(kPoolings, pooling_.value_or(0), &Pooling::id);
  if (!projections_.empty()) model.parts = {{"", "model.safetensors", model.metadata}};
  JsonWriter modules(JsonWriter::Style::readable);
  modules.begin_array();
  std::uint64_t index = 0;
  const auto add = [&](std::string_view type, const Fields& settings) {
    const std::string path = index == 0 ? "" : fmt::format("{}_{}", index, type);
    modules.begin_object()
        .key("idx")
        .integer(index)
        .key("name")
        .text(std::to_string(index))
        .key("path")
        .text(path);
    modules.key("type").text(fmt::format("sentence_transformers.models.{}", type)).end_object();
    if (!settings.empty()) folder.set(path + "/config.json", own_bytes(settings.to_json() + '\n'));
    ++index;
  };
  if (pooling == kPoolings.end() && projections_.empty()) return;
  add("Transformer", {});
  Fields settings;
  settings.set_count("word_embedding_dimension", width_);
  for (const Pooling& one : kPoolings) settings.set_flag(one.flag, &one == pooling);
  add("Pooling", settings);
  for (const Projection& projection : projections_) {
    settings = {};
    settings.set_count("in_features", projection.shape[1]);
    settings.set_count("out_features", projection.shape[0]);
    settings.set_flag("bias", false);
    settings.set_text("activation_function", kIdentity);
    add("Dense", settings);
    model.parts.push_back({projection.folder, "model.safetensors", model.metadata});
  }
  if (normalizes_) add("Normalize", {});
  folder.set(kModulesFile, own_bytes(modules.end_array().take() + '\n'));
}

}  // namespace anyweights::llm
