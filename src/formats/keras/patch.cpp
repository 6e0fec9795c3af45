// New weights in an HDF5 file, or in a .keras file, which is a zip archive around one.

#include "formats/common/patch.h"

#include <algorithm>

#include "codecs/hdf5/chunks.h"
#include "codecs/hdf5/rewriting.h"
#include "codecs/packing.h"
#include "codecs/zip.h"
#include "codecs/zip_writer.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/keras/keras.h"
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

// With every member stored, its weights have a location. It lies in an unnamed file that answers to
// the same path.
BytesPtr uncompressed_archive(const Source& zip, const Limits& limits) {
  const std::string& path = zip.name;
  std::vector<ZipMember> members;
  for (const auto& [name, content] : read_zip(zip, limits)) {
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

// Makes the CRC of each member fit the splices in it. With `check_old`, the old CRC is compared
// first, so that the new one cannot vouch for damage in what is kept.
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

void finish_patch(Patch& patch) {
  for (const auto& [from, to] : patch.copies) {
    Splices& file = patch.revision.file(from);
    if (!file.touches(file.whole())) continue;
    if (patch.model.origin.archive == Origin::Archive::zip) {
      reseal_archive(file, from, patch.keeps_some_weights, patch.limits());
    } else if (hdf5::move_new_chunks(file, from, patch.limits()) > 0) {
      patch.notes.add(
          "chunks_uncompressed",
          printable(to) +
              " has grown: the new chunks of its compressed datasets are stored with no "
              "filter. h5repack compresses them again.");
    }
  }
}

}  // namespace

PatchHooks patch_hooks() { return {copy_model, finish_patch, uncompressed_archive}; }

}  // namespace anyweights::keras
