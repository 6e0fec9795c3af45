#include "formats/format.h"

#include <algorithm>
#include <sstream>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/coreml/coreml.h"
#include "formats/dcp/dcp.h"
#include "formats/gguf/gguf.h"
#include "formats/jax/jax.h"
#include "formats/keras/keras.h"
#include "formats/numpy/numpy.h"
#include "formats/onnx/onnx.h"
#include "formats/pickle/formats.h"
#include "formats/ranks/ranks.h"
#include "formats/runners/runners.h"
#include "formats/safetensors/safetensors.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/tensorrt/tensorrt.h"
#include "formats/tflite/tflite.h"
#include "formats/torch/torch.h"

namespace anyweights {

std::span<const Format> all_formats() {
  // safetensors starts with a length, which may look like any magic number, so it is asked first.
  static const std::vector<Format> formats = {
      safetensors::format(),
      gguf::format(),
      dcp::format(),
      pickle::skops_format(),
      torch::exported_format(),
      torch::script_format(),
      torch::checkpoint_format(),
      keras::format(),
      keras::hdf5_format(),
      tflite::format(),
      coreml::format(),
      numpy::array_format(),
      numpy::archive_format(),
      tensorrt::format(),
      pickle::plain_format(),
      pickle::joblib_format(),
      onnx::format(),
      tensorflow::checkpoint_format(),
      tensorflow::graph_format(),
      tensorflow::saved_model_format(),
      ranks::deepspeed_format(),
      ranks::fsdp_format(),
      jax::orbax_format(),
      jax::flax_format(),
      runners::ollama_format(),
      runners::llamafile_format(),
  };
  return formats;
}

const Format* find_format(std::string_view name) {
  const auto all = all_formats();
  const auto found =
      std::ranges::find(all, name, [](const Format& format) { return format.info.name; });
  return found != all.end() ? &*found : nullptr;
}

bool has_model_extension(const std::string& name) {
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return std::ranges::count(format.info.extensions, extension_of(name)) > 0;
  });
}

bool is_graph_member(const Format& format, const std::string& member) {
  std::istringstream globs{std::string(format.graph_members)};
  for (std::string glob; globs >> glob;) {
    if (matches_glob(glob, member)) return true;
  }
  return false;
}

const Format& default_format() { return all_formats().front(); }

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

void report_finding(const OpenOptions& options, Finding finding) {
  if (options.on_finding) options.on_finding(std::move(finding));
}

ModelFile ModelFile::alone(Source source) {
  std::string head = read_string(*source.bytes, 0, kHeadBytes);
  return {std::move(source), std::move(head), nullptr, {}};
}

ModelFile ModelFile::in(const Directory& directory, const std::string& member) {
  ModelFile file = alone(directory.open(member));
  file.directory = &directory;
  file.member = member;
  return file;
}

bool ModelFile::has_neighbour(const std::string& path) const {
  if (directory == nullptr) return false;
  return directory->contains(path.starts_with('/') ? path : parent_of(member) + path);
}

Source ModelFile::neighbour(const std::string& path) const {
  if (!has_neighbour(path)) {
    throw damaged(name, "it needs the file " + quote(path) + ", which is not beside it",
                  "a model of several files must be downloaded or copied whole.");
  }
  const std::string full = parent_of(member) + path;
  if (directory->links_away(full, member)) {
    throw unsupported(name, "needs " + quote(path) + ", which is a link out of its folder",
                      "if you trust it, put a copy of the file in the place of the link.");
  }
  return directory->open(full);
}

}  // namespace anyweights
