// What the environment says about the network and the hub, under huggingface_hub's names.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/remote/url.h"

namespace anyweights::remote {

struct Settings {
  Url endpoint;  ///< Of the hub. Its path does not end in a slash.
  bool offline = false;
  std::string cache;  ///< The hub's folder on this machine.
  std::string token;  ///< For `endpoint` alone. May be empty.

  std::uint64_t retries = 0;        ///< Of a request that brings nothing.
  std::uint64_t quiet_seconds = 0;  ///< After which a connection counts as dropped.
  std::string http_proxy;           ///< Only if libcurl would not find it by itself.
  std::string certificate_file;
  std::string certificate_folder;

  /// Tells the user. Safe from many threads.
  std::function<void(const std::string& warning)> warn = [](const std::string&) {};

  static Settings from_environment();

  bool is_hub(const Url& url) const { return url.origin() == endpoint.origin(); }
};

/// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, std::string_view otherwise = {});

/// The same for a path, in which variables and a leading ~ are expanded.
std::string path_in(std::initializer_list<const char*> names, std::string_view otherwise);

/// The start of a small local file, without white space or a byte order mark. Empty if unreadable.
std::string first_word_of(const std::string& path);

}  // namespace anyweights::remote
