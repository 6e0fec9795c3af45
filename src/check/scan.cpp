// `open` looks for the one model in a folder or an archive, and passes over the rest. A scan may
// pass over nothing, so it does its own walking.

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <set>
#include <tuple>

#include "anyweights/check.h"
#include "anyweights/remote.h"
#include "check/allowances.h"
#include "check/scan_texts.h"
#include "codecs/json.h"
#include "codecs/tar.h"
#include "codecs/zip.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/python_objects/audit.h"
#include "io/compression.h"
#include "io/file_system.h"
#include "model/account.h"
#include "model/detect.h"

namespace anyweights {
namespace {

using Verdict = ScanReport::Verdict;

// The report on one path, as it grows.
class FileScan {
 public:
  FileScan(std::string path, const Limits& limits)
      : path_(std::move(path)),
        options_{limits, true, [this](Finding found) { findings_.insert(std::move(found)); }} {}
  FileScan(const FileScan&) = delete;
  FileScan& operator=(const FileScan&) = delete;

  // Whatever stops `work` has left something unread.
  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      add_unread(error);
    }
  }

  // Returns the files that the model is made of.
  template <class Read>
  std::vector<std::string> read(std::string_view format, const Read& read_model) {
    format_ = format;
    std::vector<std::string> files;
    attempt([&] {
      Checkpoint model = read_model(options_);
      format_ = model.format;
      for (const Error& fault : model.faults) add_unread(fault);
      std::set<std::string> causes;
      for (const Tensor& tensor : model.tensors) {
        const Error* absence = tensor.data->absence();
        if (absence == nullptr || absence->kind() != Error::Kind::corrupt) continue;
        if (causes.insert(absence->what()).second) add_unread(about_tensor(tensor.name, *absence));
      }
      std::ranges::move(warnings_on_metadata(model.metadata), std::back_inserter(warnings_));
      files = std::move(model.files);
      // Any file of a TensorFlow model leads to it, and the first listed stands for it best.
      if (std::ranges::count(files, path_) > 0) path_ = files.front();
    });
    return files;
  }

  void look_for_disguised_pickles(const Source& source) {
    std::set<std::string> known;
    for (const Finding& finding : findings_) known.insert(finding.name);
    const OpenOptions options{options_.limits, true, [&](Finding found) {
                                if (found.name.empty() || !known.contains(found.name)) {
                                  findings_.insert(std::move(found));
                                }
                              }};
    attempt([&] { python::Audit(options).report_disguised(source); });
  }

  void look_at_text(const ModelFile& file) {
    report_pickles_in_json(file, options_);
    std::ranges::move(warnings_on_sidecar(file, options_.limits), std::back_inserter(warnings_));
  }

  // A file that is no model and raises no alarm gets no report.
  void close(ScanResults& results) const {
    for (const Note& warning : warnings_) results.warnings.push_back({path_, warning});
    if (format_.empty() && findings_.empty()) return;
    results.reports.push_back({path_, format_, {findings_.begin(), findings_.end()}});
  }

 private:
  void add_unread(const Error& error) {
    findings_.insert({Finding::Kind::unread, {}, error.what()});
  }

  std::string path_;
  std::string format_;
  std::set<Finding> findings_;
  std::vector<Note> warnings_;
  OpenOptions options_;
};

// Where a file lies, which decides what it means if no format takes it.
struct Surroundings {
  bool in_model = false;  ///< Models of many files have some that are nothing by themselves.
  int wrappers = 0;
  UnpackBudget budget{};
};

class Scanner {
 public:
  explicit Scanner(const ScanOptions& options)
      : limits_(options.limits), execution_(options.execution), files_(options.session) {}

