// The objects around the tensors, as a table of nodes in the metadata. See docs/metadata.md.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights::safetensors {

constexpr std::string_view kStateKey = "anyweights.state.v1";

/// Goes with the state: from each further name of a tied tensor to the one that the state uses.
constexpr std::string_view kTiesKey = "anyweights.ties.v1";

// The types of nodes, in the order of each `Kind` of `Value`.
constexpr auto kBlobTypes = std::to_array<std::string_view>({"bytes", "bytearray", "text"});
constexpr auto kListTypes = std::to_array<std::string_view>({"list", "tuple", "set", "frozenset"});
constexpr auto kMapTypes = std::to_array<std::string_view>({"dict", "ordered_dict", "counter"});
constexpr auto kArrayTypes =
    std::to_array<std::string_view>({"tensor", "parameter", "numpy_array", "numpy_scalar"});

/// The entries that hold a state that has been bound to its tensors. Empty if it is too large for a
/// header.
std::optional<Metadata> encode_state(const Checkpoint& checkpoint);

/// Sets `state` from the metadata. One that does not fit the tensors gets a note instead.
void restore_state(Checkpoint& checkpoint, const Limits& limits);

}  // namespace anyweights::safetensors
