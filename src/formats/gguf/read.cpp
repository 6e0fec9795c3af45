#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/metadata.h"
#include "formats/gguf/types.h"
#include "io/cursor.h"

namespace anyweights::gguf {
namespace {

// A line of the table of tensors.
struct Listed {
  Tensor tensor;
  std::uint32_t type_id = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class Reader {
 public:
  Reader(const Source& source, const OpenOptions& options)
      : source_(source), options_(options), cursor_(source, "its header") {}

  Checkpoint read() {
    read_version();
    const std::uint64_t tensors = count("tensors", 24);
    check_tensor_limit(source_.name, tensors, options_.limits);
    const std::uint64_t entries = count("metadata entries", 13);
    std::unordered_set<std::string> keys;
    for (std::uint64_t i = 0; i < entries; ++i) {
      std::string key = as_utf8(text());
      if (!keys.insert(key).second) throw fault("it has the key " + quote(key) + " twice");
      checkpoint_.metadata.entries.push_back(entry(std::move(key)));
    }
    std::vector<Listed> table;
    std::unordered_set<std::string> names;
    for (std::uint64_t i = 0; i < tensors; ++i) {
      const std::string& name = table.emplace_back(listed()).tensor.name;
      if (!names.insert(name).second) throw fault("two tensors are named " + quote(name));
    }
    attach_data(table);
    return std::move(checkpoint_);
  }

 private:
  Error fault(std::string_view detail) const { return damaged(source_.name, detail); }

  void read_version() {
    if (cursor_.view(kMagic.size()) != kMagic) throw fault("it does not start with GGUF");
    auto version = number<std::uint32_t>();
    big_endian_ = version != 0 && version % 0x10000 == 0;
    if (big_endian_) version = __builtin_bswap32(version);
    if (version < 2 || version > kVersion) {
      throw unsupported(source_.name, fmt::format("is GGUF version {}, not 2 or 3", version),
                        "convert the original model again.");
    }
    checkpoint_.format = "gguf";
    checkpoint_.layout = fmt::format("version {}{}", version, big_endian_ ? ", big-endian" : "");
  }

  // The low `size` bytes of the result.
  std::uint64_t bits(std::size_t size) {
    std::uint64_t value = 0;
    std::memcpy(&value, cursor_.view(size).data(), size);
    return big_endian_ ? __builtin_bswap64(value) >> (64 - (8 * size)) : value;
  }

  template <class T>
  T number() {
    return static_cast<T>(bits(sizeof(T)));
  }

  std::uint64_t count(std::string_view things, std::uint64_t least_bytes_each) {
    const auto count = number<std::uint64_t>();
    if (count > cursor_.remaining() / least_bytes_each) {
      throw cut_short(source_.name,
                      fmt::format("its header lists {} {}, but only {} remain", grouped(count),
                                  things, human_bytes(cursor_.remaining())));
    }
    const Limits& limits = options_.limits;
    if (count * least_bytes_each + cursor_.position() > limits.header_bytes) {
      throw over_limit(source_.name, fmt::format("its header lists {} {}", grouped(count), things),
                       limits, &Limits::header_bytes);
    }
    return count;
  }

  std::string text() { return std::string(cursor_.view(count("bytes of text", 1))); }

  Metadata::Entry entry(std::string key) {
    const auto type_id = number<std::uint32_t>();
    if (type_id == kTextId) return {std::move(key), text()};
    return typed_entry(key, type_id == kListId ? list(key, 1) : items(key, type_id, 1, 0));
  }

  TypedValue list(const std::string& key, std::uint64_t depth) {
    if (depth > options_.limits.depth) {
      throw over_limit(source_.name, "it nests lists too deeply in " + quote(key), options_.limits,
                       &Limits::depth);
    }
    const auto type_id = number<std::uint32_t>();
    const DType dtype = dtype_of(type_id, kValueTypes);
    const std::uint64_t size =
        count("items", dtype == DType::UNKNOWN ? 8 : info(dtype).block_bytes);
    objects_ += size;
    if (objects_ > options_.limits.objects) {
      throw over_limit(source_.name, "its metadata has too many items", options_.limits,
                       &Limits::objects);
    }
    TypedValue value = items(key, type_id, size, depth);
    value.is_list = true;
    return value;
  }

  TypedValue items(const std::string& key, std::uint32_t type_id, std::uint64_t size,
                   std::uint64_t depth) {
    const DType dtype = dtype_of(type_id, kValueTypes);
    const auto each = [&](const auto& next) {
      std::vector<decltype(next())> values;
      if (type_id != kListId) values.reserve(size);
      while (values.size() < size) values.push_back(next());
      return TypedValue{dtype, false, std::move(values)};
    };
    if (type_id == kTextId) return each([&] { return text(); });
    if (type_id == kListId) return each([&] { return list(key, depth + 1); });
    if (dtype == DType::UNKNOWN) {
      throw fault(fmt::format("the value of {} has the unknown type {}", quote(key), type_id));
    }
    if (dtype == DType::F64) return each([&] { return std::bit_cast<double>(bits(8)); });
    if (dtype == DType::F32) {
      return each([&] { return double{std::bit_cast<float>(number<std::uint32_t>())}; });
    }
    const std::size_t width = info(dtype).block_bytes;
    if (!is_signed_integer(dtype)) return each([&] { return bits(width); });
    const std::size_t spare = 64 - (8 * width);
    return each([&] { return static_cast<std::int64_t>(bits(width) << spare) >> spare; });
  }

  Listed listed() {
    Listed line;
    Tensor& tensor = line.tensor;
    tensor.name = as_utf8(text());
    const auto rank = number<std::uint32_t>();
    if (rank > options_.limits.rank) {
      throw over_limit(source_.name,
                       fmt::format("tensor {} has {} dimensions", quote(tensor.name), rank),
                       options_.limits, &Limits::rank);
    }
    while (tensor.shape.size() < rank) tensor.shape.push_back(number<std::uint64_t>());
    std::ranges::reverse(tensor.shape);
    line.type_id = number<std::uint32_t>();
    line.offset = number<std::uint64_t>();
    tensor.dtype = dtype_of(line.type_id);
    const Checked size = tensor.dtype == DType::UNKNOWN
                             ? checked_multiply(element_count(tensor.shape), 0)
                             : byte_count(tensor.dtype, tensor.shape);
    if (!size || !has_whole_rows(tensor.dtype, tensor.shape)) {
      throw fault(fmt::format("tensor {} is {} {}, which cannot be", quote(tensor.name),
                              info(tensor.dtype).name, shape_text(tensor.shape)));
    }
    line.size = *size;
    return line;
  }

  std::uint64_t alignment() const {
    if (checkpoint_.metadata.find(kAlignmentKey) == nullptr) return kUsualAlignment;
    const std::uint64_t given = find_count(checkpoint_.metadata, kAlignmentKey).value_or(0);
    if (!std::has_single_bit(given)) throw fault("its alignment is not a power of two");
    return given;
  }

  // Returns where the last tensor ends. One of an unknown type is taken to reach the next.
  std::uint64_t check_offsets(std::vector<Listed>& table, std::uint64_t present) const {
    const std::uint64_t step = alignment();
    std::vector<Listed*> order;
    order.reserve(table.size());
    for (Listed& line : table) order.push_back(&line);
    std::ranges::stable_sort(order, {}, &Listed::offset);
    std::uint64_t end = 0;
    for (std::size_t i = 0; i < order.size(); ++i) {
      Listed& line = *order[i];
      if (line.tensor.dtype == DType::UNKNOWN) {
        const std::uint64_t next = i + 1 < order.size() ? order[i + 1]->offset : present;
        line.size = std::max(next, line.offset) - line.offset;
      }
      const Checked line_end = checked_add(line.offset, line.size);
      if (!line_end || line.offset % step != 0 || (line.size > 0 && line.offset < end)) {
        throw fault(
            fmt::format("tensor {} is out of line, or overlaps another", quote(line.tensor.name)));
      }
      if (line.size > 0) end = *line_end;
    }
    return end;
  }

  void attach_data(std::vector<Listed>& table) {
    const std::uint64_t step = alignment();
    const std::uint64_t size = source_.bytes->size();
    const std::uint64_t start = std::min(size, (cursor_.position() + step - 1) / step * step);
    const std::uint64_t present = size - start;
    const std::uint64_t needed = check_offsets(table, present);
    const auto is_whole = [&](const Listed& line) {
      return line.size == 0 || fits(line.offset, line.size, present);
    };
    const Error shortage =
        cut_short(source_.name,
                  fmt::format("its header lists {} of tensors, but the file holds {}",
                              human_bytes(needed), human_bytes(present)),
                  fmt::format("{} of {} are whole.", std::ranges::count_if(table, is_whole),
                              counted(table.size(), "tensor")));
    if (needed > present) report_fault(checkpoint_, options_, shortage);

    for (Listed& line : table) {
      line.tensor.data = is_whole(line) ? data_of(line, start) : absent_bytes(line.size, shortage);
      checkpoint_.tensors.push_back(std::move(line.tensor));
    }
  }

  BytesPtr data_of(const Listed& line, std::uint64_t start) const {
    if (line.tensor.dtype == DType::UNKNOWN) {
      return absent_bytes(
          line.size,
          unsupported(source_.name,
                      fmt::format("uses the ggml type {}, which is unknown", line.type_id),
                      "it may be retired, very new, or from a fork of llama.cpp."));
    }
    if (line.size == 0) return own_bytes({});
    const BytesPtr data = subrange(source_.bytes, start + line.offset, line.size);
    return big_endian_ ? from_big_endian({source_.name, data}, line.tensor.dtype) : data;
  }

  const Source& source_;
  const OpenOptions& options_;
  Cursor cursor_;
  bool big_endian_ = false;
  std::uint64_t objects_ = 0;
  Checkpoint checkpoint_;
};

}  // namespace

Checkpoint read_one(const Source& source, const OpenOptions& options) {
  return Reader(source, options).read();
}

}  // namespace anyweights::gguf
