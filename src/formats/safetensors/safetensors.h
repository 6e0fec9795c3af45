#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/format.h"

namespace anyweights::safetensors {

constexpr std::string_view kMetadataKey = "__metadata__";

/// The header's length comes first, in this many bytes.
constexpr std::uint64_t kLengthBytes = 8;

Format format();

/// Where a dtype sorts in a file: the highest rank comes first. Empty if the format lacks it.
std::optional<int> rank_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// The tensors that the header lists, in the order of their data. Aliases are not restored.
Checkpoint read_as_stored(const Source& source, const OpenOptions& options);

/// The length and the JSON, for `tensors` that lie end to end in this order. Spaces pad it to
/// `phase` bytes past a multiple of `step`, which is a power of two.
std::string header_for(const std::string& path, std::span<const Tensor* const> tensors,
                       const Metadata& metadata, std::uint64_t step = kLengthBytes,
                       std::uint64_t phase = 0);

/// One file with these tensors, byte for byte as the reference library writes it. With `checksum`,
/// the metadata gets one more key.
OutputFile lay_out_file(std::string path, std::span<const Tensor* const> tensors,
                        const Metadata& metadata, bool checksum = false);

Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options);

EditHooks edit_hooks();

}  // namespace anyweights::safetensors
