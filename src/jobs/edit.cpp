// A new header, and the rest of the file as it is.

#include "anyweights/edit.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/metadata.h"
#include "formats/safetensors/safetensors.h"
#include "io/cursor.h"
#include "io/file.h"
#include "io/remote.h"
#include "jobs/settings.h"
#include "model/detect.h"

namespace anyweights {
namespace {

// A file system shares only whole blocks, and only if they lie alike in both files.
constexpr std::uint64_t kBlockBytes = 4096;
constexpr std::uint64_t kWorthSharing = 1 << 20;

struct Header {
  std::string bytes;
  std::uint64_t replaces = 0;  // The old file is kept from here on.
};

Header safetensors_header(const Source& source, const Checkpoint& stored,
                          const Metadata& metadata) {
  std::vector<const Tensor*> tensors;
  std::uint64_t size = 0;
  for (const Tensor& tensor : stored.tensors) {
    if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
    tensors.push_back(&tensor);
    size += tensor.data->size();
  }
  const std::uint64_t start = source.bytes->size() - size;
  const bool keeps_phase = size >= kWorthSharing && start % safetensors::kLengthBytes == 0;
  const std::uint64_t step = keeps_phase ? kBlockBytes : safetensors::kLengthBytes;
  return {safetensors::header_for(source.name, tensors, metadata, step, keeps_phase ? start : 0),
          start};
}

// The table of tensors is copied, so that their order, offsets and types need not be ours.
Header gguf_header(const Source& source, const Checkpoint& stored, const Metadata& metadata) {
  constexpr std::uint64_t kPreambleBytes = 16;  // The magic, the version and the count of tensors.
  constexpr std::uint64_t kTypeAndOffsetBytes = 12;
  const std::string old_entries = gguf::encode_metadata(stored.metadata);
  if (read_string(*source.bytes, kPreambleBytes, old_entries.size()) != old_entries ||
      stored.layout.ends_with("big-endian")) {
    throw unsupported(source.name, "is big-endian, or has metadata that would not be kept exactly",
                      "`anyweights convert` it to a new .gguf file, and edit that.");
  }
  Cursor cursor(source, "its header");
  const std::uint64_t table = kPreambleBytes + old_entries.size();
  cursor.seek(table);
  for (std::size_t i = 0; i < stored.tensors.size(); ++i) {
    cursor.skip(cursor.number<std::uint64_t>());
    cursor.skip((cursor.number<std::uint32_t>() * sizeof(std::uint64_t)) + kTypeAndOffsetBytes);
  }
  const std::uint64_t end = cursor.position();
  const std::uint64_t alignment =
      gguf::find_count(metadata, gguf::kAlignmentKey).value_or(gguf::kUsualAlignment);
  Header header{read_string(*source.bytes, 0, kPreambleBytes) + gguf::encode_metadata(metadata) +
                    read_string(*source.bytes, table, end - table),
                end + (-end % alignment)};
  if (header.replaces > source.bytes->size()) return {header.bytes, source.bytes->size()};
  header.bytes.append(-header.bytes.size() % alignment, '\0');
  return header;
}

void check_gguf_key(const std::string& key) {
  if (key.empty()) throw misuse("GGUF cannot hold metadata with an empty key");
  if (key == gguf::kAlignmentKey || key == gguf::kSplitNumberKey || key == gguf::kSplitCountKey ||
      key == gguf::kSplitTensorsKey) {
    throw misuse(quote(key) + " says where the tensors lie, so it cannot be edited");
  }
}

Metadata::Entry text_entry_for(const Setting& setting) {
  if (!setting.type.empty() && setting.type != "str" && setting.type != "string") {
    throw misuse("safetensors holds only text, so " + quote(setting.key) + " cannot be " +
                     quote(setting.type),
                 "leave out the type.");
  }
  return {setting.key, setting.value};
}

bool is_same(const Metadata::Entry& a, const Metadata::Entry& b) {
  if (a.text != b.text || (a.typed == nullptr) != (b.typed == nullptr)) return false;
  return !a.typed || a.typed->dtype == b.typed->dtype;
}

Metadata changed(Metadata metadata, const EditOptions& options, bool is_gguf, EditReport& report) {
  for (const std::string& key : options.unset) {
    if (is_gguf) check_gguf_key(key);
    if (metadata.find(key) == nullptr) {
      report.notes.add("key_not_found", "there is no key " + quote(key) + " to remove.");
      continue;
    }
    metadata.erase(key);
    metadata.declared = false;
    report.removed.push_back(key);
  }
  for (const Setting& setting : options.set) {
    if (is_gguf) check_gguf_key(setting.key);
    if (!is_utf8(setting.key) || !is_utf8(setting.value)) {
      throw misuse("the setting of " + quote(setting.key) + " is not UTF-8");
    }
    const auto found = std::ranges::find(metadata.entries, setting.key, &Metadata::Entry::key);
    const Metadata::Entry* old = found == metadata.entries.end() ? nullptr : &*found;
    const Metadata::Entry entry = is_gguf ? typed_entry_for(setting, old) : text_entry_for(setting);
    if (old != nullptr && is_same(*old, entry)) continue;
    metadata.set(entry);
    report.set.set(entry);
  }
  return metadata;
}

OutputFile spliced(std::string path, Header header, const BytesPtr& old) {
  const std::uint64_t size = old->size() - header.replaces;
  const std::uint64_t ragged = std::min(size, -header.replaces % kBlockBytes);
  const std::uint64_t start = header.bytes.size();
  return {std::move(path),
          {{start, subrange(old, header.replaces, ragged)},
           {.offset = start + ragged,
            .data = subrange(old, header.replaces + ragged, size - ragged),
            .mode = OutputFile::Part::Mode::cloned},
           {0, own_bytes(std::move(header.bytes))}}};
}

}  // namespace

EditReport edit(const std::string& path, const EditOptions& options) {
  if (options.set.empty() && options.unset.empty()) {
    throw misuse("there is nothing to change",
                 "give " + option("set", "KEY=VALUE") + " or " + option("unset", "KEY") + ".");
  }
  if (is_url(path) && options.output.empty()) {
    throw misuse("a remote file cannot be changed where it lies",
                 option("output") + " writes a local copy.");
  }
  const remote::Visit visit;
  const std::string name = visit.enter(path);
  if (is_folder(name)) throw misuse(printable(name) + " is a folder", "give one of its files.");
  const ModelFile file = ModelFile::alone(open_file(name));
  const Format* format = format_of_file(file);
  const bool is_gguf = format != nullptr && format->info.name == "gguf";
  if (!is_gguf && (format == nullptr || format->info.name != "safetensors")) {
    throw unsupported(name, "is not one plain safetensors or GGUF file, so it cannot be edited",
                      "`anyweights inspect` says what it is.");
  }
  const Checkpoint stored = is_gguf ? gguf::read_one(file, {options.limits})
                                    : safetensors::read_as_stored(file, {options.limits});
  if (gguf::find_count(stored.metadata, gguf::kSplitNumberKey).value_or(0) > 0) {
    throw misuse(printable(name) + " is a later part of a split model",
                 "the metadata lies in the first part; edit that.");
  }

  const bool in_place = options.output.empty();
  EditReport report{in_place ? name : options.output, {}, {}, {}};
  const Metadata metadata = changed(stored.metadata, options, is_gguf, report);
  if (in_place && report.set.entries.empty() && report.removed.empty()) return report;

  Header header = (is_gguf ? gguf_header : safetensors_header)(file, stored, metadata);
  write_output({{spliced(report.path, std::move(header), file.bytes)}, {}},
               {.force = in_place || options.force,
                .dry_run = options.dry_run,
                .execution = options.execution});
  return report;
}

}  // namespace anyweights
