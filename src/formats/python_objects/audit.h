// What the pickles of a file would import and call.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"
#include "codecs/pickle/pickle.h"
#include "core/arena.h"

namespace anyweights::python {

/// Watches pickles as they are read, and makes findings of the names that are not plain data.
class Audit {
 public:
  explicit Audit(const OpenOptions& options) : options_(options) {}

  /// For `pickle::Hooks::watch`.
  std::function<void(pickle::Event, std::string_view)> watcher() { return watching(uses_); }

  /// Takes note of bytes that a reader did not understand. They may hold more pickles.
  void passed_over(const BytesPtr& bytes, std::string reason);

  /// Reports what was seen, and what lies in pickles that the bytes in `arena` hold.
  void report(Arena& arena);

  /// Reports what `source` would call if it were given to `pickle.load` or `torch.load`, whatever
  /// else it also is. A file can be valid in two formats at once.
  void report_disguised(const Source& source);

  /// The same for bytes that are meant to be a pickle. If they are none, they are unread.
  void report_pickle(const Source& source);

 private:
  struct Use {
    std::uint64_t mentions = 0;
    std::uint64_t calls = 0;
    bool reached = false;
    bool changed = false;
  };
  using Uses = std::map<std::string, Use, std::less<>>;

  static std::function<void(pickle::Event, std::string_view)> watching(Uses& uses);

  void suspect_bytes_in(Arena& arena);
  Uses read_suspects(const std::string& file);
  void suspect_members(const Source& zip);
  void try_pickles(const Source& source, Uses& found);
  void report(const Uses& uses, std::string_view where) const;

  const OpenOptions& options_;
  Uses uses_;
  std::vector<BytesPtr> suspects_;
  std::uint64_t effort_ = 0;
};

}  // namespace anyweights::python
