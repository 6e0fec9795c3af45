#include "formats/keras/archive.h"

#include <algorithm>

#include "codecs/hdf5/chunks.h"
#include "codecs/packing.h"
#include "codecs/zip.h"
#include "codecs/zip_writer.h"
#include "core/errors.h"
#include "io/file.h"
#include "io/pump.h"
#include "io/spool.h"

namespace anyweights::keras {
namespace {

// Such chunks would have to move to the end of the member.
bool has_new_filtered_chunks(const Splices& archive, Splices::Range member, const std::string& path,
                             const Limits& limits) {
  const BytesPtr content = subrange(archive.source(), member.offset, member.size);
  const std::uint64_t start = member.offset + hdf5::find_superblock(*content).value_or(0);
  return std::ranges::any_of(hdf5::walk({path, content}, limits), [&](const hdf5::Object& object) {
    const auto grid = object.dataset ? object.dataset->grid : nullptr;
    return grid && !grid->filters.empty() &&
           std::ranges::any_of(grid->chunks, [&](const hdf5::Chunk& chunk) {
             return archive.touches({start + chunk.address, chunk.size});
           });
  });
}

}  // namespace

BytesPtr uncompressed_archive(const std::string& path, const Limits& limits) {
  std::vector<ZipMember> members;
  for (const auto& [name, content] : read_zip(open_file(path), limits)) {
    members.push_back({name, {content}});
  }
  OutputFile archive = lay_out_zip(path, members);
  std::ranges::stable_sort(archive.parts, {}, &OutputFile::Part::offset);
  Spool spool(path);
  for (const OutputFile::Part& part : archive.parts) {
    for_each_piece(*part.data, [&](std::uint64_t offset, std::span<const std::byte> piece) {
      if (part.crc) part.crc->add(offset, piece);
      spool.append(piece);
    });
    part.data->verify();
  }
  spool.flush();
  return std::move(spool).finish(false);
}

void reseal_archive(Splices& archive, const std::string& path, bool check_old,
                    const Limits& limits) {
  for (const ZipSeal& seal : read_zip_seals({path, archive.source()}, limits)) {
    const Splices::Range range{seal.offset, seal.content->size()};
    if (!archive.touches(range)) continue;
    if (has_new_filtered_chunks(archive, range, path, limits)) {
      throw unsupported(path, "holds compressed datasets, which cannot grow within an archive",
                        "unzip it, and give the folder.");
    }
    if (check_old) seal.content->verify();
    const auto crc = archive.checksum(range, RunningCrc::Kind::crc32);
    for (const std::uint64_t offset : seal.crc_offsets) {
      archive.replace({offset, sizeof(std::uint32_t)}, late_part(0, sizeof(std::uint32_t), [crc] {
                        std::string field;
                        append_number<std::uint32_t>(field, crc->value());
                        return field;
                      }));
    }
  }
}

}  // namespace anyweights::keras
