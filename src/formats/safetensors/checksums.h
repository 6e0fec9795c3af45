// A checksum for each tensor. The format has none, so a metadata key lists them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights::safetensors {

/// Its value is a JSON object, from each name in the file to eight hexadecimal digits.
constexpr std::string_view kChecksumsKey = "anyweights.crc32c.v1";

/// The size of the result depends on the names alone.
std::string encode_checksums(std::span<const Tensor> tensors, std::span<const std::uint32_t> crcs);

/// Holds each tensor of one file to its checksum. A list that does not fit the tensors gets a note,
/// or where damage is tolerated, is a fault.
void attach_checksums(Checkpoint& checkpoint, const std::string& file, const OpenOptions& options);

}  // namespace anyweights::safetensors
