#include "codecs/hdf5/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "codecs/hdf5/rewriting.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "views/strided.h"

namespace anyweights::hdf5 {
namespace {

enum class Storage : std::uint8_t { compact, contiguous, chunked, in_other_datasets };

struct KnownFilter {
  std::uint64_t id;
  std::string_view name;
  bool built_in;  // To libhdf5 or h5py. For any other, they search for a plugin.
};

constexpr auto kRefusedFilters = std::to_array<KnownFilter>({
    {4, "szip", true},
    {5, "n-bit", true},
    {6, "scale-offset", true},
    {32000, "LZF", true},
    {307, "bzip2", false},
    {32001, "Blosc", false},
    {32004, "LZ4", false},
    {32008, "bitshuffle", false},
    {32013, "ZFP", false},
    {32015, "Zstandard", false},
    {32026, "Blosc2", false},
});

std::vector<Filter> read_filters(File& file, Fields message) {
  constexpr std::uint64_t kFirstNamedId = 256;
  constexpr std::uint64_t kMostFilters = 32;
  const bool old = message.u8() == 1;
  std::vector<Filter> filters(message.u8());
  if (filters.size() > kMostFilters) throw file.broken("it has too many filters");
  message.skip(old ? 6 : 0);
  for (Filter& filter : filters) {
    filter.id = message.u16();
    const std::uint64_t name_bytes = old || filter.id >= kFirstNamedId ? message.u16() : 0;
    message.skip(2);
    const std::uint64_t count = message.u16();
    message.skip(name_bytes);
    Fields parameters = message.part(4 * (count + (old ? count % 2 : 0)));
    filter.first_parameter = count > 0 ? parameters.u32() : 0;
  }
  return filters;
}

std::vector<std::string> read_external_files(File& file, Fields message) {
  message.skip(6);
  const std::uint64_t count = message.u16();
  LocalHeap heap(file, message.address());
  std::vector<std::string> names;
  while (names.size() < count) {
    names.push_back(heap.text(message.length()));
    message.skip(2 * file.widths().length);
  }
  return names;
}

class DatasetReader {
 public:
  DatasetReader(File& file, const Header& header)
      : file_(file), header_(header), layout_(required(Message::layout)) {}

  Dataset read() {
    const Type& type = dataset_.type = read_type(required(Message::datatype));
    const auto space = read_space(file_, required(Message::dataspace));
    read_storage_class();
    const std::optional<std::string> obstacle = find_obstacles();
    if (!space || (type.kind != Type::Kind::number && type.kind != Type::Kind::opaque)) {
      return dataset_;
    }
    dataset_.shape = space->shape;
    const Checked size = checked_multiply(element_count(space->shape), type.bytes);
    if (!size || type.bytes == 0) throw file_.broken("its size is impossible");
    dataset_.data = obstacle     ? absent_bytes(*size, file_.refusal(*obstacle))
                    : *size == 0 ? own_bytes({})
                                 : little_endian(read_values(*space, *size), type);
    return dataset_;
  }

 private:
  Fields required(Message type) const {
    std::optional<Fields> message = header_.find(type);
    if (!message) throw file_.broken("it has no type or no shape");
    return std::move(*message);
  }

  void read_storage_class() {
    constexpr std::uint64_t kNewestLayout = 5;
    version_ = layout_.u8();
    if (version_ < 3) old_rank_ = layout_.u8();
    storage_ = static_cast<Storage>(layout_.u8());
    layout_.skip(version_ < 3 ? 5 : 0);
    if (version_ == 0 || version_ > kNewestLayout || storage_ > Storage::in_other_datasets) {
      throw file_.refusal("an unknown kind of HDF5 storage");
    }
  }

  // Notes all that leads outside, and names a feature that keeps the values from being read.
  std::optional<std::string> find_obstacles() {
    std::optional<std::string> obstacle;
    if (dataset_.type.kind == Type::Kind::number && dataset_.type.dtype == DType::UNKNOWN) {
      obstacle = fmt::format("an unusual {} type of {}", dataset_.type.name,
                             counted(dataset_.type.bytes, "byte"));
    }
    if (auto message = header_.find(Message::filters)) filters_ = read_filters(file_, *message);
    if (std::ranges::count(filters_, Filter::deflate, &Filter::id) > 1) obstacle = "deflate twice";
    for (const Filter& filter : filters_) {
      if (filter.id >= Filter::deflate && filter.id <= Filter::fletcher32) continue;
      const auto known = std::ranges::find(kRefusedFilters, filter.id, &KnownFilter::id);
      obstacle = fmt::format("HDF5 filter {}", filter.id);
      if (known != kRefusedFilters.end()) *obstacle += fmt::format(" ({})", known->name);
      if (known == kRefusedFilters.end() || !known->built_in) dataset_.plugins.push_back(*obstacle);
    }
    if (auto message = header_.find(Message::external_files)) {
      dataset_.external_files = read_external_files(file_, *message);
      obstacle = "external storage in " + quote_some(dataset_.external_files);
    }
    dataset_.is_virtual = storage_ == Storage::in_other_datasets;
    return dataset_.is_virtual ? "a virtual dataset" : obstacle;
  }

