// What numpy.savez writes: a zip archive with one .npy file for each array.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "codecs/packing.h"
#include "codecs/zip_writer.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/writing.h"
#include "formats/numpy/header.h"
#include "formats/numpy/numpy.h"

namespace anyweights::numpy {
namespace {

constexpr std::size_t kLargestRank = 64;

std::string header_of(const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::string_view kVersion("\1\0", 2);
  if (tensor.shape.size() > kLargestRank) {
    throw unsupported("tensor " + quote(tensor.name), "has more dimensions than NumPy allows");
  }
  std::string shape;
  for (const std::uint64_t dimension : tensor.shape) shape += fmt::format("{}, ", dimension);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 info(tensor.dtype).block_bytes == 1 ? '|' : '<',
                                 python::code_of(tensor.dtype), shape);
  std::string header = std::string(kMagic).append(kVersion);
  text.append(-(header.size() + sizeof(std::uint16_t) + text.size() + 1) % kAlignment, ' ') += '\n';
  append_number<std::uint16_t>(header, text.size());
  return header + text;
}

// A name is a path in the archive, which tools would change, or follow out of their folder.
void check_name(const std::string& name) {
  if (leaves_its_folder(name + ".npy") || name.starts_with("./") ||
      name.find('\\') != std::string::npos) {
    throw unsupported("the name " + quote(name), "is not a path that an .npz file should hold",
                      "change it, as with " + option("rename", "^/=") + ".");
  }
}

}  // namespace

bool holds(DType dtype) { return !python::code_of(dtype).empty(); }

Output write_archive(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options) {
  refuse_tied_once(options, ".npz");
  if (options.max_shard_size != 0) {
    throw misuse(".npz has no shards", "leave out " + option("max-shard-size") + ".");
  }
  std::vector<ZipMember> members;
  for (const Tensor& tensor : checkpoint.tensors) {
    check_name(tensor.name);
    members.push_back(
        {tensor.name + ".npy", {own_bytes(header_of(tensor)), tensor.data}, tensor.name});
  }
  Output output;
  output.files.push_back(lay_out_zip(
      join_path(destination.folder, destination.stem + destination.extension), members));
  note_lost_metadata(checkpoint, output);
  return output;
}

}  // namespace anyweights::numpy
