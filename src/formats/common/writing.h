// What the writers share.
#pragma once

#include <string>
#include <unordered_set>

#include "formats/format.h"

namespace anyweights {

/// Why `format` cannot store `tensor`, if it cannot.
std::optional<Error> obstacle_to_saving(const Tensor& tensor, const Format& format);

/// Refuses, one tensor at a time, what could not be written or read back.
class SaveCheck {
 public:
  explicit SaveCheck(const Format& format) : format_(&format) {}

  void admit(const Tensor& tensor);
  void withdraw(const Tensor& tensor) { names_.erase(tensor.name); }

 private:
  const Format* format_;
  std::unordered_set<std::string> names_;
};

/// For a format that has no metadata.
void note_lost_metadata(const Checkpoint& checkpoint, Output& output);

/// For a format that has no ties.
void refuse_tied_once(const SaveOptions& options, std::string_view format);

}  // namespace anyweights
