// Repositories on the Hugging Face hub, and the cache that its own library keeps of them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/remote/hub_address.h"
#include "io/remote/site.h"

namespace anyweights::remote {

/// Asks the hub which commit the revision is now and what that holds. Every file comes from that
/// commit, or from the cache if it has the same one. The cache is never written.
std::unique_ptr<Site> open_repository(const HubAddress& address,
                                      const std::shared_ptr<const Settings>& settings);

/// Where the cache has what `address` last stood for, if it has.
std::optional<std::string> cached_path(const HubAddress& address, const Settings& settings);

}  // namespace anyweights::remote
