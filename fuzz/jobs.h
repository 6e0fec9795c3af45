// What the targets of jobs share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "anyweights/anyweights.h"
#include "targets.h"

namespace anyweights::fuzz {

constexpr std::uint64_t kLargestModel = 1 << 20;

/// A job may refuse its input for any reason, and as a misuse too.
template <class Work>
bool succeeds(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    require_fit_for_a_terminal(error);
    return false;
  }
}

/// Puts the input on the disk, as a file or as a folder, in an otherwise empty `scratch`.
std::string laid_out(std::string_view input, const std::string& scratch);

std::optional<Checkpoint> open_if_small(const std::string& path);

ConvertOptions on_one_thread();

}  // namespace anyweights::fuzz
