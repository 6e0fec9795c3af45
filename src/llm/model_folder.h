#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codecs/json.h"
#include "io/directory.h"

namespace anyweights::llm {

/// The small files beside the weights of a Hugging Face model.
class ModelFolder {
 public:
  /// `weights` is the path of one of the model's files.
  ModelFolder(const std::string& path, const std::string& weights, const Limits& limits)
      : folder_(path), weights_(base_name(weights)), limits_(limits) {}

  const Folder& folder() const { return folder_; }
  const Limits& limits() const { return limits_; }
  std::string path_of(const std::string& member) const { return join_path(folder_.name(), member); }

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
  Folder folder_;
  std::string weights_;
  Limits limits_;
};

}  // namespace anyweights::llm
