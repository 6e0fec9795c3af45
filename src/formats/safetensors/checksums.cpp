#include "formats/safetensors/checksums.h"

#include <fmt/format.h>

#include <map>

#include "anyweights/json_writer.h"
#include "codecs/json.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"
#include "io/checksum.h"

namespace anyweights::safetensors {
namespace {

constexpr std::size_t kDigits = 8;

// What cannot be read is left out, and so shows as a tensor with no checksum.
std::map<std::string, std::uint32_t> decode(const std::string& text, const Limits& limits) {
  Json json;
  try {
    json = Json({std::string(kChecksumsKey), own_bytes(text)}, limits);
  } catch (const Error&) {
    return {};
  }
  std::map<std::string, std::uint32_t> crcs;
  for (const auto& [name, value] : json.members()) {
    const std::string_view digits = value.text().value_or("");
    const auto crc = parse_whole<std::uint32_t>(digits, 16);
    if (crc && digits.size() == kDigits) crcs.emplace(name, *crc);
  }
  return crcs;
}

}  // namespace

std::string encode_checksums(std::span<const Tensor> tensors, std::span<const std::uint32_t> crcs) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    json.key(tensors[i].name).text(fmt::format("{:08x}", crcs[i]));
  }
  return json.end_object().take();
}

void attach_checksums(Checkpoint& checkpoint, const std::string& file, const OpenOptions& options) {
  const std::string* text = checkpoint.metadata.find(kChecksumsKey);
  if (text == nullptr) return;
  std::map<std::string, std::uint32_t> crcs = decode(*text, options.limits);
  std::vector<std::string> unpaired;
  for (Tensor& tensor : checkpoint.tensors) {
    const auto listed = crcs.extract(tensor.name);
    if (listed.empty()) {
      unpaired.push_back(tensor.name);
    } else {
      tensor.data = with_crc32c({file, tensor.data}, listed.mapped());
    }
  }
  for (const auto& [name, crc] : crcs) unpaired.push_back(name);
  if (unpaired.empty()) return;
  const std::string detail =
      "its tensors and its list of checksums disagree on " + quote_some(unpaired);
  if (options.tolerate_damage) {
    checkpoint.faults.push_back(
        damaged(file, detail,
                fmt::format("if another tool changed it on purpose, `anyweights edit --unset {}` "
                            "drops the list.",
                            kChecksumsKey)));
  } else {
    checkpoint.notes.add("checksums_disagree", detail + ".");
  }
}

}  // namespace anyweights::safetensors
