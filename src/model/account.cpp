#include "model/account.h"

#include <algorithm>
#include <set>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "model/folder.h"

namespace anyweights {
namespace {

bool may_hold_weights(const std::string& member) {
  constexpr std::string_view kDocuments =
      ".csv .gif .html .ipynb .jpeg .jpg .jsonl .log .pdf .png .sh .svg .toml .tsv .webp";
  const std::string name = base_name(member);
  const std::string extension = extension_of(name);
  return !name.starts_with('.') && !is_sidecar(name) && !name.starts_with("events.out.tfevents") &&
         name != "checkpoint" && (extension.empty() || !has_word(kDocuments, extension));
}

// It looks no deeper, since a folder of data may be vast.
bool may_hold_weights(const Folder& folder) {
  try {
    return std::ranges::any_of(folder.list(),
                               [](const auto& name) { return may_hold_weights(name); }) ||
           !folder.subfolders().empty();
  } catch (const Error&) {
    return true;  // It may not be listed.
  }
}

}  // namespace

std::optional<std::string> weights_named_by_config(const Directory& directory,
                                                   const Limits& limits) {
  if (!directory.contains(kConfigFile)) return std::nullopt;
  try {
    const Json named = Json(directory.open(kConfigFile), limits)[kWeightsKey];
    return named.text() ? std::optional<std::string>(named.text()) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    return std::nullopt;  // transformers would load nothing by it.
  }
}

std::vector<std::string> possible_weights_in(const Directory& directory) {
  std::vector<std::string> names = directory.list();
  std::erase_if(names, [](const std::string& name) { return !may_hold_weights(name); });
  if (const auto* folder = dynamic_cast<const Folder*>(&directory)) {
    for (const std::string& name : folder->subfolders()) {
      if (name.starts_with('.') || name == "__MACOSX" || name == "__pycache__") continue;
      if (may_hold_weights(*folder->subfolder(name))) names.push_back(name + "/");
    }
  }
  return names;
}

void account_for(const Directory& directory, Checkpoint& model) {
  // The subfolders that a part lies in count as read, as "data/" does for "data/0".
  std::set<std::string> read;
  for (const std::string& file : model.files) read.insert({file, parent_of(file)});
  std::vector<std::string> names = possible_weights_in(directory);
  std::erase_if(names,
                [&](const auto& name) { return read.contains(join_path(directory.name(), name)); });
  if (names.empty()) return;

  model.notes.add_loss(kFilesNotRead, "did not read " + quote_some(names, 8) +
                                          ", beside the model. Each may hold other weights.");
  const auto adapter = std::ranges::find_if(
      names, [](const std::string& name) { return base_name(name).starts_with("adapter_model."); });
  if (adapter != names.end()) {
    model.notes.add_loss(
        "adapter_not_applied",
        quote(*adapter) +
            " is an adapter, and it is not applied: these are the weights of its base.");
  }
  model.passed_over.insert(model.passed_over.end(), names.begin(), names.end());
}

void drop_macos_metadata(Archive::Members& members) {
  std::erase_if(
      members, [](const auto& member) { return is_macos_metadata({member.first, member.second}); });
}

}  // namespace anyweights
