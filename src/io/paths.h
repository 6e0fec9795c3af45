// Paths and URLs as text. Nothing here looks at a disk.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anyweights/remote.h"
#include "core/errors.h"

namespace anyweights {

/// "a/b/c" is "a/b/" and "c".
std::string parent_of(std::string_view path);
std::string base_name(std::string_view path);
std::string join_path(std::string_view folder, std::string_view name);

/// ".txt" in lower case, or nothing.
std::string extension_of(std::string_view path);

/// `text`, less `end` if it ends so.
std::string without_end(std::string_view text, std::string_view end);

/// Whether it starts with http://, https://, hf:// or s3://.
bool is_url(std::string_view path);

/// Whether it starts with s3://.
bool is_in_bucket(std::string_view path);

/// For a URL that the user did not give.
Error not_a_path(const std::string& url);

/// "model-00002-of-00005.safetensors"
struct ShardName {
  std::string stem;
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::string extension;
  std::size_t count_digits = 5;  ///< DeepSeek has six.

  static std::optional<ShardName> parse(std::string_view name);
  std::string text() const;
};

}  // namespace anyweights
