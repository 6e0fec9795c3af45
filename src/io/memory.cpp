#include "io/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "core/checked.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

constexpr std::size_t kSmallestMapped = 128 << 10;

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

Buffer from_heap(std::size_t size) {
  static constexpr std::align_val_t kAlignment{64};
  const auto release = [](std::byte* memory) { ::operator delete(memory, kAlignment); };
  return {{static_cast<std::byte*>(::operator new(size, kAlignment)), release}, size};
}

// Pages that start on a huge page's boundary, from which buffers are cut off one by one.
class Region {
 public:
  explicit Region(std::size_t size) : size_(size + kHugePage) {
    void* start =
        ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    next_ = static_cast<std::byte*>(start);
    cut(-reinterpret_cast<std::uintptr_t>(start) % kHugePage);
    prefer_huge_pages({next_, size});
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { ::munmap(next_, size_); }

  static std::size_t room_for(std::size_t size) { return size + (-size % page_size()); }

  Buffer cut(std::size_t size) {
    const std::size_t room = room_for(size);
    size_ -= room;
    const auto unmap = [room](std::byte* start) { ::munmap(start, room); };
    return {{std::exchange(next_, next_ + room), unmap}, size};
  }

 private:
  std::byte* next_;
  std::size_t size_;
};

}  // namespace

std::vector<Buffer> allocate(std::span<const std::size_t> sizes) {
  Checked mapped = 0;
  for (const std::size_t size : sizes) {
    if (size >= kSmallestMapped) mapped = checked_add(mapped, Region::room_for(size));
  }
  if (!mapped) throw std::bad_alloc();
  std::optional<Region> region;
  if (*mapped >= kHugePage) region.emplace(*mapped);

  std::vector<Buffer> buffers;
  buffers.reserve(sizes.size());
  for (const std::size_t size : sizes) {
    buffers.push_back(region && size >= kSmallestMapped ? region->cut(size) : from_heap(size));
  }
  return buffers;
}

void prefer_huge_pages(std::span<std::byte> memory) {
  if (memory.size() < kHugePage) return;
  os::advise_huge_pages(
      memory.subspan(-reinterpret_cast<std::uintptr_t>(memory.data()) % page_size()));
}

}  // namespace anyweights
