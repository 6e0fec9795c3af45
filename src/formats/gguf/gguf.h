// GGUF: typed metadata, a table of tensors, and their data. docs/gguf.md has the layout.
#pragma once

#include <cstdint>
#include <string_view>

#include "formats/format.h"

namespace anyweights::gguf {

constexpr std::string_view kMagic = "GGUF";
constexpr std::uint32_t kVersion = 3;

constexpr std::string_view kAlignmentKey = "general.alignment";
constexpr std::uint64_t kUsualAlignment = 32;

// These describe a file and not the model, so a checkpoint never has them.
constexpr std::string_view kSplitNumberKey = "split.no";
constexpr std::string_view kSplitCountKey = "split.count";
constexpr std::string_view kSplitTensorsKey = "split.tensors.count";

Format format();

/// One file, whether or not it is part of a split model.
Checkpoint read_one(const Source& source, const OpenOptions& options);

Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options);

EditHooks edit_hooks();

/// The count of the entries, and then each of them, as a file has them.
std::string encode_metadata(const Metadata& metadata);

/// The data of a big-endian file as little-endian, or absent if that is not defined for `dtype`.
BytesPtr from_big_endian(const Source& data, DType dtype);

}  // namespace anyweights::gguf
