#include "transform/adapters/adapter.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "anyweights/merge.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/file_system.h"
#include "model/folder.h"
#include "transform/adapters/settings.h"

namespace anyweights::adapters {
namespace {

// The first ending that a key has, after a dot, gives its role.
constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"lora_A.weight", "down"},
    {"lora_B.weight", "up"},
    {"lora_down.weight", "down"},
    {"lora_up.weight", "up"},
    {"lora.down.weight", "down"},
    {"lora.up.weight", "up"},
    {"lora_linear_layer.down.weight", "down"},
    {"lora_linear_layer.up.weight", "up"},
    {"weight.lora_a", "down"},
    {"weight.lora_b", "up"},
    {"lora_embedding_A", "embedding_down"},
    {"lora_embedding_B", "embedding_up"},
    {"lora_a", "mlx_down"},
    {"lora_b", "mlx_up"},
    {"lora_mid.weight", "mid"},
    {"lora_B.bias", "up_bias"},
    {"hada_w1_a", "first_up"},
    {"hada_w1_b", "first_down"},
    {"hada_t1", "first_core"},
    {"hada_w2_a", "second_up"},
    {"hada_w2_b", "second_down"},
    {"hada_t2", "second_core"},
    {"lokr_w1", "outer"},
    {"lokr_w1_a", "outer_up"},
    {"lokr_w1_b", "outer_down"},
    {"lokr_w2", "inner"},
    {"lokr_w2_a", "inner_up"},
    {"lokr_w2_b", "inner_down"},
    {"lokr_t2", "inner_core"},
    {"diff", "difference"},
    {"w_norm", "difference"},
    {"diff_b", "bias_difference"},
    {"b_norm", "bias_difference"},
    {"trainable_tokens_delta", "tokens"},
    {"lora_magnitude_vector", "magnitude"},
    {"dora_scale", "dora_scale"},
    {"alpha", "alpha"},
    {"m", "magnitude"},
});

// The roles that say what kind a module is, with the dimension that has its rank.
struct Kind {
  std::string_view role;
  std::string_view name;
  int rank_dimension = 0;
};

constexpr auto kKinds = std::to_array<Kind>({{"down", "LoRA"},
                                             {"embedding_down", "LoRA"},
                                             {"mlx_down", "LoRA", 1},
                                             {"first_down", "LoHa"},
                                             {"inner_down", "LoKr"},
                                             {"outer_down", "LoKr"},
                                             {"inner", "LoKr", -1}});

constexpr std::array kFileNames = {"adapter_model.safetensors", "adapter_model.bin",
                                   "adapters.safetensors", "pytorch_lora_weights.safetensors",
                                   "pytorch_lora_weights.bin"};

// PEFT's keys in memory have the adapter's name, and diffusers once put factors in processors.
std::string in_usual_form(std::string key) {
  static const RE2 named_layer(R"(\.(lora_[AB])\.[^.]+\.(weight|bias)$)");
  static const RE2 named_parameter(
      R"(\.(lora_embedding_[AB]|lora_magnitude_vector)\.[^.]+(\.weight)?$)");
  static const RE2 old_output(R"((\.processor)?\.to_out_lora\.)");
  static const RE2 old_input(R"((\.processor)?\.(to_[qkv])_lora\.)");
  if (key.find("lora") == std::string::npos) return key;
  RE2::Replace(&key, named_layer, R"(.\1.\2)");
  RE2::Replace(&key, named_parameter, R"(.\1)");
  RE2::Replace(&key, old_output, ".to_out.0.lora.");
  RE2::Replace(&key, old_input, R"(.\2.lora.)");
  return key;
}

// The module and the role, which is empty for a whole tensor.
std::pair<std::string, std::string_view> split_key(const std::string& name) {
  const std::string key = in_usual_form(name);
  for (const auto& [ending, role] : kRoles) {
    if (key.size() <= ending.size() + 1 || !key.ends_with(ending)) continue;
    const std::size_t dot = key.size() - ending.size() - 1;
    if (key[dot] == '.') return {key.substr(0, dot), role};
  }
  return {key, {}};
}

const Kind* kind_of(const Module& module) {
  const auto* found = std::ranges::find_if(
      kKinds, [&](const Kind& kind) { return module.find(kind.role) != nullptr; });
  return found != kKinds.end() ? found : nullptr;
}

// The kind of layer that a module changes, such as "q_proj". kohya's names have no dots, so there
// it is what follows the last number.
std::string target_of(std::string path) {
  static const RE2 start(R"(^.*\.([^.\d][^.]*(\.\d+)?)$|^[^.]*_\d+_([^.]+)$)");
  while (path.ends_with(".base_layer")) path = without_end(path, ".base_layer");
  RE2::Replace(&path, start, R"(\1\3)");
  return path;
}

}  // namespace

