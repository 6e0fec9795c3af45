#include "codecs/ocdbt.h"

#include <algorithm>
#include <set>

#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/cursor.h"
#include "io/zstd.h"

namespace anyweights::ocdbt {
namespace {

constexpr std::string_view kManifestMagic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view kNodeMagic = "\x0c\xdb\x20\xde";
constexpr std::uint64_t kZstd = 1;
constexpr int kStatistics = 3;

using Column = std::vector<std::uint64_t>;

struct DataFile {
  std::string base;  // What the paths in a node of this file start with.
  std::string path;
};

struct Reference {
  DataFile file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class StoreReader {
 public:
  StoreReader(const OpenFile& open_file, const Limits& limits)
      : open_file_(open_file), limits_(limits) {}

  Archive::Members read(const Source& manifest) {
    constexpr std::uint64_t kIdBytes = 16;
    Cursor body = body_of(manifest, kManifestMagic);
    body.skip(kIdBytes);
    if (body.varint() != 0)
      throw unsupported(manifest.name, "keeps its versions in numbered files");
    column(body, 2);  // The most bytes in a value of a node, and in a node.
    body.skip(1);     // The arity of the tree of versions.
    if (body.varint() == kZstd) body.skip(sizeof(std::int32_t));
    const std::vector<DataFile> files = file_table(body, {});
    const std::uint64_t versions = body.varint();
    if (versions == 0) throw damaged(manifest.name, "it lists no version");
    column(body, versions);
    const auto height = static_cast<std::uint8_t>(body.view(versions).back());
    const Column ids = column(body, versions);
    const Column offsets = column(body, versions);
    const Column sizes = column(body, versions);
    const bool is_empty = sizes.back() == ~std::uint64_t{0};
    if (!is_empty)
      visit({file_at(files, ids.back(), body), offsets.back(), sizes.back()}, height, {});
    return std::move(values_);
  }

 private:
  // All that is kept of the tree's records draws on one allowance.
  void spend(std::uint64_t bytes, const std::string& file) {
    constexpr std::uint64_t kHeaders = 8;
    spent_ += bytes;
    if (spent_ / kHeaders > limits_.header_bytes)
      throw over_limit(file, "its tree is too large", limits_, &Limits::header_bytes);
  }

  Cursor body_of(const Source& record, std::string_view magic) {
    const std::string whole = read_text(record, limits_);
    Cursor cursor({record.name, own_bytes(whole)}, "a record of its tree");
    if (cursor.view(magic.size()) != magic)
      throw damaged(record.name, "no record of its tree starts where one should");
    const auto stated = cursor.number<std::uint64_t>();
    if (stated > whole.size()) throw cut_short(record.name, "a record of its tree lacks its end");
    const std::uint64_t version = cursor.varint();
    const std::uint64_t compression = cursor.varint();
    if (version != 0 || compression > kZstd)
      throw unsupported(record.name, "is in a newer version of OCDBT");
    const BytesPtr stored = cursor.lazy(std::max<std::uint64_t>(cursor.remaining(), 4) - 4);
    const auto covered = std::as_bytes(std::span(whole)).first(cursor.position());
    if (cursor.number<std::uint32_t>() != extend_crc32c(0, covered) && kComparesChecksums)
      throw damaged(record.name, "a record of its tree does not match its checksum");
    const BytesPtr body = compression == kZstd
                              ? own_bytes(zstd_content({record.name, stored}, limits_.header_bytes))
                              : stored;
    spend(body->size(), record.name);
    return {{record.name, body}, "a record of its tree"};
  }

  Column column(Cursor& body, std::uint64_t count) const {
    if (count > limits_.objects)
      throw over_limit(body.file(), "a node of its tree is too long", limits_, &Limits::objects);
    Column numbers;
    while (numbers.size() < count) numbers.push_back(body.varint());
    return numbers;
  }

  // Each text but the first starts as the one before does. A further column may lie before them.
  std::vector<std::string> texts(Cursor& body, std::uint64_t count, Column* further) {
    const Column shared = column(body, std::max<std::uint64_t>(count, 1) - 1);
    const Column lengths = column(body, count);
    if (further != nullptr) *further = column(body, count);
    std::vector<std::string> all(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0 && shared[i - 1] > all[i - 1].size()) throw misdescribed(body);
      if (i > 0) all[i] = all[i - 1].substr(0, shared[i - 1]);
      all[i] += body.view(lengths[i]);
      if (further != nullptr && (*further)[i] > all[i].size()) throw misdescribed(body);
      spend(sizeof(std::string) + all[i].size(), body.file());
    }
    return all;
  }

