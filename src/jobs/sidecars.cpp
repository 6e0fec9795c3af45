#include "jobs/sidecars.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "codecs/json.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/file.h"
#include "io/remote.h"

namespace anyweights {
namespace {

// Anything else may be the same weights in another format, which would be outdated in the copy.
constexpr auto kSidecarExtensions = std::to_array<std::string_view>(
    {".json", ".txt", ".model", ".jinja", ".tiktoken", ".vocab", ".bpe", ".spm", ".codes",
     ".tokenizer", ".yaml", ".yml", ".md", ".py"});
constexpr auto kStems =
    std::to_array<std::string_view>({"license", "licence", "notice", "tokenizer.model"});

bool is_sidecar(const std::string& name) {
  const auto starts_name = [&](std::string_view stem) { return lowercase(name).starts_with(stem); };
  return name.find(".index.") == std::string::npos &&
         (std::ranges::count(kSidecarExtensions, extension_of(name)) > 0 ||
          std::ranges::any_of(kStems, starts_name));
}

std::vector<std::string> visible(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

bool same_file(const std::string& a, const std::string& b) {
  std::error_code error;
  return std::filesystem::equivalent(join_path(a, "."), join_path(b, "."), error);
}

// transformers loads weights in the dtype that the config names. Null if nothing changes.
BytesPtr with_dtype(const Bytes& config, DType dtype) {
  constexpr std::uint64_t kLargestConfig = 16 << 20;
  if (config.size() > kLargestConfig || info(dtype).block_bytes == 1) return nullptr;
  const std::string before = to_plain_utf8(read_string(config, 0, config.size()));
  std::string text = before;
  const RE2 field(R"re(("(?:torch_)?dtype"\s*:\s*")b?float(?:16|32|64)")re", RE2::Latin1);
  RE2::GlobalReplace(&text, field, fmt::format(R"(\1{}")", info(dtype).array_name));
  return text == before ? nullptr : own_bytes(std::move(text));
}

}  // namespace

Sidecars gather_sidecars(const Checkpoint& checkpoint, const std::string& from,
                         const std::string& to, std::optional<DType> dtype) {
  Sidecars sidecars;
  if (same_file(from, to)) return sidecars;
  const Folder folder(from);
  std::vector<std::string> members = visible(folder.list());
  std::vector<std::string> left;
  // A subfolder comes whole or not at all: one with weights in it is another model.
  for (const std::string& name : visible(folder.subfolders())) {
    if (same_file(join_path(from, name), to)) continue;
    const Folder subfolder(join_path(from, name));
    const std::vector<std::string> inside = visible(subfolder.list());
    if (std::ranges::all_of(inside, is_sidecar) && visible(subfolder.subfolders()).empty()) {
      for (const std::string& file : inside) members.push_back(join_path(name, file));
    } else {
      left.push_back(name + "/");
    }
  }

  const std::set<std::string> weights(checkpoint.files.begin(), checkpoint.files.end());
  std::vector<std::string> escaping;
  for (const std::string& member : members) {
    if (weights.contains(join_path(from, member))) continue;
    if (!is_sidecar(base_name(member))) {
      left.push_back(member);
    } else if (folder.leads_outside(member)) {
      escaping.push_back(member);
    } else {
      BytesPtr bytes = open_file(join_path(from, member)).bytes;
      if (BytesPtr edited =
              dtype && member == "config.json" ? with_dtype(*bytes, *dtype) : nullptr) {
        bytes = std::move(edited);
        sidecars.notes.add("config_updated", "config.json now names the new dtype.");
      }
      sidecars.files.push_back({join_path(to, member), {{0, bytes}}});
    }
  }
  if (!remote::has_listing(from)) {
    sidecars.notes.add(
        "folder_not_listed",
        "a web server's folder cannot be listed, so only files with the usual names came along.");
  }
  if (!left.empty())
    sidecars.notes.add("files_not_copied", "did not copy " + quote_some(left, 6) + ".");
  if (!escaping.empty()) {
    sidecars.notes.add("links_not_copied", "did not copy links that lead out of the folder: " +
                                               quote_some(escaping, 6) +
                                               ". Copy them yourself if you trust them.");
  }
  return sidecars;
}

}  // namespace anyweights