const Tensor* Module::find(std::string_view role) const {
  const auto found = parts.find(role);
  return found != parts.end() ? &found->second : nullptr;
}

Adapter::Adapter(Checkpoint opened) : file(std::move(opened)) {
  file.require_weights();
  for (const std::string& extra : file.extras) {
    if (extra.find("alpha") == std::string::npos) continue;
    throw unsupported(file.path, "has " + quote(extra) + " as a plain value, which is not followed",
                      {"unknown_adapter", "save each alpha as a tensor beside its factors."});
  }
  std::map<std::string, std::size_t> places;
  for (const Tensor& tensor : file.tensors) {
    const auto [path, role] = split_key(tensor.name);
    if (role.empty()) {
      whole.push_back(tensor);
      continue;
    }
    const auto [place, is_new] = places.try_emplace(path, modules.size());
    if (is_new) modules.push_back({path});
    const auto [part, is_first] = modules[place->second].parts.try_emplace(role, tensor);
    if (is_first) continue;
    throw unsupported(
        file.path, fmt::format("has both {} and {}", quote(part->second.name), quote(tensor.name)),
        {"unknown_adapter", "it may hold several adapters: save each by itself."});
  }
  // With no factor beside them, these are only parameters that have such a name.
  std::erase_if(modules, [&](const Module& module) {
    const std::string& key = module.key();
    if (module.parts.size() > 1 || !(key.ends_with(".alpha") || key.ends_with(".m"))) return false;
    whole.push_back(module.parts.begin()->second);
    return true;
  });
}

bool has_factors(const Checkpoint& model) {
  return std::ranges::any_of(model.tensors, [](const Tensor& tensor) {
    const auto has = [&](const char* word) { return tensor.name.find(word) != std::string::npos; };
    return (has("lora") || has("hada_") || has("lokr_")) &&
           std::ranges::count(kKinds, split_key(tensor.name).second, &Kind::role) > 0;
  });
}

Checkpoint open_adapter(const std::string& path, const OpenOptions& options) {
  const FileSystem files(options.session);
  const OpenOptions own{.limits = options.limits, .session = files.session()};
  const std::string name = files.resolve(path);
  if (!files.is_folder(name)) return open(path, own);
  const ModelFolder folder = pin_folder(files, name);
  for (const char* member : kFileNames) {
    if (!folder.source()->contains(member)) continue;
    Checkpoint adapter = open(folder.find(member), join_path(name, member), own);
    adapter.path = name;
    adapter.folder = folder;
    adapter.origin.session = own.session;
    return adapter;
  }
  return open(path, own);
}

std::uint64_t rank_of(const Module& module) {
  const Kind* kind = kind_of(module);
  if (kind == nullptr || kind->rank_dimension < 0) return 0;
  const Shape& shape = module.parts.at(kind->role).shape;
  return shape.size() < 2 ? 0 : shape[static_cast<std::size_t>(kind->rank_dimension)];
}

}  // namespace anyweights::adapters

namespace anyweights {

std::optional<AdapterInfo> describe_adapter(const Checkpoint& model) {
  using namespace adapters;
  if (!has_factors(model)) return std::nullopt;
  std::set<std::string_view> kinds;
  std::set<std::uint64_t> ranks;
  std::set<std::string> targets;
  AdapterInfo info;
  try {
    const Adapter adapter(model);
    for (const Module& module : adapter.modules) {
      const Kind* kind = kind_of(module);
      if (kind == nullptr) continue;
      const bool has_norms =
          module.parts.contains("magnitude") || module.parts.contains("dora_scale");
      kinds.insert(has_norms && kind->name == "LoRA" ? "DoRA" : kind->name);
      ranks.insert(rank_of(module));
      targets.insert(target_of(module.path));
      ++info.modules;
    }
    for (const Tensor& tensor : adapter.whole) info.whole.push_back(tensor.name);
    const Settings settings(model);
    info.base = settings.base();
    // The factors of experts have a multiple of the rank.
    if (const auto rank = settings.rank_of_experts()) ranks = {*rank};
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    if (kinds.empty()) return std::nullopt;
  }
  for (const std::string_view kind : kinds)
    info.kind.append(info.kind.empty() ? "" : " and ").append(kind);
  ranks.erase(0);
  info.ranks.assign(ranks.begin(), ranks.end());
  info.targets.assign(targets.begin(), targets.end());
  return info;
}

}  // namespace anyweights
