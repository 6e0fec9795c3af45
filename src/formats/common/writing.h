// What the writers share.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/format.h"

namespace anyweights {

/// Why `format` cannot store `tensor`, if it cannot.
std::optional<Error> obstacle_to_saving(const Tensor& tensor, const Format& format);

/// A name that two of them have, if there is one.
std::optional<std::string_view> repeated_name(std::span<const Tensor> tensors);

/// Refuses what could not be written or read back.
void require_writable(std::span<const Tensor> tensors, const Format& format);

Error name_is_taken(std::string_view name);

/// For a format that has no metadata.
void note_lost_metadata(const Checkpoint& checkpoint, Output& output);

/// For a format that has no ties.
void refuse_tied_once(const SaveOptions& options, std::string_view format);

}  // namespace anyweights
