// The standard wordings of errors. Each `detail` is a clause with no full stop.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "anyweights/error.h"
#include "anyweights/files.h"

namespace anyweights {

/// "FILE is damaged: DETAIL."
Error damaged(std::string_view file, std::string_view detail, std::string hint = {});

/// "FILE is cut short: DETAIL." `survivors` is a sentence that is added to the hint.
Error cut_short(std::string_view file, std::string_view detail, std::string_view survivors = {});

/// "FILE PREDICATE."
Error unsupported(std::string_view file, std::string_view predicate, std::string hint = {});

/// "FILE is over a limit: DETAIL, and the limit NAME is N."
Error over_limit(std::string_view file, std::string_view detail, const Limits& limits,
                 std::uint64_t Limits::* limit);

/// "cannot ACTION PATH: what `code`, an errno value, means."
Error refused(std::string_view action, const std::string& path, int code, std::string hint = {});

Error misuse(std::string_view detail, std::string hint = {});

/// `error`, with `ErrorDetails::rule` set.
Error with_rule(std::string rule, const Error& error);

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
