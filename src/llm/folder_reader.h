#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "codecs/json.h"
#include "io/directory.h"

namespace anyweights::llm {

/// Reads the small files beside the weights of a Hugging Face model.
class FolderReader {
 public:
  /// Takes the model's `folder`, or else the one that its file lies in.
  explicit FolderReader(const Checkpoint& model);

  const Limits& limits() const { return limits_; }
  std::string path_of(const std::string& member) const;

  bool contains(const std::string& member) const { return folder_.find(member) != nullptr; }
  /// Its bytes are null if there is no such file.
  Source open(const std::string& member) const { return {path_of(member), folder_.find(member)}; }
  /// The names of the files in a subfolder, if there is one.
  std::vector<std::string> list(const std::string& subfolder) const;

  /// Nothing if there is no such file.
  Json json(const std::string& member) const;

  /// As UTF-8, with plain newlines. Such text goes into the GGUF whatever it says, so this throws
  /// on a link that leads away from the model.
  std::optional<std::string> text(const std::string& member) const;
  /// The same, line by line. None if there is no such file.
  std::vector<std::string> lines(const std::string& member) const;

  /// What people call the model.
  std::string title() const;

 private:
  ModelFolder folder_;
  std::string weights_;
  Limits limits_;
};

}  // namespace anyweights::llm
