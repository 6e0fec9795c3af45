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
  explicit Block(std::size_t keys_per_restart = kKeysPerRestart)
      : keys_per_restart_(keys_per_restart) {}

  std::size_t size() const { return bytes_.size() + (4 * restarts_.size()) + 4; }

  void add(std::string_view key, std::string_view value) {
    if (count_ > 0 && count_ % keys_per_restart_ == 0) {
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
    append_number<std::uint8_t>(bytes_, kUncompressed);
    file += bytes_;
    append_number<std::uint32_t>(file,
                                 mask_crc(extend_crc32c(0, std::as_bytes(std::span(bytes_)))));
    *this = Block(keys_per_restart_);
    return handle;
  }

 private:
  std::size_t keys_per_restart_;
  std::string bytes_;
  std::string last_key_;
  std::vector<std::size_t> restarts_ = {0};
  std::size_t count_ = 0;
};

// A short key from `last` up to, but not including, `next`. These choices are TensorFlow's, so that
// a checkpoint that is written back unchanged has the same bytes.
std::string separator(std::string last, const std::string* next) {
  const auto at =
      next != nullptr
          ? static_cast<std::size_t>(std::ranges::mismatch(last, *next).in1 - last.begin())
          : last.find_first_not_of('\xff');
  if (at >= last.size()) return last;
  const unsigned raised = static_cast<std::uint8_t>(last[at]) + 1U;
  if (next != nullptr && raised >= static_cast<std::uint8_t>((*next)[at])) return last;
  last.resize(at);
  return last + static_cast<char>(raised);
}

}  // namespace

std::string write_sorted_table(const std::map<std::string, std::string>& entries) {
  std::string file;
  Block block;
  Block index(1);
  for (auto next = entries.begin(); next != entries.end();) {
    const auto& [key, value] = *next++;
    block.add(key, value);
    const bool is_last = next == entries.end();
    if (!is_last && block.size() < kBlockBytes) continue;
    index.add(separator(key, is_last ? nullptr : &next->first), block.flush(file));
  }
  std::string footer = Block().flush(file);  // The meta index is empty.
  footer += index.flush(file);
  footer.resize(kFooterBytes - kMagic.size());
  return file.append(footer).append(kMagic);
}

std::uint32_t mask_crc(std::uint32_t crc) { return std::rotr(crc, 15) + kMaskDelta; }

}  // namespace anyweights
