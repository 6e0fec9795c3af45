#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"

namespace anyweights {

struct Setting {
  std::string key;
  /// The text itself, or for any other type its JSON, such as `4096` or `["a", "b"]`.
  std::string value;
  /// For GGUF: "str", "bool", "u8" to "u64", "i8" to "i64", "f32" or "f64", with "[]" after it for
  /// a list. If empty, a key that exists keeps its type, and a new one gets that of `value`: text,
  /// unless it is the JSON of a number, a boolean or a list.
  std::string type{};
  /// A new key with no `type` is text, whatever `value` looks like.
  bool is_text = false;

  /// Reads "KEY=VALUE" or "KEY:TYPE=VALUE".
  static Setting parse(std::string_view rule);
  /// Takes `value` for a path, and puts the text of that file in its place.
  Setting with_file(const Limits& limits = {},
                    const std::shared_ptr<RemoteSession>& session = {}) const;
};

struct EditOptions {
  std::vector<Setting> set{};
  std::vector<std::string> unset{};
  /// Write here, and leave the original alone.
  std::string output{};
  /// Replace `output` if it exists.
  bool force = false;
  bool dry_run = false;
  Limits limits{};
  Execution execution{};
  std::shared_ptr<RemoteSession> session{};
};

struct EditReport {
  std::string path;
  Metadata set;  ///< The entries that are new or different.
  std::vector<std::string> removed;
  Notes notes;
};

/// Changes the metadata of one safetensors or GGUF file. The tensors' bytes are copied as they are,
/// by the file system where it can, and the new file takes the place of the old in one step.
EditReport edit(const std::string& path, const EditOptions& options);

}  // namespace anyweights