  ScanResults scan(const std::string& given, bool allow_empty) {
    const StopCheck check([this] {
      if (execution_.progress) execution_.progress(0, 0);
    });
    const std::string path = files_.resolve(given);
    if (files_.is_folder(path)) {
      const std::shared_ptr<const Folder> folder = files_.folder(path);
      folder->require_listing();
      walk(*folder, {});
    } else {
      scan_named(path, given);
    }
    note_unknown_files(path);
    std::vector<ScanReport>& reports = results_.reports;
    if (reports.empty() && !allow_empty) {
      throw unsupported(path, "holds no model that this version reads",
                        "`anyweights formats` lists the formats. With " + option("allow-empty") +
                            ", this is no error.");
    }
    std::ranges::stable_sort(reports, {}, &ScanReport::path);
    const auto repeats = std::ranges::unique(reports, {}, [](const ScanReport& report) {
      return std::tie(report.path, report.format, report.findings);
    });
    reports.erase(repeats.begin(), repeats.end());
    return std::move(results_);
  }

 private:
  // What the user names must be a model. It may be one that only `open` knows, such as an index.
  void scan_named(const std::string& path, const std::string& given) {
    const auto open_path = [&](OpenOptions options) {
      options.session = files_.session();
      return open(given, options);
    };
    FileScan current(path, limits_);
    if (files_.is_missing(path)) {
      open_path({limits_, true});  // Throws, unless it is the prefix of a checkpoint's files.
      current.read({}, open_path);
      current.close(results_);
      return;
    }
    const std::shared_ptr<const Folder> folder = files_.folder(parent_of(path));
    ModelFile file = ModelFile::alone(files_.open(path));
    file.directory = folder.get();
    file.member = base_name(path);
    current.attempt([&] {
      if (!scan_content(file, {}, current)) current.read({}, open_path);
    });
    current.look_for_disguised_pickles(file);
    current.close(results_);
  }

  void scan_member(const Directory& directory, const std::string& member,
                   const Surroundings& around) {
    if (execution_.progress) execution_.progress(0, 0);  // A chance to stop.
    FileScan current(join_path(directory.name(), member), limits_);
    current.attempt([&] {
      const ModelFile file = ModelFile::in(directory, member);
      if (!is_macos_metadata(file) && !is_mere_part(file) && !scan_content(file, around, current)) {
        scan_other(file, around, current);
      }
      current.look_for_disguised_pickles(file);
      current.look_at_text(file);
    });
    current.close(results_);
  }

  // For a file that is no model that we read, and holds none.
  void scan_other(const ModelFile& file, const Surroundings& around, FileScan& current) {
    if (auto archive = identify_foreign_archive(file.name, file.head)) throw Error(*archive);
    if (around.in_model || looks_like_json_object(file.head)) return;
    if (has_model_extension(file.member)) {
      current.read({}, [&](const auto& options) { return open(file.bytes, file.name, options); });
    } else if (may_hold_weights(file.member) && wrapper_of(file) == Wrapper::none &&
               std::ranges::any_of(file.head, [](char c) { return c >= 0 && c < '\t'; })) {
      unknown_.push_back(file.name);
    }
  }

  // The model that a file is a part of may come after it.
  void note_unknown_files(const std::string& path) {
    std::erase_if(unknown_, [&](const std::string& name) { return covered_.contains(name); });
    if (unknown_.empty()) return;
    results_.warnings.push_back(
        {path,
         {kFilesNotRead, "these are no pickles, and in no format that this version reads: " +
                             quote_some(unknown_, 8) + "."}});
  }

  // A model may name any file as its data. That must not excuse one that is something by itself.
  bool is_mere_part(const ModelFile& file) const {
    if (audited_.contains(file.name)) return true;
    return covered_.contains(file.name) && format_of_file(ModelFile::alone(file)) == nullptr &&
           wrapper_of(file) == Wrapper::none;
  }

