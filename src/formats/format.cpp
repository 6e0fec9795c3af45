#include "formats/format.h"

#include <array>

#include "formats/safetensors/safetensors.h"
#include "formats/torch/torch.h"

namespace anyweights {

std::span<const Format> all_formats() {
  // safetensors starts with a length, which may look like any magic number, so it is asked first.
  static const std::array formats = {
      safetensors::format(),
      torch::exported_format(),
      torch::script_format(),
      torch::checkpoint_format(),
  };
  return formats;
}

std::vector<FormatInfo> formats() {
  std::vector<FormatInfo> infos;
  for (const Format& format : all_formats()) infos.push_back(format.info);
  return infos;
}

std::string_view version() { return ANYWEIGHTS_VERSION; }

void report_fault(Checkpoint& checkpoint, const OpenOptions& options, Error fault) {
  if (!options.tolerate_damage) throw std::move(fault);
  checkpoint.faults.push_back(std::move(fault));
}

}  // namespace anyweights
