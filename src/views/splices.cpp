#include "views/splices.h"

#include <algorithm>
#include <ranges>

#include "core/bytes.h"
#include "core/checked.h"
#include "core/errors.h"
#include "views/joined.h"

namespace anyweights {
namespace {

bool contains(Splices::Range outer, Splices::Range inner) {
  return outer.offset <= inner.offset && inner.end() <= outer.end();
}

Error entangled() {
  return unsupported("the model", "has parts that overlap, so its weights cannot be replaced");
}

std::vector<OutputFile::Part> end_to_end(std::vector<OutputFile::Part> parts) {
  Checked end = 0;
  for (OutputFile::Part& part : parts) {
    part.offset = end.value_or(0);
    end = checked_add(end, part.data->size());
  }
  if (!end) throw unsupported("the model", "would be larger than any file can be");
  return parts;
}

}  // namespace

auto Splices::overlapping(Range range) const {
  const auto first = by_end_.upper_bound(range.offset);
  if (range.size == 0) return std::ranges::subrange(first, first);
  auto last = by_end_.upper_bound(range.end());
  if (last != by_end_.end() && last->second.range.offset < range.end()) ++last;
  return std::ranges::subrange(first, last);
}

void Splices::replace(Range range, BytesPtr data, std::optional<std::string> tensor) {
  replace(range, OutputFile::Part{0, std::move(data), std::move(tensor)});
}

void Splices::replace(Range range, OutputFile::Part part) {
  const auto replaced = overlapping(range);
  for (const auto& [end, splice] : replaced) {
    if (!contains(range, splice.range)) throw entangled();
  }
  by_end_.erase(replaced.begin(), replaced.end());
  by_end_.emplace(range.end(), Splice{range, std::move(part)});
}

std::shared_ptr<RunningCrc> Splices::checksum(Range range, RunningCrc::Kind kind) {
  const std::vector<OutputFile::Part> parts = parts_of(range);
  const BytesPtr data = bytes(range);
  auto crc = std::make_shared<RunningCrc>(kind, data);
  replace(range,
          OutputFile::Part{0, data, parts.size() == 1 ? parts.front().tensor : std::nullopt, crc});
  return crc;
}

bool Splices::touches(Range range) const { return !overlapping(range).empty(); }

bool Splices::resizes(Range range) const {
  return std::ranges::any_of(overlapping(range), [&](const auto& entry) {
    const Splice& splice = entry.second;
    return contains(range, splice.range) && splice.part.data->size() != splice.range.size;
  });
}

std::vector<OutputFile::Part> Splices::parts_of(Range range) const {
  std::vector<OutputFile::Part> parts;
  const auto keep = [&](std::uint64_t begin, std::uint64_t end) {
    if (begin < end) parts.push_back({0, subrange(source_, begin, end - begin)});
  };
  std::uint64_t at = range.offset;
  for (const auto& [end, splice] : overlapping(range)) {
    const std::uint64_t from = std::max(at, splice.range.offset);
    keep(at, from);
    at = std::min(end, range.end());
    const BytesPtr& data = splice.part.data;
    if (contains(range, splice.range)) {
      parts.push_back(splice.part);
    } else if (data->size() == splice.range.size) {
      parts.push_back({0, subrange(data, from - splice.range.offset, at - from)});
    } else {
      throw entangled();
    }
  }
  keep(at, range.end());
  return parts;
}

std::vector<OutputFile::Part> Splices::parts() const {
  std::vector<OutputFile::Part> parts = parts_of(whole());
  for (const BytesPtr& data : appended_) parts.push_back({0, data});
  return end_to_end(std::move(parts));
}

BytesPtr Splices::bytes(Range range) const {
  std::vector<BytesPtr> runs;
  for (OutputFile::Part& part : end_to_end(parts_of(range))) runs.push_back(std::move(part.data));
  return joined(std::move(runs));
}

}  // namespace anyweights
