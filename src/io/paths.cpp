#include "io/paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace anyweights {

std::string parent_of(std::string_view path) {
  return std::string(path.substr(0, path.rfind('/') + 1));
}

std::string base_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path(folder);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string extension_of(std::string_view path) {
  const std::string name = base_name(path);
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : lowercase(name.substr(dot));
}

std::string without_end(std::string_view text, std::string_view end) {
  return std::string(text.substr(0, text.size() - (text.ends_with(end) ? end.size() : 0)));
}

bool is_url(std::string_view path) {
  const std::string start = lowercase(path.substr(0, std::string_view("https://").size()));
  return start.starts_with("https://") || start.starts_with("http://") ||
         start.starts_with("hf://") || is_in_bucket(path);
}

bool is_in_bucket(std::string_view path) { return lowercase(path.substr(0, 5)) == "s3://"; }

std::string without_secrets(const std::string& path) {
  const std::size_t scheme = path.find("://");
  if (is_in_bucket(path) && path.find('@') > path.find('/', scheme + 3)) return path;
  if (scheme == std::string::npos || path.find('/') < scheme ||
      lowercase(path).starts_with("hf:")) {
    return path;
  }
  std::string shown = path.substr(0, path.find_first_of("?#"));
  const std::size_t host = shown.find("//") + 2;
  const std::size_t at = shown.rfind('@', shown.find('/', host));
  return at == std::string::npos ? shown : shown.erase(host, at + 1 - host);
}

Error not_a_path(const std::string& url) {
  return unsupported(without_secrets(url), "is a URL, where only a path will do",
                     "download the file first.");
}

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::size_t kDigits = 5;
  constexpr std::uint64_t kMostShards = 99'999;
  const std::size_t of = name.rfind("-of-");
  if (of == std::string_view::npos || of <= kDigits) return std::nullopt;
  const std::string_view rest = name.substr(of + 4);
  const std::size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
  ShardName shard{std::string(name.substr(0, of - kDigits - 1)), 0, 0,
                  std::string(rest.substr(digits)), digits};
  std::from_chars(&name[of - kDigits], &name[of], shard.number);
  std::from_chars(rest.data(), rest.data() + digits, shard.count);
  const bool valid = digits >= kDigits && shard.number >= 1 && shard.number <= shard.count &&
                     shard.count <= kMostShards && shard.text() == name;
  return valid ? std::optional(shard) : std::nullopt;
}

std::string ShardName::text() const {
  return fmt::format("{}-{:05}-of-{:0{}}{}", stem, number, count, count_digits, extension);
}

}  // namespace anyweights
