// A TensorFlow model is many files. This is how any of them leads to the one that lists the rest.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

namespace anyweights::tensorflow {

constexpr const char* kKerasMetadata = "keras_metadata.pb";
/// The files that may lie beside saved_model.pb.
inline constexpr std::array kCompanions = {"fingerprint.pb", kKerasMetadata};

/// "STEM-00001-of-00003". TensorFlow counts from 0, and puts nothing after the count.
struct NumberedName {
  std::string stem;
  std::uint64_t number = 0;
  std::uint64_t count = 0;

  static std::optional<NumberedName> parse(std::string_view name);
  std::string text() const;
};

std::string data_file_name(std::string_view index, std::uint64_t shard, std::uint64_t shards);

/// The name of the MetaGraph that would be saved with this index or V1 file.
std::string meta_file_name(std::string_view table);

/// `ModelFile::neighbour`, for a file that has neighbours of its own.
ModelFile neighbour_of(const ModelFile& file, const std::string& path);

/// Whether this is an index or a V1 file.
bool is_table(const ModelFile& file);

/// Whether this is the text file "checkpoint", which names the latest prefix.
bool is_state_file(const ModelFile& file);

/// Judges by its name, because its content is bare values.
bool is_data_file(const ModelFile& file);

/// For a data file, a MetaGraph or a state file: the index or V1 file beside it that it goes with.
std::optional<std::string> table_beside(const ModelFile& file);

/// For a file that only accompanies a SavedModel, such as its fingerprint: the model's own file.
std::optional<std::string> saved_model_beside(const ModelFile& file);

/// The index or the first V1 file of the checkpoint with this prefix.
std::optional<std::string> table_in(const Directory& directory, const std::string& prefix);

/// `members`, with one left for each TensorFlow model, and no checkpoint that a later one outdates.
std::vector<std::string> without_parts(const Directory& directory,
                                       std::vector<std::string> members);

}  // namespace anyweights::tensorflow
