#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/remote/url.h"

namespace anyweights::remote {

constexpr std::string_view kPublicHub = "https://huggingface.co";

/// hf://[datasets/|spaces/|kernels/]OWNER/NAME[@REVISION][/PATH]
struct HubAddress {
  std::string kind = "models";
  std::string owner{};
  std::string name{};
  std::string revision{};  ///< Empty for the main branch.
  std::string path{};

  /// Throws if `text` is no such address.
  static HubAddress parse(std::string_view text);

  /// What the URL of a repository's page, or of a file or folder in it, stands for.
  static std::optional<HubAddress> of_page(const Url& url, const Url& endpoint);

  std::string revision_or_main() const { return revision.empty() ? "main" : revision; }
  /// "OWNER/NAME", after the kind unless that is models.
  std::string repository() const;
  /// The address of the top of the repository, with a slash.
  std::string root() const;
  std::string text() const;
};

/// Whether `path` stays below a folder that it is joined to, and has no "." or empty part.
bool is_tidy_path(std::string_view path);

}  // namespace anyweights::remote
