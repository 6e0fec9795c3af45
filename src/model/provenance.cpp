#include "model/provenance.h"

#include <filesystem>

#include "anyweights/remote.h"
#include "core/text.h"
#include "io/paths.h"

namespace anyweights {

void record_step(Checkpoint& model, const std::string& step) {
  const auto append = [&](Metadata& metadata) {
    const std::string* before = metadata.find(kProvenanceKey);
    const bool has_steps = before != nullptr && before->ends_with("}]");
    metadata.set(kProvenanceKey, (has_steps ? without_end(*before, "]") + "," : "[") + step + "]");
  };
  append(model.metadata);
  for (ModelPart& part : model.parts) append(part.metadata);
}

std::string public_name(const std::string& path) {
  if (is_url(path)) return without_secrets(path);
  std::error_code error;
  auto whole = std::filesystem::absolute(path, error).lexically_normal();
  if (!whole.has_filename()) whole = whole.parent_path();
  // In a Hugging Face cache: models--OWNER--NAME/snapshots/COMMIT.
  const std::string repository = whole.parent_path().parent_path().filename();
  const bool is_cached =
      whole.parent_path().filename() == "snapshots" && repository.starts_with("models--");
  return as_utf8(is_cached ? repository.substr(repository.rfind("--") + 2)
                           : whole.filename().string());
}

}  // namespace anyweights
