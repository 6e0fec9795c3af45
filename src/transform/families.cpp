#include <algorithm>

#include "anyweights/convert.h"
#include "llm/architectures.h"

namespace anyweights {

std::vector<GgufFamily> gguf_families() {
  std::vector<GgufFamily> list;
  const auto add = [&](std::string_view model_type, const llm::Architecture& text) -> GgufFamily& {
    const auto found = std::ranges::find(list, model_type, &GgufFamily::model_type);
    GgufFamily& family =
        found != list.end() ? *found : list.emplace_back(GgufFamily{std::string(model_type), {}});
    family.architectures.emplace_back(text.gguf_name);
    return family;
  };
  for (const llm::Architecture& text : llm::families().texts) {
    add(text.model_type, text);
    for (const std::string_view other : llm::words_of(text.other_types)) add(other, text);
  }
  for (const llm::Multimodal& whole : llm::families().multimodals) {
    const auto& tower = whole.tower;
    const std::string_view projector = tower ? tower->gguf_name : "";
    for (const std::string_view type : llm::words_of(whole.text_types))
      add(whole.model_type, *llm::architecture_of_type(type)).projector = projector;
  }
  std::ranges::sort(list, {}, &GgufFamily::model_type);
  return list;
}

}  // namespace anyweights
