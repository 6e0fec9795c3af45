// Repositories on the Hugging Face hub.
#pragma once

#include <memory>

#include "io/remote/hub_address.h"
#include "io/remote/site.h"

namespace anyweights::remote {

/// Asks the hub which commit the revision is now and what that holds. Every file comes from that
/// commit, or from the cache if it has the same one. The cache is never written.
std::unique_ptr<Site> open_repository(const HubAddress& address,
                                      const std::shared_ptr<const Settings>& settings);

}  // namespace anyweights::remote
