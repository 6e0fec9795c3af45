// Tests of names and paths.
#pragma once

#include <fnmatch.h>

#include <string>
#include <string_view>

namespace anyweights {

/// A name also matches itself, whatever brackets it has.
inline bool matches_glob(const std::string& glob, const std::string& name) {
  return glob == name || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

/// Whether `path` may name something other than a file under the folder that it is joined to.
inline bool leaves_its_folder(std::string_view path) {
  return path.starts_with('/') || path.find('\0') != std::string_view::npos ||
         ("/" + std::string(path) + "/").find("/../") != std::string::npos;
}

}  // namespace anyweights
