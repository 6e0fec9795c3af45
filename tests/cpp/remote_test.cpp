#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "io/paths.h"
#include "io/remote/hub_address.h"
#include "io/remote/read_ahead.h"

namespace anyweights::remote {
namespace {

std::string origin_of(std::string_view text) {
  const std::optional<Url> url = Url::parse(text);
  return url ? url->origin() : "none";
}

std::string page_at(std::string_view text) {
  const Url hub{"https", "", "huggingface.co", "", ""};
  const auto address = HubAddress::of_page(Url::parse(text).value_or(Url()), hub);
  return address ? address->root() + address->path : "none";
}

TEST(Url, HasOneOriginHoweverItIsSpelled) {
  EXPECT_EQ(origin_of("HTTPS://Hub.Example:443/a"), "https://hub.example");
  EXPECT_EQ(origin_of("http://hub.example:443"), "http://hub.example:443");
  EXPECT_EQ(origin_of("https://hub.example@other.example/"), "https://other.example");
  EXPECT_EQ(origin_of("https://hub.example\\@other.example/"), "https://other.example");
  EXPECT_EQ(origin_of("https://other.example#@hub.example/"), "https://other.example");
  EXPECT_EQ(origin_of("https://hub.example\\.other.example/"), "none");
  EXPECT_EQ(origin_of("file:///etc/hostname"), "none");
}

TEST(Url, CannotAddALineToARequest) {
  EXPECT_EQ(Url::parse("http://h/a b\r\nX: y?c\n").value_or(Url()).text(),
            "http://h/a%20b%0D%0AX:%20y?c%0A");
}

TEST(Url, IsShownWithoutItsSecrets) {
  EXPECT_EQ(without_secrets("https://me:p@ss@host/a@b.pt?key=1"), "https://host/a@b.pt");
  EXPECT_EQ(without_secrets("hf://org/model@v1/a?.pt"), "hf://org/model@v1/a?.pt");
  EXPECT_EQ(without_secrets("me@disk/a?.pt"), "me@disk/a?.pt");
}

TEST(HubAddress, IsFoundInTheUrlOfAPage) {
  EXPECT_EQ(page_at("https://huggingface.co/kernels/a/b"), "hf://kernels/a/b/");
  EXPECT_EQ(page_at("https://other.example/a/b/blob/main/c"), "none");
  EXPECT_EQ(page_at("https://hf.co/org/model"), "hf://org/model/");
  EXPECT_EQ(page_at("https://hf.co/org/model/tree/v1/unet/"), "hf://org/model@v1/unet");
  EXPECT_EQ(page_at("https://hf.co/datasets/org/set/resolve/refs%2Fpr%2F2/a%20b.pt?download=true"),
            "hf://datasets/org/set@refs%2Fpr%2F2/a b.pt");
  EXPECT_EQ(page_at("https://hf.co/org/model/blob/main/%2e%2e/x"), "none");
  EXPECT_EQ(page_at("https://hf.co/org/model/discussions/3"), "none");
}

TEST(ReadAhead, GivesTheRightBytesToManyThreadsThoughRequestsFail) {
  constexpr std::uint64_t kSize = 80 << 20;  // More than is kept.
  const auto byte_at = [](std::uint64_t at) { return static_cast<std::byte>(at % 251); };
  std::vector<std::byte> pattern(5 << 20);
  for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = byte_at(i);
  std::atomic<unsigned> requests = 0;
  ReadAhead ahead(kSize, {}, [&](std::uint64_t offset, std::span<std::byte> out) {
    if (++requests % 7 == 0) throw Error(Error::Kind::io, "dropped");
    ASSERT_LE(offset + out.size(), kSize);
    std::ranges::copy(std::span(pattern).subspan(offset % 251, out.size()), out.begin());
  });

  std::atomic<unsigned> right = 0;
  const auto wander = [&](unsigned seed) {
    std::mt19937_64 random(seed);
    for (std::uint64_t at = kSize - 10, step = 0; step < 400; ++step) {
      std::vector<std::byte> out(std::min(kSize - at, 1 + (random() % (1U << (random() % 20)))));
      try {
        ahead.read(at, out);
        right += std::ranges::equal(out, std::span(pattern).subspan(at % 251, out.size())) ? 1 : 0;
      } catch (const Error&) {
        --step;
      }
      at = (random() % 8 == 0 ? random() : at + out.size()) % kSize;
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(wander, seed);
  }
  EXPECT_EQ(right, 1600);
}

}  // namespace
}  // namespace anyweights::remote
