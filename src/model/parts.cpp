#include "model/parts.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>

#include "codecs/json.h"
#include "core/names.h"
#include "formats/format.h"
#include "model/folder.h"

namespace anyweights {
namespace {

// Each value is [library, class], or nulls for a part that the pipeline does without.
std::vector<ListedPart> pipeline_parts(const Json& index) {
  std::vector<ListedPart> parts;
  for (const auto& [key, value] : index.members()) {
    const std::vector<Json> words = value.items();
    if (key.starts_with('_') || words.size() < 2 || !words[1].text()) continue;
    const auto is_of_class = [&](std::string_view word) {
      return words[1].text().value_or("").find(word) != std::string_view::npos;
    };
    const bool is_network = std::ranges::any_of(std::array{"Model", "Autoencoder"}, is_of_class);
    parts.push_back({std::string(key) + "/", is_network});
  }
  return parts;
}

std::vector<ListedPart> sentence_transformer_parts(const Json& modules) {
  std::vector<ListedPart> parts;
  for (const Json& module : modules.items()) {
    const std::string_view path = module["path"].text().value_or("");
    const std::string_view type = module["type"].text().value_or("");
    parts.push_back({path.empty() ? "" : join_path(path, ""),
                     has_word("Transformer Dense LayerNorm", type.substr(type.rfind('.') + 1))});
  }
  return parts;
}

template <class Named>
void append_with_prefix(std::vector<Named>& to, std::vector<Named>& from,
                        const std::string& prefix) {
  for (Named& each : from) {
    each.name.insert(0, prefix);
    to.push_back(std::move(each));
  }
}

}  // namespace

std::vector<ListedPart> parts_listed_in(const Folder& folder, std::span<const std::string> members,
                                        const Limits& limits) {
  const bool is_pipeline = std::ranges::count(members, kPipelineFile) > 0;
  if (!is_pipeline && std::ranges::count(members, "modules.json") == 0) return {};
  std::vector<ListedPart> parts;
  try {
    parts = is_pipeline ? pipeline_parts(Json(folder.open(kPipelineFile), limits))
                        : sentence_transformer_parts(Json(folder.open("modules.json"), limits));
  } catch (const Error& error) {
    // Then the subfolders are named as not read. A pipeline has nothing else to open.
    if (is_pipeline || error.kind() == Error::Kind::io) throw;
  }
  std::set<std::string> seen;
  std::erase_if(parts, [&](const ListedPart& part) { return !seen.insert(part.folder).second; });
  return parts;
}

void absorb(Checkpoint& whole, const std::string& prefix, Checkpoint model) {
  if (whole.format.empty()) whole.format = model.format;
  append_with_prefix(whole.tensors, model.tensors, prefix);
  append_with_prefix(whole.unread, model.unread, prefix);
  for (const std::string& extra : model.extras) whole.extras.push_back(prefix + extra);
  for (const std::string& file : model.passed_over) whole.passed_over.push_back(prefix + file);
  std::ranges::move(model.files, std::back_inserter(whole.files));
  std::ranges::move(model.members, std::back_inserter(whole.members));
  std::ranges::move(model.faults, std::back_inserter(whole.faults));
  whole.notes.append(model.notes);
}

void add_part(Checkpoint& whole, const std::string& folder, Checkpoint part) {
  for (const Format& format : all_formats()) {
    for (const std::string_view key : format.write.own_keys) part.metadata.erase(key);
  }
  // The whole has the metadata that all of its parts agree on.
  if (whole.parts.empty()) whole.metadata = part.metadata;
  std::map<std::string_view, std::string_view> own;
  for (const Metadata::Entry& entry : part.metadata.entries) own.emplace(entry.key, entry.text);
  std::erase_if(whole.metadata.entries, [&](const Metadata::Entry& entry) {
    const auto found = own.find(entry.key);
    return found == own.end() || found->second != entry.text;
  });
  whole.parts.push_back(
      {folder, part.files.empty() ? "" : base_name(part.files.front()), part.metadata});
  absorb(whole, folder, std::move(part));
}

void narrow_to_part(Checkpoint& model, const std::string& prefix) {
  const auto part = std::ranges::find(model.parts, prefix, &ModelPart::folder);
  if (part != model.parts.end() && model.folder && model.folder->source() != nullptr) {
    const ModelFolder whole = std::exchange(
        *model.folder, ModelFolder(model.folder->source()->subfolder(without_end(prefix, "/"))));
    for (const auto& [name, content] : whole.changes()) {
      if (name.starts_with(prefix)) model.folder->set(name.substr(prefix.size()), content);
    }
    for (const std::string& name : whole.erased()) {
      if (name.starts_with(prefix)) model.folder->erase(name.substr(prefix.size()));
    }
    model.metadata = part->metadata;
    const std::string folder = join_path(model.folder->source()->name(), "");
    std::erase_if(model.files, [&](const std::string& file) { return !file.starts_with(folder); });
  }
  model.parts.clear();
}

std::vector<SplitPart> split_into_parts(const Checkpoint& model) {
  std::vector<SplitPart> pieces;
  std::map<std::string, std::size_t, std::less<>> places;
  std::vector<ModelPart> parts = model.parts;
  // The top comes last, as the file that readers open does.
  if (std::ranges::count(parts, "", &ModelPart::folder) == 0) parts.emplace_back();
  std::ranges::stable_partition(parts, [](const ModelPart& part) { return !part.folder.empty(); });
  for (ModelPart& part : parts) {
    Checkpoint piece;
    piece.path = model.path;
    piece.format = model.format;
    piece.origin = model.origin;
    piece.metadata = part.metadata;
    const std::string folder = join_path(model.path, part.folder);
    std::ranges::copy_if(model.files, std::back_inserter(piece.files),
                         [&](const std::string& file) { return parent_of(file) == folder; });
    for (const Metadata::Entry& entry : model.metadata.entries) piece.metadata.set(entry);
    places.emplace(part.folder, pieces.size());
    pieces.push_back({std::move(part), std::move(piece)});
  }
  for (Tensor tensor : model.tensors) {
    const auto found =
        places.find(std::string_view(tensor.name).substr(0, tensor.name.find('/') + 1));
    SplitPart& piece = found != places.end() ? pieces[found->second] : pieces.back();
    tensor.name.erase(0, piece.part.folder.size());
    piece.model.tensors.push_back(std::move(tensor));
  }
  std::erase_if(pieces, [](const SplitPart& piece) { return piece.model.tensors.empty(); });
  return pieces;
}

}  // namespace anyweights
