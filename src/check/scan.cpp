// `open` looks for the one model in a folder or an archive, and passes over the rest. A scan may
// pass over nothing, so it does its own walking.

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <tuple>

#include "anyweights/check.h"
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
      for (const Tensor& tensor : model.tensors) {
        const Error* absence = tensor.data->absence();
        if (absence != nullptr && absence->kind() == Error::Kind::corrupt) add_unread(*absence);
      }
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

  // A file that is no model and raises no alarm gets no report.
  void close(std::vector<ScanReport>& reports) const {
    if (format_.empty() && findings_.empty()) return;
    reports.push_back({path_, format_, {findings_.begin(), findings_.end()}});
  }

 private:
  void add_unread(const Error& error) {
    findings_.insert({Finding::Kind::unread, {}, error.what()});
  }

  std::string path_;
  std::string format_;
  std::set<Finding> findings_;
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
  Scanner(const Limits& limits, const Execution& execution, FileSystem files)
      : limits_(limits), execution_(execution), files_(std::move(files)) {}

  std::vector<ScanReport> scan(const std::string& given) {
    const std::string path = files_.resolve(given);
    if (files_.is_folder(path)) {
      const std::shared_ptr<const Folder> folder = files_.folder(path);
      folder->require_listing();
      walk(*folder, {});
    } else {
      scan_named(path, given);
    }
    if (reports_.empty()) {
      throw unsupported(path, "holds no model that this version reads",
                        "`anyweights formats` lists the formats.");
    }
    std::ranges::stable_sort(reports_, {}, &ScanReport::path);
    const auto repeats = std::ranges::unique(reports_, {}, [](const ScanReport& report) {
      return std::tie(report.path, report.format, report.findings);
    });
    reports_.erase(repeats.begin(), repeats.end());
    return std::move(reports_);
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
      current.close(reports_);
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
    current.close(reports_);
  }

  void scan_member(const Directory& directory, const std::string& member,
                   const Surroundings& around) {
    if (execution_.progress) execution_.progress(0, 0);  // A chance to stop.
    FileScan current(join_path(directory.name(), member), limits_);
    current.attempt([&] {
      const ModelFile file = ModelFile::in(directory, member);
      if (!is_macos_metadata(file) && !is_mere_part(file) && !scan_content(file, around, current) &&
          !around.in_model && has_model_extension(member) && !looks_like_json_object(file.head)) {
        current.read({}, [&](const auto& options) { return open(file.bytes, file.name, options); });
      }
      current.look_for_disguised_pickles(file);
    });
    current.close(reports_);
  }

  // A model may name any file as its data. That must not excuse one that is something by itself.
  bool is_mere_part(const ModelFile& file) const {
    if (audited_.contains(file.name)) return true;
    return covered_.contains(file.name) && format_of_file(ModelFile::alone(file)) == nullptr &&
           !looks_like_zip(file.head) && !looks_like_tar(file.head) && !compression_of(file.head);
  }

  // Returns whether the file is a model or holds one.
  bool scan_content(const ModelFile& file, Surroundings around, FileScan& current) {
    if (const Format* format = format_of_file(file)) {
      const std::vector<std::string> files = current.read(
          format->info.name, [&](const auto& options) { return format->read_file(file, options); });
      cover(files);
      for (const std::string& part : files) {
        const auto is_scanned_whole = format->shards.is_scanned_whole;
        if (is_scanned_whole != nullptr && is_scanned_whole(part)) audited_.insert(part);
      }
      return true;
    }
    const bool zip = looks_like_zip(file.head);
    const bool tar = looks_like_tar(file.head);
    if (!zip && !tar && !compression_of(file.head)) return false;
    check_archive_depth(file.name, ++around.wrappers);
    around.budget = around.budget.entering(file, limits_);
    if (!zip && !tar) {
      const ModelFile content = unpacked(file, limits_, around.budget);
      const bool found = scan_content(content, around, current);
      current.look_for_disguised_pickles(content);
      return found;
    }
    Archive::Members members = zip ? read_zip(file, limits_) : read_tar(file);
    if (zip) drop_macos_metadata(members);
    around.budget.spend(file, members);
    const Archive archive(file.name, std::move(members));
    if (read_as_model(archive, current)) return true;
    const std::size_t before = reports_.size();
    for (const std::string& member : archive.list()) scan_member(archive, member, around);
    return reports_.size() > before;
  }

  bool read_as_model(const Directory& directory, FileScan& current) {
    const Format* format = format_of_directory(directory);
    if (format == nullptr) return false;
    cover(current.read(format->info.name, [&](const OpenOptions& options) {
      return format->read_directory(directory, options);
    }));
    return true;
  }

  void cover(const std::vector<std::string>& files) { covered_.insert(files.begin(), files.end()); }

  void walk(const Folder& folder, Surroundings around) {
    const std::vector<std::string> members = folder.list();
    folder.expect(members);
    FileScan current(folder.name(), limits_);
    current.attempt([&] { around.in_model |= read_as_model(folder, current); });
    current.close(reports_);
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
      below.close(reports_);
    }
  }

  const Limits& limits_;
  const Execution& execution_;
  FileSystem files_;
  std::vector<ScanReport> reports_;
  std::set<std::string> covered_;  // Files that were read as a part of some model.
  std::set<std::string> audited_;  // Those that are archives end to end, each of which was read.
};

}  // namespace

Verdict ScanReport::verdict() const {
  if (std::ranges::count(findings, Finding::Kind::unread, &Finding::kind) > 0) {
    return Verdict::not_read_in_full;
  }
  return findings.empty() ? Verdict::data_only : Verdict::would_run_code;
}

std::string_view name_of(Finding::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"code", "framework_code", "unread"});
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(Verdict verdict) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"data only", "would run code", "could not be read in full"});
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::vector<ScanReport> scan(const std::string& path, const Limits& limits,
                             const Execution& execution,
                             const std::shared_ptr<RemoteSession>& session) {
  return Scanner(limits, execution, FileSystem(session)).scan(path);
}

}  // namespace anyweights
