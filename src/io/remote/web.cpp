#include "io/remote/web.h"

#include <fmt/format.h>

#include <array>

#include "io/paths.h"

namespace anyweights::remote {
namespace {

constexpr auto kUsualFiles = std::to_array<std::string_view>({
    ".metadata",
    "adapter_config.json",
    "adapter_model.safetensors",
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "model.safetensors.index.json",
    "preprocessor_config.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "saved_model.pb",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
});

}  // namespace

WebFolder::WebFolder(const Url& url, std::shared_ptr<const Settings> settings)
    : Site(root_of(url)),
      folder_{url.scheme, url.credentials, url.host, parent_of(url.path), {}},
      settings_(std::move(settings)) {}

std::string WebFolder::root_of(const Url& url) { return url.origin() + parent_of(url.path); }

std::span<const std::string_view> WebFolder::usual_files() { return kUsualFiles; }

std::string WebFolder::adopt(const Url& url) {
  std::string name = percent_decoded(base_name(url.path));
  if (name.empty() && url.query.empty()) return name;  // The folder itself.
  const bool is_plain = name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  if (!is_plain || name.find_first_not_of('.') == std::string::npos) name = "download";
  // Two URLs that differ in their queries alone are two files.
  std::string member = name;
  for (int copy = 2; adopted_.try_emplace(member, url).first->second.text() != url.text(); ++copy) {
    member = fmt::format("{} ({})", name, copy);
  }
  return member;
}

Opened WebFolder::open(const std::string& member) const {
  Url url = folder_;
  url.path += percent_encoded(member, "/");
  if (const auto found = adopted_.find(member); found != adopted_.end()) url = found->second;
  return open_resource({root() + member, url, settings_}, std::nullopt);
}

}  // namespace anyweights::remote
