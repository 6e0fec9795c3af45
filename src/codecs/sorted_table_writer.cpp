#include "codecs/sorted_table_writer.h"

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "codecs/packing.h"
#include "codecs/sorted_table.h"
#include "io/checksum.h"

namespace anyweights {
namespace {

using namespace sorted_table;

constexpr std::size_t kBlockBytes = 256 << 10;
constexpr std::size_t kKeysPerRestart = 16;

// Each key leaves out what it shares with the one before, except at the restarts.
class Block {
 public:
  std::size_t size() const { return bytes_.size(); }

  void add(std::string_view key, std::string_view value) {
    if (count_ > 0 && count_ % kKeysPerRestart == 0) {
      restarts_.push_back(bytes_.size());
      last_key_.clear();
    }
    const auto shared =
        static_cast<std::size_t>(std::ranges::mismatch(key, last_key_).in1 - key.begin());
    for (const std::size_t size : {shared, key.size() - shared, value.size()}) {
      append_varint(bytes_, size);
    }
    bytes_.append(key.substr(shared)).append(value);
    last_key_ = key;
    ++count_;
  }

  // Appends the block to `file`, starts afresh, and returns the handle that finds the block.
  std::string flush(std::string& file) {
    for (const std::size_t restart : restarts_) append_number<std::uint32_t>(bytes_, restart);
    append_number<std::uint32_t>(bytes_, restarts_.size());
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, bytes_.size());
    append_number<std::uint8_t>(bytes_, kStored);
    file += bytes_;
    append_number<std::uint32_t>(file,
                                 mask_crc(extend_crc32c(0, std::as_bytes(std::span(bytes_)))));
    *this = {};
    return handle;
  }

 private:
  std::string bytes_;
  std::string last_key_;
  std::vector<std::size_t> restarts_ = {0};
  std::size_t count_ = 0;
};

}  // namespace

std::string write_sorted_table(const std::map<std::string, std::string>& entries) {
  std::string file;
  Block block;
  Block index;
  std::size_t left = entries.size();
  for (const auto& [key, value] : entries) {
    block.add(key, value);
    if (--left == 0 || block.size() >= kBlockBytes) index.add(key, block.flush(file));
  }
  std::string footer = Block().flush(file);  // The meta index is empty.
  footer += index.flush(file);
  footer.resize(kFooterBytes - kMagic.size());
  return file.append(footer).append(kMagic);
}

std::uint32_t mask_crc(std::uint32_t crc) { return std::rotr(crc, 15) + kMaskDelta; }

}  // namespace anyweights
