// What the `.metadata` file says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights::dcp {

struct Catalog {
  /// Where one saved object lies.
  struct Place {
    std::string file;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    bool is_compressed = false;
  };

  struct Chunk {
    Shape start;
    Shape shape;
    std::size_t place = 0;  ///< An index into `places`.
  };

  /// The key of a dict, or the index of a list.
  using Step = std::variant<std::string, std::uint64_t>;

  struct Entry {
    std::string name;
    /// The way to it in the state that was saved. Never empty.
    std::vector<Step> path{};
    /// Set if it is not a tensor: the index of its place.
    std::optional<std::size_t> object{};
    std::string dtype{};  ///< "torch.float32"
    Shape shape{};
    std::vector<Chunk> chunks{};  ///< Those that hold any elements.
  };

  std::vector<Entry> entries;  ///< In the order of the state that was saved.
  std::vector<Place> places;   ///< All of them, used or not.
};

/// Whether a file that starts with `head` is a pickle of torch's `Metadata`.
bool looks_like_catalog(std::string_view head);

Catalog read_catalog(const Source& source, const OpenOptions& options);

/// For a checkpoint in which each rank has a catalog: adds what `whole` lacks of the one in `file`.
/// Returns the names of the entries of which it had a copy already.
std::vector<std::string> merge_into(Catalog& whole, Catalog rank, const std::string& file);

}  // namespace anyweights::dcp
