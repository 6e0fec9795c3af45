#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace anyweights {

/// The bytes of an uncompressed table. Its size depends on the keys and on the sizes of the values.
std::string write_sorted_table(const std::map<std::string, std::string>& entries);

/// The opposite of `unmask_crc`.
std::uint32_t mask_crc(std::uint32_t crc);

}  // namespace anyweights
