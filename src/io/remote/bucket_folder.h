#pragma once

#include <memory>

#include "io/remote/bucket.h"
#include "io/remote/site.h"

namespace anyweights::remote {

/// All that lies under a prefix. A bucket may be vast, so each folder is listed when it is needed.
std::unique_ptr<Site> open_bucket_folder(const BucketAddress& folder,
                                         const std::shared_ptr<const Settings>& settings);

}  // namespace anyweights::remote
