#include "llm/folder_reader.h"

#include <algorithm>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "io/file_system.h"
#include "model/provenance.h"

namespace anyweights::llm {

FolderReader::FolderReader(const Checkpoint& model)
    : weights_(model.files.empty() ? "" : base_name(model.files.front())),
      limits_(model.origin.limits) {
  if (model.folder) {
    folder_ = *model.folder;
  } else if (model.origin.kind == Origin::Kind::file && !model.files.empty()) {
    folder_ = ModelFolder(FileSystem(model.origin.session).folder(parent_of(model.files.front())));
  }
}

std::string FolderReader::path_of(const std::string& member) const {
  return join_path(folder_.source() != nullptr ? folder_.source()->name() : "", member);
}

std::vector<std::string> FolderReader::list(const std::string& subfolder) const {
  std::vector<std::string> names;
  const Folder* source = folder_.source();
  if (source != nullptr && std::ranges::count(source->subfolders(), subfolder) > 0) {
    names = source->subfolder(subfolder)->list();
  }
  for (const auto& change : folder_.changes()) {
    if (parent_of(change.first) == subfolder + "/") names.push_back(base_name(change.first));
  }
  return names;
}

Json FolderReader::json(const std::string& member) const {
  const Source source = open(member);
  return source.bytes ? Json(source, limits_) : Json();
}

std::optional<std::string> FolderReader::text(const std::string& member) const {
  const Source source = open(member);
  if (!source.bytes) return std::nullopt;
  if (!folder_.changes().contains(member) && folder_.source()->links_away(member, weights_)) {
    throw unsupported(source.name, "is a link out of the model's folder",
                      "if you trust it, put a copy of the file in the place of the link.");
  }
  const std::string raw = to_plain_utf8(read_text(source, limits_));
  if (!is_utf8(raw)) throw damaged(source.name, "it is not UTF-8 text", "save it as UTF-8.");
  std::string text;
  for (std::size_t i = 0; i < raw.size(); ++i) {
    if (raw[i] != '\r') {
      text += raw[i];
    } else if (raw[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

std::vector<std::string> FolderReader::lines(const std::string& member) const {
  const std::string all = text(member).value_or("");
  std::vector<std::string> lines;
  for (std::size_t at = 0; at < all.size() && lines.size() <= limits_.objects;) {
    const std::size_t end = std::min(all.find('\n', at), all.size());
    lines.push_back(all.substr(at, end - at));
    at = end + 1;
  }
  if (lines.size() > limits_.objects) {
    throw over_limit(path_of(member), "it has too many lines", limits_, &Limits::objects);
  }
  return lines;
}

std::string FolderReader::title() const {
  if (const std::string url = path_of(""); is_url(url)) {
    const std::string name = base_name(url.substr(0, url.size() - 1));
    return as_utf8(name.substr(0, name.find('@')));
  }
  return public_name(path_of("."));
}

}  // namespace anyweights::llm
