#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/remote/site.h"

namespace anyweights::remote {

/// The folder that a URL lies in, on a plain web server.
class WebFolder final : public Site {
 public:
  WebFolder(const Url& url, std::shared_ptr<const Settings> settings);

  static std::string root_of(const Url& url);

  /// The names that are tried in the place of a listing.
  static std::span<const std::string_view> usual_files();

  /// Returns the member that from now on stands for `url`, query and all.
  std::string adopt(const Url& url);

  Opened open(const std::string& member) const override;

 private:
  Url folder_;
  std::shared_ptr<const Settings> settings_;
  std::map<std::string, Url> adopted_;
};

}  // namespace anyweights::remote
