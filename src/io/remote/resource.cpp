#include "io/remote/resource.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cerrno>

#include "core/checked.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::remote {
namespace {

constexpr long kWhole = 200;
constexpr long kPastTheEnd = 416;

// Where a reply's content lies in the file, and the size of the file if it says.
struct Extent {
  std::uint64_t start = 0;
  std::optional<std::uint64_t> last{};
  std::optional<std::uint64_t> total{};
};

std::optional<std::uint64_t> size_in(std::string_view text) {
  return checked_add(parse_whole<std::uint64_t>(text), 0);
}

std::optional<Extent> extent_of(const Reply& reply) {
  const std::string range(reply.header("content-range"));
  // Some servers say 200 where they mean 206.
  if (reply.status == kWhole && range.empty()) {
    return Extent{.total = size_in(reply.header("content-length"))};
  }
  static const RE2 pattern(R"((?i)bytes[ =]([0-9]+)-([0-9]+)/([0-9]{1,18}|\*))");
  Extent extent;
  std::string last;
  std::string total;
  if (!RE2::FullMatch(range, pattern, &extent.start, &last, &total)) return std::nullopt;
  extent.last = size_in(last);
  extent.total = size_in(total);
  return extent;
}

std::optional<std::uint64_t> size_in_refusal(const Reply& reply) {
  constexpr std::string_view kNoRange = "bytes */";
  const std::string_view range = reply.header("content-range");
  if (reply.status != kPastTheEnd || !range.starts_with(kNoRange)) return std::nullopt;
  return size_in(range.substr(kNoRange.size()));
}

// A proxy that may compress a file marks its tag as weak, and means the same version.
std::string_view tag_of(const Reply& reply) {
  const std::string_view tag = reply.header("etag");
  return tag.substr(tag.starts_with("W/") ? 2 : 0);
}

std::string coding_of(const Reply& reply) {
  const std::string coding = lowercase(reply.header("content-encoding"));
  return coding == "identity" ? "" : coding;
}

// A store may label a compressed file with its coding, and then ranges count the bytes that come.
// A proxy that compresses each part by itself sends other bytes than the range says.
bool range_counts_the_content(const Extent& extent, const Reply& reply) {
  return !extent.last || size_in(reply.header("content-length")) == *extent.last + 1 - extent.start;
}

bool is_same_version(const Resource::Facts& first, const Reply& reply) {
  if (!first.tag.empty() && !tag_of(reply).empty()) return first.tag == tag_of(reply);
  if (!first.modified.empty()) return first.modified == reply.header("last-modified");
  return first.tag.empty();
}

}  // namespace

Resource::Facts Resource::facts() const {
  const std::scoped_lock lock(mutex_);
  return facts_;
}

void Resource::fetch(std::uint64_t offset, std::uint64_t end, const Consumer& consume) {
  const auto is_done = [&] {
    const Facts known = facts();
    return known.answered && offset >= std::min(end, known.size.value_or(end));
  };
  for (Retries retries(request_, facts().answered); !is_done();) {
    const std::uint64_t before = offset;
    const Reply reply = try_once(offset, end, consume);
    if (offset > before) {
      retries.note_progress();
    } else if (!is_done()) {
      retries.wait_after(reply);
    }
  }
}

Reply Resource::try_once(std::uint64_t& offset, std::uint64_t end, const Consumer& consume) {
  std::optional<std::uint64_t> at;  // In the file, of the next byte to arrive.
  const auto receive = [&](const Reply& reply, std::span<const std::byte> data) {
    if (!at) at = accept(reply, offset);
    const std::uint64_t start = std::exchange(*at, *at + data.size());
    if (const std::uint64_t stop = std::min(*at, end); stop > offset) {
      consume(data.subspan(offset - start, stop - offset));
      offset = stop;
    }
    return *at <= end;
  };
  Reply reply = send(fmt::format("bytes={}-{}", offset, end - 1), receive);
  // A range that runs past the end should be cut short, but some servers refuse it.
  if (const std::uint64_t size = size_in_refusal(reply).value_or(0); offset < size && size < end) {
    reply = send(fmt::format("bytes={}-{}", offset, size - 1), receive);
  }
  if (reply.has_content() && reply.mishap == Reply::Mishap::none) {
    if (!at) at = accept(reply, offset);
    if (reply.status == kWhole && *at <= end && !facts().size) settle_size(*at);
  }
  if (reply.status == kPastTheEnd && size_in_refusal(reply).value_or(offset) <= offset) {
    settle_size(size_in_refusal(reply).value_or(offset));
  }
  return reply;
}

std::uint64_t Resource::accept(const Reply& reply, std::uint64_t wanted) {
  const std::optional<Extent> extent = extent_of(reply);
  if (!extent || extent->start > wanted) {
    throw request_.failure(reply.url.host + " sent another part of it than was asked for",
                           "download the file whole, and open the copy.", EPROTO);
  }
  const std::string coding = coding_of(reply);
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(facts_.answered, true)) {
    facts_.tag = tag_of(reply);
    facts_.modified = reply.header("last-modified");
    if (!is_pinned_) facts_.coding = coding;
    facts_.ignores_ranges = reply.header("content-range").empty();
    facts_.is_page = lowercase(reply.header("content-type")).starts_with("text/html");
  }
  if (coding != facts_.coding || (!coding.empty() && !range_counts_the_content(*extent, reply))) {
    throw request_.failure(reply.url.host + " compresses parts of it, though it was asked not to",
                           "avoid any proxy, or download the file whole and open the copy.",
                           EPROTO);
  }
  if (!facts_.size) facts_.size = extent->total;
  // Each replica of a mirror may have its own tag for the file that a commit pins.
  const bool is_same = is_pinned_ || is_same_version(facts_, reply);
  if (!is_same || (extent->total && extent->total != facts_.size)) throw changed();
  return extent->start;
}

void Resource::settle_size(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (facts_.size.value_or(size) != size) throw changed();
  facts_.size = size;
  facts_.answered = true;
}

// The hub redirects to a signed URL, which saves a request each time until it expires. Some are
// signed for one range only.
Reply Resource::send(const std::string& range, const Receiver& receiver) {
  std::unique_lock lock(mutex_);
  const std::optional<Url> shortcut = shortcut_;
  lock.unlock();
  if (shortcut) {
    Reply reply = request_.send(*shortcut, range, receiver);
    const bool is_refused = reply.status / 100 == 4 && reply.status != 429;
    const std::scoped_lock again(mutex_);
    shortcut_has_worked_ |= reply.has_content();
    if (!is_refused) return reply;
    shortcuts_work_ = shortcut_has_worked_;
    shortcut_.reset();
  }
  Reply reply = request_.send(request_.url, range, receiver);
  lock.lock();
  if (reply.has_content() && shortcuts_work_ && reply.url.text() != request_.url.text()) {
    shortcut_ = reply.url;
  }
  return reply;
}

Error Resource::changed() const {
  return {Error::Kind::io,
          printable(request_.name) + " changed on the server while it was being read.",
          {.hint = "start again, once whatever writes it has finished."}};
}

}  // namespace anyweights::remote
