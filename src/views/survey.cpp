#include "views/survey.h"

#include <algorithm>
#include <exception>

namespace anyweights {

void Survey::require(const std::function<void(Chunk)>& work, const std::function<void()>& finish) {
  std::unique_lock lock(mutex_);
  while (!is_finished_) {
    if (failed_.empty() && next_ == chunks()) {
      if (working_ > 0) {
        changed_.wait(lock);
        continue;
      }
      finish();
      is_finished_ = true;
      return;
    }
    const std::size_t index = failed_.empty() ? next_++ : failed_.back();
    std::erase(failed_, index);
    ++working_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      work({index, index * kChunk, std::min(kChunk, elements_ - (index * kChunk))});
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    --working_;
    changed_.notify_all();
    if (!failure) continue;
    failed_.push_back(index);
    std::rethrow_exception(failure);
  }
}

}  // namespace anyweights
