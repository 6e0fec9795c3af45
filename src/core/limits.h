#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "anyweights/limits.h"
#include "core/bytes.h"

namespace anyweights {

/// The name under which `Limits::set` knows a field.
std::string_view limit_name(std::uint64_t Limits::* limit);

// Each of these throws if a file is past a limit. A reader asks as soon as it knows a count, or a
// part of one, so that it does not build what will be refused.

void check_tensor_limit(std::string_view file, std::uint64_t count, const Limits& limits);

void check_rank_limit(std::string_view file, std::uint64_t rank, const Limits& limits);

/// For a sparse or broadcast tensor of `size` bytes, of which the file holds `stored`.
void check_growth_limit(std::string_view file, std::uint64_t stored, std::uint64_t size,
                        const Limits& limits);

/// All of a file of text, which is held to `Limits::header_bytes`.
std::string read_text(const Source& source, const Limits& limits);

}  // namespace anyweights
