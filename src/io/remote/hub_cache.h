// The cache that the hub's own library keeps. It is never written.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/remote/hub_address.h"
#include "io/remote/site.h"

namespace anyweights::remote {

/// Commits and blobs become parts of local paths, so nothing else may pass for one.
bool is_hash(const std::string& text);

/// The repository's folder, with a slash.
std::string cache_of(const HubAddress& address, const Settings& settings);

/// Where the cache has what `address` last stood for, if it has.
std::optional<std::string> cached_path(const HubAddress& address, const Settings& settings);

/// Null unless the cache knows that it lacks files under `address`. The site lists those too, and
/// refuses to open them: otherwise an adapter that was fetched alone would pass for the model.
std::unique_ptr<Site> open_partial_snapshot(const HubAddress& address,
                                            const std::shared_ptr<const Settings>& settings);

}  // namespace anyweights::remote
