#include "check/diff_rest.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "anyweights/text.h"
#include "io/paths.h"
#include "io/pump.h"
#include "model/account.h"

namespace anyweights {
namespace {

// From the name of each run in a model to its hash, which is empty if it cannot be read.
std::multimap<std::string, std::string> hashes_of_runs(const Checkpoint& model,
                                                       const Execution& execution) {
  std::vector<Tensor> runs;
  for (const auto& [name, data, kind] : model.unread) {
    if (kind != UnreadBytes::Kind::beside) runs.push_back({name, DType::U8, {data->size()}, data});
  }
  const std::vector<std::string> hashes = sha256(runs, execution);
  std::multimap<std::string, std::string> by_name;
  for (std::size_t i = 0; i < runs.size(); ++i) by_name.emplace(runs[i].name, hashes[i]);
  return by_name;
}

// A conversion may move a run within the state, so one with no namesake may equal any such other.
std::set<std::string> runs_that_differ(const Checkpoint& a, const Checkpoint& b,
                                       const Execution& execution) {
  const std::array sides = {hashes_of_runs(a, execution), hashes_of_runs(b, execution)};
  std::map<std::pair<std::string, std::string>, std::array<std::vector<std::string>, 2>> alike;
  for (const std::size_t side : {0U, 1U}) {
    for (const auto& [name, hash] : sides.at(side)) {
      alike[{sides.at(1 - side).contains(name) ? "." + name : "", hash}].at(side).push_back(name);
    }
  }
  std::set<std::string> names;
  for (const auto& [key, owners] : alike) {
    if (owners[0].size() == owners[1].size() && !key.second.empty()) continue;
    for (const auto& some : owners) {
      for (const std::string& name : some) names.insert(name.empty() ? "all that they hold" : name);
    }
  }
  return names;
}

// What a model passed over. A subfolder has no bytes.
class FilesBeside {
 public:
  explicit FilesBeside(const Checkpoint& model) : model_(model) {
    for (const std::string& name : model.passed_over) files_.emplace(name, nullptr);
    for (const auto& [name, data, kind] : model.unread) {
      if (kind == UnreadBytes::Kind::beside) files_[name] = data;
    }
  }

  bool has(const std::string& name) const { return files_.contains(name); }

  // Null where reading it is impossible, or would be a download that nobody asked for.
  BytesPtr open(const std::string& name) const {
    BytesPtr bytes = files_.at(name);
    const bool is_costly = is_url(model_.path) && !is_adapter_file(name);
    if (is_costly || name.ends_with('/')) return nullptr;
    try {
      if (!bytes && model_.folder) bytes = model_.folder->find(name);
    } catch (const Error&) {
      return nullptr;
    }
    return bytes && bytes->absence() == nullptr ? bytes : nullptr;
  }

 private:
  const Checkpoint& model_;
  std::map<std::string, BytesPtr> files_;
};

}  // namespace

void compare_the_rest(const Checkpoint& a, const Checkpoint& b, const Execution& execution,
                      DiffReport& report) {
  const bool is_in_doubt = report.same();  // Or else no file beside them could change the verdict.
  std::set<std::string> different = runs_that_differ(a, b, execution);
  const FilesBeside of_a(a);
  const FilesBeside of_b(b);
  std::set<std::string> compared;
  for (const std::string& name : a.passed_over) {
    const BytesPtr first = is_in_doubt && of_b.has(name) ? of_a.open(name) : nullptr;
    const BytesPtr second = first ? of_b.open(name) : nullptr;
    if (!second) continue;
    compared.insert(name);
    if (!same_bytes(*first, *second, execution)) different.insert(name);
  }
  for (const Checkpoint* model : {&a, &b}) {
    for (const std::string& name : model->passed_over) {
      if (is_adapter_file(name) && of_a.has(name) != of_b.has(name)) {
        different.insert(name);
      } else if (!compared.contains(name)) {
        report.not_compared.push_back(join_path(model->path, name));
      }
    }
    for (const Note& note : notes_on_what_was_not_read(*model)) {
      report.notes.add(note.code(), printable(model->path) + ": " + note);
    }
  }
  report.other_bytes.assign(different.begin(), different.end());
}

}  // namespace anyweights
