// One call that takes options: which of them it takes, its progress, and its cancellation.
#pragma once

#include <cstdint>

#include "anyweights/c.h"
#include "anyweights/check.h"
#include "anyweights/convert.h"
#include "anyweights/remote.h"

namespace anyweights::c {

/// While it lives, waits and unpacking on this thread can be cancelled too.
class Call {
 public:
  enum class Job : std::uint8_t { read, open, write, convert, scan };

  /// Throws if an option is not for this job, or if the call is cancelled already.
  Call(Job job, const anyweights_options* options);

  /// What these give refers to the call, and must not outlive it.
  Execution execution();
  ConvertOptions convert_options();
  ScanOptions scan_options();

 private:
  void report_or_stop() const;

  const anyweights_options& options_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  StopCheck stop_check_;
};

}  // namespace anyweights::c
