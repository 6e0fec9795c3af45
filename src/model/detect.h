// Which format a file or a directory is in.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "formats/format.h"
#include "io/unpack_budget.h"

namespace anyweights {

/// The names that Hugging Face libraries look for, in their order.
constexpr auto kUsualNames = std::to_array<std::string_view>({
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
});

/// The first format that takes it, or null.
const Format* format_of_file(const ModelFile& file);
const Format* format_of_directory(const Directory& directory);

/// The content of a compressed file, with the same neighbours.
ModelFile unpacked(const ModelFile& file, const Limits& limits, const UnpackBudget& around);

/// Throws if `file` is the innermost of too many archives and compressed files.
void check_archive_depth(const std::string& file, int wrappers);

enum class Wrapper : std::uint8_t { none, zip, tar, compression };

/// For a file that is in no format.
Wrapper wrapper_of(const ModelFile& file);

}  // namespace anyweights