  BytesPtr read_values(const Space& space, std::uint64_t size) {
    if (storage_ == Storage::chunked) return read_chunks(space, size);
    if (!filters_.empty()) throw file_.broken("it has filters but no chunks");
    if (storage_ == Storage::compact) {
      layout_.skip(4 * old_rank_);
      require_stored(version_ < 3 ? layout_.u32() : layout_.u16(), size);
      return layout_.lazy(size);
    }
    const std::uint64_t address = layout_.address();
    if (address != kUndefined) {
      require_stored(version_ < 3 ? size : layout_.length(), size);
      return file_.range(address, size, "its data");
    }
    require_affordable(size);
    const std::string fill = read_fill_value();
    return strided(own_bytes(fill), fill.size(), {{size / fill.size()}, {0}});
  }

  void require_stored(std::uint64_t stored, std::uint64_t size) {
    if (stored != size) {
      throw file_.broken(fmt::format("its shape needs {} bytes, but {} are stored", size, stored));
    }
    dataset_.stored_bytes = stored;
  }

  void require_affordable(std::uint64_t size) const {
    if (size > file_.limits().expanded_bytes) {
      throw over_limit(file_.name(),
                       "values that it does not store would take " + human_bytes(size),
                       file_.limits(), &Limits::expanded_bytes);
    }
  }

  std::string read_fill_value() const {
    constexpr std::uint64_t kHasValueFlag = 0x20;
    constexpr std::uint64_t kLargestElement = 256;
    if (dataset_.type.bytes > kLargestElement) throw file_.refusal("very large opaque elements");
    std::optional<Fields> message = header_.find(Message::fill_value);
    if (!message) {
      message = header_.find(Message::old_fill_value);
    } else if (message->u8() < 3 ? message->sized(3) >> 16 == 0
                                 : (message->u8() & kHasValueFlag) == 0) {
      message.reset();
    }
    const std::uint64_t size = message ? message->u32() : 0;
    std::string fill(dataset_.type.bytes, '\0');
    if (size != 0 && size != fill.size()) throw file_.broken("its fill value has the wrong size");
    if (message && size != 0) fill = message->view(size);
    return fill;
  }

  ChunkIndex read_new_index(std::uint64_t flags, std::uint64_t chunk_bytes) {
    enum : std::uint8_t { kPlainEdges = 1, kSingleIsFiltered = 2 };
    constexpr auto kParameterBytes = std::to_array<std::uint64_t>({0, 0, 0, 1, 5, 6});
    const std::uint64_t kind = layout_.u8();
    if (kind == 0 || kind >= kParameterBytes.size()) throw file_.refusal("an unknown chunk index");
    ChunkIndex index{
        static_cast<ChunkIndex::Kind>(kind), {.size = chunk_bytes}, (flags & kPlainEdges) != 0};
    if (index.kind == ChunkIndex::Kind::single && (flags & kSingleIsFiltered) != 0) {
      index.root.size = layout_.length();
      index.root.skipped = layout_.number<std::uint32_t>();
    }
    layout_.skip(kParameterBytes[kind]);
    index.root.address = layout_.address();
    return index;
  }

  BytesPtr read_chunks(const Space& space, std::uint64_t size) {
    const bool old = version_ < 4;
    const std::uint64_t flags = old ? 0 : layout_.u8();
    Shape sizes(version_ < 3 ? old_rank_ : layout_.u8());  // The last is that of an element.
    ChunkIndex index{.root = {.address = old ? layout_.address() : kUndefined}};
    const std::uint64_t width = old ? 4 : layout_.u8();
    for (std::uint64_t& extent : sizes) extent = layout_.sized(width);
    const std::uint64_t chunk_bytes = element_count(sizes).value_or(0);
    if (chunk_bytes == 0 || space.shape.empty() || sizes.size() != space.shape.size() + 1 ||
        sizes.back() != dataset_.type.bytes) {
      throw file_.broken("its chunks do not fit its shape and type");
    }
    if (!old) index = read_new_index(flags, chunk_bytes);
    sizes.pop_back();

    ChunkGrid grid{space, sizes, dataset_.type.bytes, chunk_bytes, filters_};
    if (index.root.address != kUndefined) read_chunk_index(file_, index, grid);
    for (const Chunk& chunk : grid.chunks) dataset_.stored_bytes += chunk.size;
    if (dataset_.stored_bytes > file_.source().bytes->size())
      throw file_.broken("its chunks overlap");
    const Checked covered = checked_multiply(grid.chunks.size(), chunk_bytes);
    require_affordable(size - std::min(size, covered.value_or(size)));
    dataset_.grid = std::make_shared<ChunkGrid>(std::move(grid));
    return reversible_chunks(file_.source(), dataset_.grid, read_fill_value());
  }

  File& file_;
  const Header& header_;
  Fields layout_;
  std::uint64_t version_ = 0;
  std::uint64_t old_rank_ = 0;  // Only the oldest layouts repeat the shape.
  Storage storage_ = Storage::contiguous;
  std::vector<Filter> filters_;
  Dataset dataset_;
};

}  // namespace

Dataset read_dataset(File& file, const Header& header) {
  return DatasetReader(file, header).read();
}

}  // namespace anyweights::hdf5
