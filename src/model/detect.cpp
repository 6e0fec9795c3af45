#include "model/detect.h"

#include "codecs/tar.h"
#include "codecs/zip.h"
#include "codecs/zip_format.h"
#include "core/errors.h"
#include "io/compression.h"

namespace anyweights {

const Format* format_of_file(const ModelFile& file) {
  for (const Format& format : all_formats()) {
    if (format.probe_file != nullptr && format.probe_file(file)) return &format;
  }
  return nullptr;
}

const Format* format_of_directory(const Directory& directory) {
  for (const Format& format : all_formats()) {
    if (format.probe_directory != nullptr && format.probe_directory(directory)) return &format;
  }
  return nullptr;
}

ModelFile unpacked(const ModelFile& file, const Limits& limits, const UnpackBudget& around) {
  ModelFile content = ModelFile::alone(decompress(file, limits, around));
  content.directory = file.directory;
  content.member = file.member;
  return content;
}

void check_archive_depth(const std::string& file, int wrappers) {
  constexpr int kMostWrappers = 6;
  if (wrappers <= kMostWrappers) return;
  throw unsupported(file, "lies inside too many archives", "unpack it first.");
}

Wrapper wrapper_of(const ModelFile& file) {
  if (looks_like_zip(file.head)) return Wrapper::zip;
  if (looks_like_tar(file.head)) return Wrapper::tar;
  if (compression_of(file.head)) return Wrapper::compression;
  // Where looking at the end is costly, there must be a sign of a zip near the start.
  const Bytes::Traits traits = file.bytes->traits();
  const bool may_look = (!traits.remote && !traits.forward_only) ||
                        file.head.find(zip::signature::kLocalHeader) != std::string::npos;
  return may_look && ends_like_zip(*file.bytes) ? Wrapper::zip : Wrapper::none;
}

}  // namespace anyweights
