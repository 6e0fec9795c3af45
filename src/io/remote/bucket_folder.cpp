#include "io/remote/bucket_folder.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <variant>

namespace anyweights::remote {
namespace {

// Its session calls all but `open` under a lock.
class BucketFolder final : public Site {
 public:
  BucketFolder(const BucketAddress& folder, const Settings& settings)
      : Site(folder.text()),
        prefix_(folder.key),
        bucket_(std::make_shared<Bucket>(folder.bucket, settings)) {}

  bool has_listing() const override { return true; }

  Listing list(const std::string& folder) const override {
    const Outcome& outcome = listing_of(folder);
    if (const Error* error = std::get_if<Error>(&outcome)) throw Error(*error);
    if (folder.empty() && !prefix_.empty() && is_empty(std::get<Listing>(outcome)))
      throw bucket_->request_for(prefix_).failure("nothing lies there", "check the prefix.",
                                                  ENOENT);
    return std::get<Listing>(outcome);
  }

  // A file that is named by itself must not cost a listing of all its neighbours.
  std::optional<bool> has_file(const std::string& member) const override {
    const std::string folder = parent_of(member);
    const Listing* listing =
        folder.empty() ? known(folder) : std::get_if<Listing>(&listing_of(folder));
    if (listing == nullptr) return std::nullopt;
    return std::ranges::binary_search(listing->files, base_name(member));
  }

  // Some may read objects and not list them.
  bool has_folder(const std::string& member) const override {
    if (const Listing* parent = known(parent_of(member)))
      return std::ranges::binary_search(parent->folders, base_name(member));
    const auto* listing = std::get_if<Listing>(&listing_of(member + "/"));
    return listing != nullptr && !is_empty(*listing);
  }

  Opened open(const std::string& member) const override {
    return open_resource(bucket_->request_for(prefix_ + member), std::nullopt);
  }

 private:
  using Outcome = std::variant<Listing, Error>;

  static bool is_empty(const Listing& listing) {
    return listing.files.empty() && listing.folders.empty();
  }

  const Listing* known(const std::string& folder) const {
    const auto found = listings_.find(folder);
    return found != listings_.end() ? std::get_if<Listing>(&found->second) : nullptr;
  }

  const Outcome& listing_of(const std::string& folder) const {
    if (const auto found = listings_.find(folder); found != listings_.end()) return found->second;
    try {
      return listings_.emplace(folder, bucket_->list(prefix_ + folder)).first->second;
    } catch (const Error& error) {
      if (error.details().system_error != EACCES) throw;
      return listings_.emplace(folder, error).first->second;
    }
  }

  std::string prefix_;
  std::shared_ptr<const Bucket> bucket_;
  mutable std::map<std::string, Outcome> listings_;
};

}  // namespace

std::unique_ptr<Site> open_bucket_folder(const BucketAddress& folder,
                                         const std::shared_ptr<const Settings>& settings) {
  return std::make_unique<BucketFolder>(folder, *settings);
}

}  // namespace anyweights::remote
