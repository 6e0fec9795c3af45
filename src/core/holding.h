// Holding a file to the limits that many readers meet. Each throws if the file is past its limit.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights {

/// A reader asks as soon as it knows a count, or a part of one, so that it does not build what will
/// be refused.
void hold_tensors(std::string_view file, std::uint64_t count, const Limits& limits);

void hold_rank(std::string_view file, std::uint64_t rank, const Limits& limits);

/// For a sparse or broadcast tensor of `size` bytes, of which the file holds `stored`.
void hold_growth(std::string_view file, std::uint64_t stored, std::uint64_t size,
                 const Limits& limits);

/// All of a file of text, which is held to `Limits::header_bytes`.
std::string read_text(const Source& source, const Limits& limits);

}  // namespace anyweights
