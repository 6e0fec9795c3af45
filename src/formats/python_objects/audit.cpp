#include "formats/python_objects/audit.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <unordered_set>

#include "codecs/zip.h"
#include "core/errors.h"
#include "formats/format.h"
#include "formats/python_objects/known_names.h"

namespace anyweights::python {
namespace {

using pickle::Event;

constexpr std::size_t kMagicBytes = 4;
constexpr std::string_view kScriptPrefix = "__torch__.";

// Any bytes may start like an old pickle, and a run of equal ones may go on like one for ever.
constexpr std::uint64_t kMostObjectsOnSuspicion = 100'000;
// What looking into a pickle or an archive counts for, against `Limits::objects`.
constexpr std::uint64_t kEffortOfALook = 64;
constexpr std::uint64_t kEffortOfAnArchive = 4096;

// TorchScript numbers its copies of a class.
std::string without_mangling(std::string name) {
  static const RE2 mangling(R"(\.___torch_mangle_\d+)");
  RE2::GlobalReplace(&name, mangling, "");
  return name;
}

}  // namespace

std::function<void(Event, std::string_view)> Audit::watching(Uses& uses) {
  return [&uses](Event event, std::string_view name) {
    auto found = uses.find(name);
    if (found == uses.end()) found = uses.emplace(name, Use{}).first;
    Use& use = found->second;
    use.reached |= event == Event::reached;
    use.changed |= event == Event::changed;
    if (event != Event::changed) ++(event == Event::called ? use.calls : use.mentions);
  };
}

void Audit::passed_over(const BytesPtr& bytes, std::string reason) {
  report_finding(options_, {Finding::Kind::unread, {}, std::move(reason)});
  suspects_.push_back(bytes);
}

void Audit::report(Arena& arena) {
  if (!options_.on_finding) return;
  report(uses_, "by its pickle");
  suspect_bytes_in(arena);
  Uses nested = read_suspects(arena.file());
  std::erase_if(nested, [&](const auto& use) { return uses_.contains(use.first); });
  report(nested, "by a pickle nested in it");
}

void Audit::report_disguised(const Source& source) {
  suspects_.push_back(source.bytes);
  report(read_suspects(source.name), "by a pickle hidden in it");
}

void Audit::report_pickle(const Source& source) {
  Arena arena(source.name, options_.limits);
  Cursor cursor(source, "a pickle in it");
  try {
    pickle::read(cursor, arena, {.watch = watcher()});
  } catch (const Error& error) {
    report_finding(options_, {Finding::Kind::unread, {}, error.what()});
  }
  report(arena);
}

void Audit::suspect_bytes_in(Arena& arena) {
  std::unordered_set<const Bytes*> seen;
  for (const Value& node : arena.nodes()) {
    const auto* blob = node.as<Value::Blob>();
    if (blob == nullptr || !seen.insert(blob->data.get()).second) continue;
    const std::string head = read_string(*blob->data, 0, kMagicBytes);
    if (pickle::starts_with_protocol(head) || pickle::starts_like_old_pickle(head) ||
        looks_like_zip(head)) {
      suspects_.push_back(blob->data);
    }
  }
}

Audit::Uses Audit::read_suspects(const std::string& file) {
  Uses found;
  while (!suspects_.empty()) {
    if (effort_ > options_.limits.objects) {
      const Error error =
          over_limit(file, "it nests too many pickles", options_.limits, &Limits::objects);
      report_finding(options_, {Finding::Kind::unread, {}, error.what()});
      break;
    }
    const Source source{file, std::move(suspects_.back())};
    suspects_.pop_back();
    try {
      if (looks_like_zip(read_string(*source.bytes, 0, kMagicBytes))) {
        suspect_members(source);
      } else {
        try_pickles(source, found);
      }
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;  // Any other means that it is something else.
    }
  }
  return found;
}

void Audit::suspect_members(const Source& zip) {
  effort_ += kEffortOfAnArchive;
  for (const auto& [name, bytes] : read_zip(zip, options_.limits)) {
    ++effort_;
    // torch finds its members in any case of letters.
    const std::string extension = extension_of(name);
    if (extension == ".pkl" || extension == ".pt") suspects_.push_back(bytes);
  }
}

// Reads pickles for as long as there are any. Text may look like an import by chance, so of one
// that breaks off, only the calls count.
void Audit::try_pickles(const Source& source, Uses& found) {
  Limits limits = options_.limits;
  const bool is_plainly_a_pickle =
      pickle::starts_with_protocol(read_string(*source.bytes, 0, kMagicBytes));
  if (!is_plainly_a_pickle) limits.objects = std::min(limits.objects, kMostObjectsOnSuspicion);
  Arena arena(source.name, limits);
  Cursor cursor(source, "a nested pickle");
  for (bool whole = true; whole && cursor.remaining() > 0;) {
    Uses uses;
    try {
      pickle::read(cursor, arena,
                   {.persistent_load = [](Value* id) { return id; }, .watch = watching(uses)});
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      // Python has no such limit, and would go on to whatever comes next.
      if (error.kind() == Error::Kind::limit && is_plainly_a_pickle) {
        report_finding(options_, {Finding::Kind::unread, {}, error.what()});
      }
      whole = false;
    }
    for (const auto& [name, use] : uses) {
      if (use.calls > 0) found[name] = use;
      if (whole) found.try_emplace(name, use);
    }
  }
  effort_ += kEffortOfALook + arena.nodes().size();
  suspect_bytes_in(arena);
}

void Audit::report(const Uses& uses, std::string_view where) const {
  for (const auto& [name, use] : uses) {
    const Standing standing = use.reached || use.changed ? Standing::unknown : standing_of(name);
    // An unpickler that is passed around may be called where we do not see its argument.
    if (standing == Standing::data ||
        (standing == Standing::unpickler && use.calls == use.mentions)) {
      continue;
    }
    Finding finding{Finding::Kind::code, name, {}};
    if (standing == Standing::framework) finding.kind = Finding::Kind::framework_code;
    if (name.starts_with(kScriptPrefix)) finding.name = without_mangling(name);
    const std::string_view unchanged = use.calls > 0 ? "called" : "imported";
    finding.what = fmt::format("{} {}", use.changed ? "changed" : unchanged, where);
    report_finding(options_, std::move(finding));
    // Such a name starts as one package's and may end in any other, so no glob for it is enough.
    if (use.reached) {
      report_finding(options_, {Finding::Kind::code, "builtins.getattr",
                                fmt::format("in effect called {}, for a dotted name", where)});
    }
  }
}

}  // namespace anyweights::python
