#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/file.h"
#include "io/remote/request.h"

namespace anyweights::remote {

struct Opened {
  std::shared_ptr<const File> file;
  bool is_page = false;  ///< The server calls it HTML.
  std::vector<std::string> warnings{};
  std::string version{};  ///< See `version_of`.
};

/// Takes one request, which also brings the start of the file. `size` is given if a commit pins the
/// file, and is then what it must have.
Opened open_resource(Request request, std::optional<std::uint64_t> size);

/// A local copy, under the name of the original.
Opened open_copy(std::string name, const std::string& path);

}  // namespace anyweights::remote
