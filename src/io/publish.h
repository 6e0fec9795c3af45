// The last step of a write, in which whole files get their names.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/sink.h"

namespace anyweights {

/// Throws if writing `paths` would replace anything, or if anything is `outdated`.
void require_vacant(std::span<const OutputPath> paths, std::span<const std::string> outdated);

/// Gives the finished `sinks` of `output` their names, and returns the outdated files that it
/// removed. If it throws, what was there is as it was.
std::vector<std::string> publish(const Output& output, std::deque<Sink>& sinks, bool replace);

/// Does nothing if there is no such file.
void remove_file(const std::string& path);

}  // namespace anyweights