  std::vector<DataFile> file_table(Cursor& body, const std::string& base) {
    Column bases;
    const std::vector<std::string> paths = texts(body, body.varint(), &bases);
    std::vector<DataFile> files(paths.size());
    for (std::size_t i = 0; i < paths.size(); ++i) {
      spend(2 * base.size(), body.file());
      files[i] = {base + paths[i].substr(0, bases[i]), base + paths[i]};
    }
    return files;
  }

  static Error misdescribed(const Cursor& body) {
    return damaged(body.file(), "a record of its tree contradicts itself");
  }

  static const DataFile& file_at(const std::vector<DataFile>& files, std::uint64_t id,
                                 const Cursor& body) {
    if (id >= files.size()) throw misdescribed(body);
    return files[id];
  }

  Source content_of(const Reference& place) {
    auto found = files_.find(place.file.path);
    if (found == files_.end())
      found = files_.emplace(place.file.path, open_file_(place.file.path)).first;
    const auto& [name, bytes] = found->second;
    if (fits(place.offset, place.size, bytes->size()))
      return {name, subrange(bytes, place.offset, place.size)};
    const Error* absence = bytes->absence();
    return {name,
            absent_bytes(
                1, absence != nullptr ? *absence : cut_short(name, "a value lies past its end"))};
  }

  void visit(const Reference& place, unsigned height, const std::string& prefix) {
    const Source record = content_of(place);
    if (!visited_.emplace(place.file.path, place.offset).second)
      throw damaged(record.name, "its tree leads to one node twice");
    Cursor body = body_of(record, kNodeMagic);
    if (body.number<std::uint8_t>() != height) throw misdescribed(body);
    const std::vector<DataFile> files = file_table(body, place.file.base);
    const std::uint64_t count = body.varint();
    Column inherited;
    const std::vector<std::string> keys = texts(body, count, height > 0 ? &inherited : nullptr);
    spend(count * prefix.size(), body.file());
    if (height == 0) return add_values(body, files, keys, prefix);

    const Column ids = column(body, count);
    const Column offsets = column(body, count);
    const Column sizes = column(body, count);
    for (int i = 0; i < kStatistics; ++i) column(body, count);
    for (std::size_t i = 0; i < count; ++i) {
      visit({file_at(files, ids[i], body), offsets[i], sizes[i]}, height - 1,
            prefix + keys[i].substr(0, inherited[i]));
    }
  }

  void add_values(Cursor& body, const std::vector<DataFile>& files,
                  const std::vector<std::string>& keys, const std::string& prefix) {
    const Column sizes = column(body, keys.size());
    const Column is_outside = column(body, keys.size());
    const auto outside = keys.size() - static_cast<std::size_t>(std::ranges::count(is_outside, 0));
    const Column ids = column(body, outside);
    const Column offsets = column(body, outside);
    for (std::size_t i = 0, next = 0; i < keys.size(); ++i) {
      BytesPtr& value = values_[prefix + keys[i]];
      if (value) throw damaged(body.file(), "its tree has the key " + quote(keys[i]) + " twice");
      if (is_outside[i] == 0) {
        value = body.lazy(sizes[i]);
      } else {
        value = content_of({file_at(files, ids[next], body), offsets[next], sizes[i]}).bytes;
        ++next;
      }
    }
    if (values_.size() > limits_.objects)
      throw over_limit(body.file(), "its tree has too many keys", limits_, &Limits::objects);
  }

  const OpenFile& open_file_;
  const Limits& limits_;
  std::uint64_t spent_ = 0;
  std::map<std::string, Source> files_;
  std::set<std::pair<std::string, std::uint64_t>> visited_;
  Archive::Members values_;
};

}  // namespace

Archive::Members read_store(const Source& manifest, const OpenFile& open_file,
                            const Limits& limits) {
  return StoreReader(open_file, limits).read(manifest);
}

}  // namespace anyweights::ocdbt
