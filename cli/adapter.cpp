#include "adapter.h"

#include <fmt/format.h>

#include "anyweights/text.h"

namespace anyweights::cli {

std::vector<std::pair<std::string_view, std::string>> lines_of(const AdapterInfo& adapter) {
  constexpr std::size_t kMostTargets = 12;
  const std::vector<std::uint64_t>& ranks = adapter.ranks;
  std::string rank = ranks.empty() ? "" : fmt::format(" of rank {}", ranks.front());
  if (ranks.size() > 1) rank += fmt::format(" to {}", ranks.back());
  std::vector<std::pair<std::string_view, std::string>> lines = {
      {"adapter",
       fmt::format("{}{}, on {}", adapter.kind, rank, counted(adapter.modules, "layer"))},
      {"targets", quote_some(adapter.targets, kMostTargets)}};
  if (!adapter.whole.empty()) lines.emplace_back("replaces", quote_some(adapter.whole));
  if (!adapter.base.empty()) lines.emplace_back("base", quote(adapter.base));
  return lines;
}

void write_adapter(JsonWriter& json, const AdapterInfo& adapter) {
  json.key("adapter").begin_object().key("kind").text(adapter.kind);
  json.key("ranks").integers(adapter.ranks).key("modules").integer(adapter.modules);
  json.key("targets").texts(adapter.targets).key("whole").texts(adapter.whole).key("base");
  adapter.base.empty() ? json.null() : json.text(adapter.base);
  json.end_object();
}

}  // namespace anyweights::cli
