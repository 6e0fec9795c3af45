#include "views/latin1.h"

#include <algorithm>
#include <vector>

#include "core/bytes.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kPage = 64 << 10;

// One page of the text, decoded. A character belongs to the page that holds its last byte.
// Empty if the page is not valid.
std::optional<std::string> decode_page(const Bytes& text, std::uint64_t page) {
  std::string in = page == 0 ? '\0' + read_string(text, 0, kPage)
                             : read_string(text, (page * kPage) - 1, kPage + 1);
  const auto is_lead = [](unsigned char byte) { return (byte & 0xFE) == 0xC2; };
  auto before = static_cast<unsigned char>(in[0]);
  std::size_t size = 0;
  bool valid = true;
  for (std::size_t i = 1; i < in.size(); ++i) {
    const auto byte = static_cast<unsigned char>(in[i]);
    const bool continues = (byte & 0xC0) == 0x80;
    valid &= continues == is_lead(before) && (byte < 0xC0 || is_lead(byte));
    in[size] = static_cast<char>(continues ? byte | (before & 1) << 6 : byte);
    size += is_lead(byte) ? 0 : 1;
    before = byte;
  }
  const bool last = (page + 1) * kPage >= text.size();
  if (!valid || (last && is_lead(before))) return std::nullopt;
  in.resize(size);
  return in;
}

class Latin1 final : public View {
 public:
  Latin1(BytesPtr text, std::vector<std::uint64_t> starts)
      : View(std::move(text), starts.back()), starts_(std::move(starts)) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    auto page =
        static_cast<std::size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin());
    for (--page; !out.empty(); ++page) {
      const std::size_t size = std::min<std::uint64_t>(out.size(), starts_[page + 1] - offset);
      // If the file has changed since it was measured, this read fails.
      own_bytes(decode_page(source(), page).value_or(""))
          ->read(offset - starts_[page], out.first(size));
      offset += size;
      out = out.subspan(size);
    }
  }

  std::vector<std::uint64_t> starts_;  // Where each page starts in the result, and then its size.
};

}  // namespace

BytesPtr latin1_from_utf8(BytesPtr text) {
  std::vector<std::uint64_t> starts = {0};
  for (std::uint64_t page = 0; page * kPage < text->size(); ++page) {
    const std::optional<std::string> decoded = decode_page(*text, page);
    if (!decoded) return nullptr;
    starts.push_back(starts.back() + decoded->size());
  }
  return std::make_shared<Latin1>(std::move(text), std::move(starts));
}

}  // namespace anyweights
