#include "jobs/shared_conversion.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "core/errors.h"
#include "io/directory.h"
#include "io/remote.h"

namespace anyweights {
namespace {

using Texts = std::vector<std::string>;

// The bindings name every field, so that one that is added cannot be forgotten here.
std::string spelled(const ConvertOptions& options) {
  const auto& [open, selection, dtype, skip_unsupported, save, dequantize, gguf, into, salvage] =
      options;
  const auto& [root, select, exclude, rename] = selection;
  const auto& [quantize, pure, tensor_types, imatrix, pre_tokenizer] = gguf;
  Texts renames;
  for (const auto& [pattern, text] : rename) renames.push_back(pack(Texts{pattern, text}));
  Texts types;
  for (const auto& [glob, type] : tensor_types) {
    types.push_back(pack(Texts{glob, std::string(info(type).name)}));
  }
  const std::string flags = fmt::format("{} {} {} {} {} {} {} {}", dtype ? info(*dtype).name : "",
                                        skip_unsupported, dequantize, salvage, pure,
                                        imatrix.empty(), save.checksum, save.tied == Tied::once);
  return pack(Texts{flags, root, pack(select), pack(exclude), pack(renames), quantize, pack(types),
                    pre_tokenizer});
}

// No program can write to a file and keep its ctime. One that has changed since `started` may no
// longer be what was opened.
std::optional<std::string> stamp_of(const std::string& path, std::timespec started) {
  if (is_url(path)) {
    const std::string version = remote::version_of(path);
    return version.empty() ? std::nullopt : std::optional(version);
  }
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const auto [seconds, nanoseconds] = status.st_ctim;
  if (std::tie(seconds, nanoseconds) > std::tie(started.tv_sec, started.tv_nsec)) return {};
  return fmt::format("{} {} {}.{} {}.{} {}", status.st_ino, status.st_size, seconds, nanoseconds,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, base_name(path));
}

}  // namespace

SharedConversion::SharedConversion(TeamSync& sync, const ConvertOptions& options)
    : sync_(sync), options_(options) {
  const IntoOptions& into = options.into;
  if (!into.model.empty() || into.match_dtypes || !into.external_data.empty() || into.inline_data) {
    throw misuse("a team cannot write into an existing model", "do that in one process.");
  }
  ::clock_gettime(CLOCK_REALTIME, &started_);
}

void SharedConversion::reads_from(const Checkpoint& model,
                                  const std::optional<std::string>& folder) {
  if (model.files.empty()) return;
  Texts paths = model.files;
  if (!options_.gguf.imatrix.empty()) paths.push_back(remote::Visit().enter(options_.gguf.imatrix));
  if (folder) {
    for (const std::string& name : Folder(*folder).list()) {
      if (name.ends_with("config.json")) paths.push_back(join_path(*folder, name));
    }
  }
  Texts stamps;
  for (const std::string& path : paths) {
    std::optional<std::string> stamp = stamp_of(path, started_);
    if (!stamp) return;
    stamps.push_back(std::move(*stamp));
  }
  input_ = pack(stamps);
}

void SharedConversion::write(const Output& output, const CastPlan* casts,
                             ConvertReport& report) const {
  std::map<std::string, std::uint64_t> told;
  const auto take_overflows = [&] {
    Texts fresh;
    if (casts == nullptr) return std::string();
    for (const auto& [name, count] : casts->overflows()) {
      const std::uint64_t more = count - std::exchange(told[name], count);
      if (more > 0) fresh.insert(fresh.end(), {name, std::to_string(more)});
    }
    return pack(fresh);
  };
  Teamwork done =
      write_together(output, options_.save, sync_, {spelled(options_), input_, take_overflows});
  report.files = std::move(done.files);

  // A tied tensor is cast, and counted, in each shard that has it.
  std::map<std::string, std::uint64_t> overflows;
  for (const std::string& remarks : done.remarks) {
    const Texts fields = unpack(remarks);
    for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
      overflows[fields[i]] = std::stoull(fields[i + 1]);
    }
  }
  for (const auto& [name, count] : overflows) report.overflows.push_back({name, count});
  report.notes.append(done.notes);
}

}  // namespace anyweights
