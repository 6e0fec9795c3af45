#include "io/memory.h"

#include <sys/mman.h>

#include <memory>
#include <new>

namespace anyweights {

Buffer allocate(std::size_t size) {
  if (size < kHugePage) {
    static constexpr std::align_val_t kAlignment{64};
    const auto release = [](std::byte* memory) { ::operator delete(memory, kAlignment); };
    return {{static_cast<std::byte*>(::operator new(size, kAlignment)), release}, size};
  }

  const std::size_t length = size + kHugePage;
  void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  void* aligned = start;
  std::size_t room = length;
  std::align(kHugePage, size, aligned, room);
  ::madvise(aligned, size, MADV_HUGEPAGE);  // Only advice: a refusal costs speed alone.
  const auto unmap = [start, length](std::byte*) { ::munmap(start, length); };
  return {{static_cast<std::byte*>(aligned), unmap}, size};
}

}  // namespace anyweights
