#include "core/scratch.h"

#include <gtest/gtest.h>

namespace anyweights {
namespace {

constexpr std::size_t kPooledBytes = 2 << 20;

TEST(Scratch, EachDepthOfNestingGetsItsMemoryBackFromAPool) {
  Scratch::Pool pool;  // NOLINT(misc-const-correctness): each Scratch changes it.
  {
    Scratch outer;
    Scratch inner;
    outer.take(2 * kPooledBytes)[kPooledBytes - 1] = std::byte{1};
    inner.take(kPooledBytes)[kPooledBytes - 1] = std::byte{2};
  }
  Scratch outer;
  Scratch inner;
  EXPECT_EQ(outer.take(kPooledBytes).back(), std::byte{1});
  EXPECT_EQ(inner.take(kPooledBytes).back(), std::byte{2});
}

TEST(Scratch, OutgrowsASpareAndOutlivesItsPool) {
  Scratch lasting;
  std::span<std::byte> memory;
  {
    Scratch::Pool pool;  // NOLINT(misc-const-correctness): each Scratch changes it.
    Scratch().take(kPooledBytes);
    memory = lasting.take(3 * kPooledBytes);
    memory.back() = std::byte{3};
  }
  EXPECT_EQ(lasting.take(3 * kPooledBytes).data(), memory.data());
  EXPECT_EQ(memory.back(), std::byte{3});
}

}  // namespace
}  // namespace anyweights
