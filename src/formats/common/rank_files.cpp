#include "formats/common/rank_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

void require_every_rank(const Directory& directory, const RankFiles& files, std::uint64_t count) {
  constexpr std::size_t kMostNamed = 8;
  if (const auto extra = files.lower_bound(count); extra != files.end()) {
    throw damaged(directory.name(),
                  fmt::format("it was saved by {}, but also has {}", counted(count, "rank"),
                              quote(extra->second)),
                  "that may be left from an earlier run. If so, move it away.");
  }
  const std::uint64_t lacking = count - files.size();
  if (lacking == 0) return;
  std::string named;
  for (std::uint64_t rank = 0, shown = 0; shown < std::min<std::uint64_t>(lacking, kMostNamed);
       ++rank) {
    if (!files.contains(rank)) named += fmt::format("{}{}", shown++ > 0 ? ", " : "", rank);
  }
  if (lacking > kMostNamed) named += fmt::format(" and {} more", grouped(lacking - kMostNamed));
  throw Error(
      Error::Kind::corrupt,
      fmt::format("{} lacks the file of rank{} {}, of {}{}.", printable(directory.name()),
                  lacking > 1 ? "s" : "", named, counted(count, "rank"),
                  files.empty() ? "" : ", beside " + quote(files.begin()->second)),
      {.hint = {"ranks_missing",
                "each machine saves its own ranks. Gather the files of all in one folder."}});
}

}  // namespace anyweights
