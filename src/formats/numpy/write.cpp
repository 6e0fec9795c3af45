// What numpy.savez writes: a zip archive with one .npy file for each array.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "codecs/packing.h"
#include "codecs/zip_writer.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/numpy/header.h"
#include "formats/numpy/numpy.h"
#include "formats/save.h"

namespace anyweights::numpy {
namespace {

using enum DType;
using Code = std::pair<DType, std::string_view>;

constexpr auto kCodes = std::to_array<Code>({
    {BOOL, "|b1"},
    {U8, "|u1"},
    {I8, "|i1"},
    {U16, "<u2"},
    {I16, "<i2"},
    {U32, "<u4"},
    {I32, "<i4"},
    {U64, "<u8"},
    {I64, "<i8"},
    {F16, "<f2"},
    {F32, "<f4"},
    {F64, "<f8"},
    {C64, "<c8"},
    {C128, "<c16"},
});

constexpr std::size_t kLargestRank = 64;

std::string header_of(const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::string_view kVersion("\1\0", 2);
  if (tensor.shape.size() > kLargestRank) {
    throw unsupported("tensor " + quote(tensor.name), "has more dimensions than NumPy allows");
  }
  std::string shape;
  for (const std::uint64_t dimension : tensor.shape) shape += fmt::format("{}, ", dimension);
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                  std::ranges::find(kCodes, tensor.dtype, &Code::first)->second, shape);
  std::string header = std::string(kMagic).append(kVersion);
  text.append(-(header.size() + sizeof(std::uint16_t) + text.size() + 1) % kAlignment, ' ') += '\n';
  append_number<std::uint16_t>(header, text.size());
  return header + text;
}

// A name is a path in the archive, which tools would change, or follow out of their folder.
void check_name(const std::string& name) {
  const std::string path = "/" + name;
  if (name.starts_with('/') || name.starts_with("./") || path.find("/../") != std::string::npos ||
      name.find_first_of(std::string_view("\\\0", 2)) != std::string::npos) {
    throw unsupported("the name " + quote(name), "is not a path that an .npz file should hold",
                      "change it, as with --rename '^/='.");
  }
}

}  // namespace

bool holds(DType dtype) { return std::ranges::count(kCodes, dtype, &Code::first) > 0; }

Output write_archive(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options) {
  refuse_tied_once(options, ".npz");
  if (options.max_shard_size != 0) {
    throw misuse(".npz has no shards", "leave out --max-shard-size.");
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
