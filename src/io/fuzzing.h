#pragma once

namespace anyweights {

/// A fuzzer cannot guess checksums, so they would hide the parsers behind them. Only the build in
/// fuzz/ defines this macro.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kComparesChecksums = false;
#else
constexpr bool kComparesChecksums = true;
#endif

}  // namespace anyweights
