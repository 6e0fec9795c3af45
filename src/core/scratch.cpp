#include "core/scratch.h"

#include <utility>

namespace anyweights {
namespace {

thread_local Scratch::Pool* scratch_pool = nullptr;

// `malloc` itself keeps smaller ones, and to keep larger ones would raise the peak of memory.
bool is_worth_pooling(std::size_t size) { return size >= (1 << 20) && size <= (16 << 20); }

}  // namespace

Scratch::~Scratch() {
  Pool* const pool = scratch_pool;
  if (pool != nullptr && is_worth_pooling(buffer_.size) && pool->count_ < pool->spares_.size())
    pool->spares_.at(pool->count_++) = std::move(buffer_);
}

void Scratch::grow(std::size_t size) {
  Pool* const pool = scratch_pool;
  if (pool != nullptr && is_worth_pooling(size) && pool->count_ > 0)
    buffer_ = std::move(pool->spares_.at(--pool->count_));
  if (size <= buffer_.size) return;
  buffer_ = {};
  buffer_ = {std::make_unique_for_overwrite<Memory>(size), size};
}

Scratch::Pool::Pool() : outer_(std::exchange(scratch_pool, this)) {}

Scratch::Pool::~Pool() { scratch_pool = outer_; }

}  // namespace anyweights
