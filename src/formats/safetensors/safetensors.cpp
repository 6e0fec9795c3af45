#include "formats/safetensors/safetensors.h"

#include <algorithm>
#include <array>

#include "formats/safetensors/aliases.h"
#include "formats/safetensors/checksums.h"
#include "formats/safetensors/state.h"

namespace anyweights::safetensors {
namespace {

using enum DType;

constexpr std::array kByRank = {
    BOOL, F4,  F6_E2M3, F6_E3M2, U8,  I8,  F8_E5M2, F8_E4M3, F8_E8M0, F8_E4M3FNUZ, F8_E5M2FNUZ,
    I16,  U16, F16,     BF16,    I32, U32, F32,     C64,     F64,     I64,         U64,
};

constexpr std::array kOwnKeys = {kAliasesKey, kChecksumsKey, kStateKey, kTiesKey};

// There is no magic number: only a modest length, and then a JSON object.
bool probe(const ModelFile& file) {
  const std::string_view head = file.head;
  constexpr std::string_view kHighBytes("\0\0\0\0", 4);
  if (head.size() <= kLengthBytes || head.substr(4, 4) != kHighBytes) return false;
  const std::size_t first = head.find_first_not_of(" \t\r\n\xEF\xBB\xBF", kLengthBytes);
  return first != std::string_view::npos && head[first] == '{';
}

Checkpoint read(const ModelFile& source, const OpenOptions& options) {
  Checkpoint checkpoint = read_as_stored(source, options);
  attach_checksums(checkpoint, source.name, options);
  restore_aliases(checkpoint, options.limits);
  return checkpoint;
}

}  // namespace

std::optional<int> rank_of(DType dtype) {
  const auto* found = std::ranges::find(kByRank, dtype);
  return found == kByRank.end() ? std::nullopt : std::optional<int>(found - kByRank.begin());
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.name == name && rank_of(type.dtype)) return type.dtype;
  }
  return std::nullopt;
}

Format format() {
  return {
      .info = {"safetensors", "one file, or shards with an index", {".safetensors", ".sft"}, true},
      .probe_file = probe,
      .read_file = read,
      .shards = {.after_joining = restore_state},
      .write = {.lay_out = write,
                .holds = [](DType dtype) { return rank_of(dtype).has_value(); },
                .own_keys = kOwnKeys,
                .keeps_state = true,
                .can_tie_once = true},
      .edit = edit_hooks(),
  };
}

}  // namespace anyweights::safetensors
