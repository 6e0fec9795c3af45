// A new header, and the rest of the file as it is.

#include "anyweights/edit.h"

#include <algorithm>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "io/file_system.h"
#include "model/detect.h"

namespace anyweights {
namespace {

bool is_same(const Metadata::Entry& a, const Metadata::Entry& b) {
  if (a.text != b.text || (a.typed == nullptr) != (b.typed == nullptr)) return false;
  return !a.typed || a.typed->dtype == b.typed->dtype;
}

Metadata changed(Metadata metadata, const EditOptions& options, const EditHooks& hooks,
                 EditReport& report) {
  for (const std::string& key : options.unset) {
    if (hooks.check_key != nullptr) hooks.check_key(key);
    if (metadata.find(key) == nullptr) {
      report.notes.add("key_not_found", "there is no key " + quote(key) + " to remove.");
      continue;
    }
    metadata.erase(key);
    metadata.declared = false;
    report.removed.push_back(key);
  }
  for (const Setting& setting : options.set) {
    if (hooks.check_key != nullptr) hooks.check_key(setting.key);
    if (!is_utf8(setting.key) || !is_utf8(setting.value)) {
      throw misuse("the setting of " + quote(setting.key) + " is not UTF-8");
    }
    const auto found = std::ranges::find(metadata.entries, setting.key, &Metadata::Entry::key);
    const Metadata::Entry* old = found == metadata.entries.end() ? nullptr : &*found;
    const Metadata::Entry entry = hooks.entry_for(setting, old);
    if (old != nullptr && is_same(*old, entry)) continue;
    metadata.set(entry);
    report.set.set(entry);
  }
  return metadata;
}

OutputFile spliced(std::string path, EditHooks::Header header, const BytesPtr& old) {
  const std::uint64_t size = old->size() - header.replaces;
  const std::uint64_t ragged = std::min(size, -header.replaces % kDiskBlockBytes);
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
                 option("output") + " writes a copy.");
  }
  const FileSystem files(options.session);
  const std::string name = files.resolve(path);
  if (files.is_folder(name))
    throw misuse(printable(name) + " is a folder", "give one of its files.");
  const ModelFile file = ModelFile::alone(files.open(name));
  const Format* format = format_of_file(file);
  if (format == nullptr || format->edit.read == nullptr) {
    throw unsupported(name, "is not one plain safetensors or GGUF file, so it cannot be edited",
                      "`anyweights inspect` says what it is.");
  }
  const Checkpoint stored = format->edit.read(file, {options.limits});

  const bool in_place = options.output.empty();
  // A file that is called "-" is no reason to write to standard output.
  EditReport report{in_place ? (name == "-" ? "./-" : name) : options.output, {}, {}, {}};
  const Metadata metadata = changed(stored.metadata, options, format->edit, report);
  if (in_place && report.set.entries.empty() && report.removed.empty()) return report;

  const Output output{
      .files = {spliced(report.path, format->edit.header(file, stored, metadata), file.bytes)},
      .named = report.path};
  write_output(output, {.force = in_place || options.force,
                        .dry_run = options.dry_run,
                        .execution = options.execution});
  files.take_warnings(report.notes);
  return report;
}

Setting Setting::with_file(const Limits& limits,
                           const std::shared_ptr<RemoteSession>& session) const {
  const FileSystem files(session);
  return {key, to_plain_utf8(read_text(files.open(files.resolve(value)), limits)), type, true};
}

}  // namespace anyweights
