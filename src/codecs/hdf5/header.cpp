#include "codecs/hdf5/header.h"

#include <fmt/format.h>

namespace anyweights::hdf5 {
namespace {

constexpr std::string_view kHeader = "an object header";

namespace header_flag {
constexpr std::uint64_t kSizeWidth = 0x03;
constexpr std::uint64_t kOrdered = 0x04;
constexpr std::uint64_t kThresholds = 0x10;
constexpr std::uint64_t kTimes = 0x20;
}  // namespace header_flag

namespace message_flag {
constexpr std::uint64_t kShared = 0x02;
constexpr std::uint64_t kMustUnderstand = 0x80;
}  // namespace message_flag

}  // namespace

Header::Header(File& file, std::uint64_t address) : file_(file) {
  read_messages(read_first_block(address));
  // NOLINTNEXTLINE(modernize-loop-convert): it grows on the way.
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].type != Message::continuation) continue;
    const std::uint64_t next = entries_[i].content.address();
    const std::uint64_t size = entries_[i].content.length();
    read_messages(old_ ? file.read(next, size, kHeader)
                       : file.read_checked(next, size - 4, kHeader, "OCHK"));
  }
}

Fields Header::read_first_block(std::uint64_t address) {
  constexpr std::uint64_t kOldPrefix = 16;
  Fields head = file_.read(address, 6, kHeader);
  old_ = head.view(5) != "OHDR\2";
  if (old_) {
    head = file_.read(address, kOldPrefix, kHeader, "\1");
    head.skip(7);
    return file_.read(address + kOldPrefix, head.u32(), kHeader);
  }
  const std::uint64_t flags = head.u8();
  ordered_ = (flags & header_flag::kOrdered) != 0;
  const std::uint64_t size_at = head.position() + ((flags & header_flag::kTimes) != 0 ? 16 : 0) +
                                ((flags & header_flag::kThresholds) != 0 ? 4 : 0);
  const std::uint64_t width = 1U << (flags & header_flag::kSizeWidth);
  const std::uint64_t size = file_.read(address + size_at, width, kHeader).sized(width);
  Fields block = file_.read_checked(address, size_at + width + size, kHeader);
  block.seek(size_at + width);
  return block;
}

void Header::read_messages(Fields block) {
  const std::uint64_t padding = old_ ? 3 : ordered_ ? 2 : 0;
  const std::uint64_t type_bytes = old_ ? 2 : 1;
  while (block.remaining() >= type_bytes + 3 + padding) {
    const std::uint64_t type = block.sized(type_bytes);
    const std::uint64_t size = block.u16();
    const std::uint64_t flags = block.u8();
    block.skip(padding);
    Fields content = block.part(size);
    if (type != 0 && type <= static_cast<std::uint64_t>(Message::newest)) {
      file_.charge(sizeof(Entry));
      entries_.push_back(
          {static_cast<Message>(type), (flags & message_flag::kShared) != 0, std::move(content)});
    } else if ((flags & message_flag::kMustUnderstand) != 0) {
      throw file_.refusal(fmt::format("HDF5 header message {}", type));
    }
  }
}

std::vector<Fields> Header::all(Message type) const {
  std::vector<Fields> found;
  for (const Entry& entry : entries_) {
    if (entry.type != type) continue;
    found.push_back(entry.is_shared ? shared(file_, entry.content, type) : entry.content);
  }
  return found;
}

std::optional<Fields> Header::find(Message type) const {
  std::vector<Fields> found = all(type);
  if (found.size() > 1) throw file_.broken("an object header says the same thing twice");
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

Fields Header::shared(File& file, Fields reference, Message type) {
  constexpr std::uint64_t kInSharedHeap = 1;
  const std::uint64_t version = reference.u8();
  if (reference.u8() == kInSharedHeap && version > 2) throw file.refusal("a shared message table");
  if (version == 1) reference.skip(6 + file.widths().length);
  Header owner(file, reference.address());
  for (Entry& entry : owner.entries_) {
    if (entry.type == type && !entry.is_shared) return std::move(entry.content);
  }
  throw file.broken("a shared type is missing");
}

}  // namespace anyweights::hdf5
