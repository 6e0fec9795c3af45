// The weights that lie beside a model: an optimizer's state, other formats, older checkpoints.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "check/verify.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "io/file_system.h"
#include "model/account.h"
#include "model/detect.h"

namespace anyweights {
namespace {

class RestOfFolder {
 public:
  RestOfFolder(const Checkpoint& model, const Execution& execution, bool finite,
               VerifyReport& report)
      : root_(join_path(model.path, "")),
        options_{.limits = model.origin.limits,
                 .tolerate_damage = true,
                 .session = model.origin.session},
        execution_(execution),
        finite_(finite),
        report_(report),
        covered_(model.files.begin(), model.files.end()) {}

  void walk(const Folder& folder, std::vector<std::string> members) {
    // An index stands for its shards.
    std::ranges::stable_partition(members,
                                  [](const auto& name) { return name.ends_with(kIndexSuffix); });
    for (const std::string& member : members) {
      if (!member.ends_with('/')) {
        check(join_path(folder.name(), member));
        continue;
      }
      const std::shared_ptr<const Folder> below =
          folder.subfolder(member.substr(0, member.size() - 1));
      if (std::error_code unknown; std::filesystem::is_symlink(below->name(), unknown)) {
        unchecked_.push_back(short_name(below->name()) + "/");
      } else if (format_of_directory(*below) != nullptr) {
        check(below->name());
      } else {
        walk(*below, possible_weights_in(*below));
      }
    }
  }

  void check_member(const UnreadBytes& member) {
    const std::string path = root_ + member.name;
    check(path, [&] { return open(member.data, path, options_); });
  }

  // A file such as an ONNX model's weights.bin is nothing by itself, and its model may come later.
  void finish() {
    for (const auto& [path, error] : failures_) {
      if (covered_.contains(path)) continue;
      const bool is_model =
          has_model_extension(path) || path.ends_with(kIndexSuffix) || is_folder(path);
      if (is_model && error.kind() == Error::Kind::corrupt) {
        report_.problems.push_back({{}, error.what(), error.hint()});
      } else {
        unchecked_.push_back(short_name(path));
      }
    }
    report_.notes.drop(kFilesNotRead);
    report_.notes.drop("other_variants");
    if (!sound_.empty()) {
      report_.notes.add("other_files_checked",
                        "also checked, and found sound: " + quote_some(sound_, 8) + ".");
    }
    if (!unchecked_.empty()) {
      report_.notes.add(
          "files_not_checked",
          "did not check what is no model that this version reads, or is a link to a folder: " +
              quote_some(unchecked_, 8) + ".");
    }
  }

 private:
  std::string short_name(const std::string& path) const { return path.substr(root_.size()); }

  void check(const std::string& path) {
    check(path, [&] { return open(path, options_); });
  }

  template <class Open>
  void check(const std::string& path, const Open& open_model) {
    if (covered_.contains(path)) return;
    Checkpoint model;
    try {
      model = open_model();
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
      failures_.emplace_back(path, error);
      return;
    }
    covered_.insert(model.files.begin(), model.files.end());
    const VerifyReport own = verify_model(model, execution_, finite_);
    if (own.ok()) sound_.push_back(short_name(path));
    // The report counts the tensors of the folder's model, so these are problems of whole files.
    for (const VerifyReport::Problem& problem : own.problems) {
      const std::string where =
          fmt::format("tensor {} of {}: ", quote(problem.tensor), printable(path));
      report_.problems.push_back(
          {{}, (problem.tensor.empty() ? "" : where) + problem.message, problem.hint});
    }
  }

  std::string root_;
  OpenOptions options_;
  const Execution& execution_;
  bool finite_;
  VerifyReport& report_;
  std::set<std::string> covered_;  // Files that were read as a part of some model.
  std::vector<std::pair<std::string, Error>> failures_;
  std::vector<std::string> sound_;
  std::vector<std::string> unchecked_;
};

}  // namespace

void verify_rest_of_folder(const Checkpoint& model, const Execution& execution, bool finite,
                           VerifyReport& report) {
  if (model.passed_over.empty()) return;
  RestOfFolder rest(model, execution, finite, report);
  std::set<std::string> in_archives;
  for (const UnreadBytes& member : model.unread) {
    if (member.kind != UnreadBytes::Kind::beside) continue;
    in_archives.insert(member.name);
    rest.check_member(member);
  }
  std::vector<std::string> in_folder = model.passed_over;
  std::erase_if(in_folder, [&](const std::string& name) { return in_archives.contains(name); });
  if (!in_folder.empty())
    rest.walk(*FileSystem(model.origin.session).folder(model.path), in_folder);
  rest.finish();
}

}  // namespace anyweights
