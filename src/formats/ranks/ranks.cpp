#include "formats/ranks/ranks.h"

#include "codecs/zip.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/torch/layouts.h"
#include "io/prefetch.h"

namespace anyweights::ranks {

Value* read_saved(const Source& file, torch::Rebuilder& rebuilder, Checkpoint& model) {
  const std::string head = read_string(*file.bytes, 0, kHeadBytes);
  model.files.push_back(file.name);
  if (torch::looks_like_legacy_stream(head)) return torch::read_legacy_stream(file, rebuilder);
  if (!looks_like_zip(head)) {
    throw damaged(file.name, "it does not start as the files of torch.save do",
                  "the save or the copy may not have finished.");
  }
  const Archive::Members members = read_zip(file, rebuilder.arena().limits());
  for (const auto& member : members) model.members.push_back(member.second);
  return torch::read_saved_zip(Archive(file.name, members), rebuilder);
}

void visit_files(
    const Directory& directory, const RankFiles& members, const OpenOptions& options,
    Checkpoint& model,
    const std::function<void(std::uint64_t, const std::string&, const Value*, Arena&)>& use) {
  std::vector<std::string> names;
  names.reserve(members.size());
  for (const auto& entry : members) names.push_back(entry.second);
  directory.expect(names);
  std::vector<Source> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(directory.open(name));
  if (!files.empty() && files.front().bytes->traits().remote)
    prefetch(files.size(), [&](std::size_t i) { read_zip(files[i], options.limits); });

  auto file = files.begin();
  for (const auto& entry : members) {
    Arena arena(file->name, options.limits);
    python::Audit audit(options);
    torch::Rebuilder rebuilder(arena, options.on_finding ? &audit : nullptr);
    const Value* root = read_saved(*file, rebuilder, model);
    audit.report(arena);
    use(entry.first, file->name, root, arena);
    ++file;
  }
}

}  // namespace anyweights::ranks
