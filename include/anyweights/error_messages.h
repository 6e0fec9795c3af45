// The standard wordings of errors, for fronts and for `Bytes` of your own. Each `detail` is a
// clause with no full stop. anyweights.h does not include this.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "anyweights/error.h"
#include "anyweights/limits.h"

namespace anyweights {

/// "FILE is damaged: DETAIL."
Error damaged(std::string_view file, std::string_view detail, const Note& hint = {});

/// "FILE is cut short: DETAIL." `survivors` is a sentence that is added to the hint.
Error cut_short(std::string_view file, std::string_view detail, std::string_view survivors = {});

/// "FILE PREDICATE."
Error unsupported(std::string_view file, std::string_view predicate, const Note& hint = {});

/// "FILE is over a limit: DETAIL, and the limit NAME is N."
Error over_limit(std::string_view file, std::string_view detail, const Limits& limits,
                 std::uint64_t Limits::* limit);

/// "cannot ACTION PATH: what `code`, an errno value, means."
Error refused(std::string_view action, const std::string& path, int code, const Note& hint = {});

/// For arguments that make no sense: "DETAIL."
Error misuse(std::string_view detail, const Note& hint = {});

/// `error`, with the tensor that was being read.
Error about_tensor(std::string_view name, const Error& error);

/// Runs `work`, and adds the name of the tensor to any `Error` that it throws.
template <class Work>
void reading_tensor(std::string_view name, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    throw about_tensor(name, error);
  }
}

}  // namespace anyweights