  // Returns whether the file is a model or holds one.
  bool scan_content(const ModelFile& file, Surroundings around, FileScan& current) {
    if (const Format* format = format_of_file(file)) {
      cover(*format, current.read(format->info.name, [&](const auto& options) {
        return format->read_file(file, options);
      }));
      return true;
    }
    const Wrapper wrapper = wrapper_of(file);
    if (wrapper == Wrapper::none) return false;
    const bool zip = wrapper == Wrapper::zip;
    check_archive_depth(file.name, ++around.wrappers);
    around.budget = around.budget.entering(file, limits_);
    if (wrapper == Wrapper::compression) {
      const ModelFile content = unpacked(file, limits_, around.budget);
      const bool found = scan_content(content, around, current);
      current.look_for_disguised_pickles(content);
      return found;
    }
    Archive::Members members = zip ? read_zip(file, limits_) : read_tar(file);
    if (zip) drop_macos_metadata(members);
    around.budget.spend(file, members);
    const Archive archive(file.name, std::move(members));
    if (const Format* format = read_as_model(archive, current)) {
      around.in_model = true;
      for (const auto& member : archive.unopened()) {
        if (!is_graph_member(*format, member.first)) scan_member(archive, member.first, around);
      }
      return true;
    }
    if (auto foreign = identify_foreign_model(archive))
      current.attempt([&] { throw Error(*foreign); });
    const std::size_t before = results_.reports.size();
    const std::vector<std::string> names = archive.list();
    archive.expect(names);
    for (const std::string& member : names) scan_member(archive, member, around);
    return results_.reports.size() > before;
  }

  // Returns its format, or null if it is no model as a whole.
  const Format* read_as_model(const Directory& directory, FileScan& current) {
    const Format* format = format_of_directory(directory);
    if (format == nullptr) return nullptr;
    cover(*format, current.read(format->info.name, [&](const OpenOptions& options) {
      return format->read_directory(directory, options);
    }));
    return format;
  }

  void cover(const Format& format, const std::vector<std::string>& files) {
    covered_.insert(files.begin(), files.end());
    const auto is_scanned_whole = format.shards.is_scanned_whole;
    for (const std::string& part : files) {
      if (is_scanned_whole != nullptr && is_scanned_whole(part)) audited_.insert(part);
    }
  }

  void walk(const Folder& folder, Surroundings around) {
    const std::vector<std::string> members = folder.list();
    folder.expect(members);
    FileScan current(folder.name(), limits_);
    current.attempt([&] { around.in_model |= read_as_model(folder, current) != nullptr; });
    current.close(results_);
    for (const std::string& member : members) scan_member(folder, member, around);

    for (const std::string& name : folder.subfolders()) {
      if (name == ".git") continue;
      const std::string path = join_path(folder.name(), name);
      FileScan below(path, limits_);
      below.attempt([&] {
        if (std::error_code unknown; !std::filesystem::is_symlink(path, unknown)) {
          walk(*folder.subfolder(name), around);
        } else if (folder.leads_outside(name)) {
          throw unsupported(path, "is a link to another folder, which a scan does not follow");
        }
      });
      below.close(results_);
    }
  }

  const Limits& limits_;
  const Execution& execution_;
  FileSystem files_;
  ScanResults results_;
  std::vector<std::string> unknown_;
  std::set<std::string> covered_;  // Files that were read as a part of some model.
  std::set<std::string> audited_;  // Those that are archives end to end, each of which was read.
};

}  // namespace

Verdict ScanReport::verdict() const {
  if (std::ranges::count(findings, Finding::Kind::unread, &Finding::kind) > 0) {
    return Verdict::not_read_in_full;
  }
  if (!findings.empty()) return Verdict::would_run_code;
  return allowed.empty() ? Verdict::data_only : Verdict::allowed;
}

std::string_view name_of(Finding::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"code", "framework_code", "unread"});
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(Verdict verdict) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"data only", "would run code", "could not be read in full", "allowed"});
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::vector<ScanReport> scan(const std::string& path, const Limits& limits,
                             const Execution& execution,
                             const std::shared_ptr<RemoteSession>& session) {
  return scan_with(path, {.limits = limits, .execution = execution, .session = session}).reports;
}

ScanResults scan_with(const std::string& path, const ScanOptions& options) {
  ScanResults results = Scanner(options).scan(path, options.allow_empty);
  for (ScanReport& report : results.reports) apply_allowances(report, options);
  return results;
}

}  // namespace anyweights
