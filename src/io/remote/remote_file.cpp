#include "io/remote/remote_file.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "io/remote/read_ahead.h"
#include "io/remote/resource.h"
#include "io/spool.h"

namespace anyweights::remote {
namespace {

BytesPtr download(Resource& resource) {
  constexpr std::uint64_t kNoEnd = std::numeric_limits<std::int64_t>::max();
  Spool spool(resource.request().name);
  resource.fetch(0, resource.facts().size.value_or(kNoEnd),
                 [&](std::span<const std::byte> data) { spool.append(data); });
  return std::move(spool).finish(false);
}

class RemoteFile final : public File {
 public:
  RemoteFile(std::unique_ptr<Resource> resource, std::uint64_t size, std::string_view head)
      : File(resource->request().name, size),
        resource_(std::move(resource)),
        ignores_ranges_(resource_->facts().ignores_ranges),
        ahead_(size, head, [this](auto offset, auto out) { request(offset, out); }) {}

  Traits traits() const override { return {.remote = true}; }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    ahead_.read(offset, out);
  }

  // Without ranges, every request starts from the top. That is fine for a header and no more.
  void request(std::uint64_t offset, std::span<std::byte> out) const {
    constexpr std::uint64_t kLongestHeader = 4 << 20;
    if (ignores_ranges_ && offset + out.size() > kLongestHeader) return copy().read(offset, out);
    resource_->fetch(offset, offset + out.size(), [&](std::span<const std::byte> data) {
      std::ranges::copy(data, out.begin());
      out = out.subspan(data.size());
    });
  }

  const Bytes& copy() const {
    const std::scoped_lock lock(copying_);
    if (!copy_) copy_ = download(*resource_);
    return *copy_;
  }

  std::unique_ptr<Resource> resource_;
  bool ignores_ranges_;
  mutable ReadAhead ahead_;
  mutable std::mutex copying_;
  mutable BytesPtr copy_;
};

class Copy final : public File {
 public:
  Copy(std::string name, BytesPtr bytes)
      : File(std::move(name), bytes->size()), bytes_(std::move(bytes)) {}

  std::optional<Buffer> map_range(std::uint64_t offset, std::uint64_t size) const override {
    return subrange(bytes_, offset, size)->map();
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    bytes_->read(offset, out);
  }

  BytesPtr bytes_;
};

}  // namespace

Opened open_resource(Request request, std::optional<std::uint64_t> size) {
  const std::string name = request.name;
  const std::string host = request.url.host;
  const std::string address = request.url.text();
  auto resource = std::make_unique<Resource>(std::move(request), size);
  std::string head;
  resource->fetch(0, ReadAhead::kEdge, [&](std::span<const std::byte> data) {
    head.append(reinterpret_cast<const char*>(data.data()), data.size());
  });

  const Resource::Facts facts = resource->facts();
  Opened opened{nullptr, facts.is_page};
  if (!facts.tag.empty()) opened.version = address + " " + facts.tag;
  if (facts.size == head.size()) {
    opened.file = std::make_shared<RemoteFile>(std::move(resource), head.size(), head);
    return opened;
  }
  if (facts.ignores_ranges) {
    opened.warnings.push_back(host +
                              " ignores range requests, so reading more than a header downloads "
                              "the whole file, to a temporary one.");
  }
  if (!size && facts.tag.empty() && facts.modified.empty()) {
    opened.warnings.push_back(host +
                              " sends neither ETag nor Last-Modified, so a file that changes "
                              "while it is read shows only by its size.");
  }
  if (facts.size) {
    opened.file = std::make_shared<RemoteFile>(std::move(resource), *facts.size, head);
  } else {
    opened.file = std::make_shared<Copy>(name, download(*resource));
  }
  return opened;
}

Opened open_copy(std::string name, const std::string& path) {
  return {std::make_shared<Copy>(std::move(name), open_file(path).bytes)};
}

}  // namespace anyweights::remote
