#include "codecs/hdf5/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "codecs/hdf5/hdf5.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"

namespace anyweights::hdf5 {
namespace {

constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
constexpr std::uint64_t kSmallestUserBlock = 512;
constexpr std::uint64_t kNewestSuperblock = 3;

}  // namespace

std::optional<std::uint64_t> find_superblock(const Bytes& bytes) {
  // Every file is asked this, and a compressed one must not be inflated whole to say no.
  constexpr std::uint64_t kCompressedReach = 64 << 10;
  const std::uint64_t end = bytes.traits().forward_only ? kCompressedReach : bytes.size();
  for (std::uint64_t at = 0; at < end; at = std::max(2 * at, kSmallestUserBlock)) {
    if (read_string(bytes, at, kSignature.size()) == kSignature) return at;
  }
  return std::nullopt;
}

std::uint32_t checksum_of(std::string_view bytes) {
  constexpr std::size_t kRound = 12;
  constexpr std::array kMixing = {4, 6, 8, 16, 19, 4};
  constexpr std::array kFinishing = {14, 11, 25, 16, 4, 14, 24};
  std::array<std::uint32_t, 3> state{};
  state.fill(0xDEADBEEF + static_cast<std::uint32_t>(bytes.size()));
  while (!bytes.empty()) {
    std::array<std::uint32_t, 3> words{};
    const std::size_t taken = std::min(kRound, bytes.size());
    std::memcpy(words.data(), bytes.data(), taken);
    bytes.remove_prefix(taken);
    for (std::size_t i = 0; i < 3; ++i) state[i] += words[i];
    if (bytes.empty()) break;
    for (std::size_t i = 0; i < kMixing.size(); ++i) {
      std::uint32_t& before = state[(i + 2) % 3];
      state[i % 3] = (state[i % 3] - before) ^ std::rotl(before, kMixing[i]);
      before += state[(i + 1) % 3];
    }
  }
  for (std::size_t i = 0; i < kFinishing.size(); ++i) {
    const std::uint32_t before = state[(i + 1) % 3];
    state[(i + 2) % 3] = (state[(i + 2) % 3] ^ before) - std::rotl(before, kFinishing[i]);
  }
  return state[2];
}

std::uint64_t Fields::sized(std::uint64_t width) {
  std::uint64_t value = 0;
  if (width > sizeof value) throw damaged(file(), "an HDF5 field is wider than 64 bits");
  std::memcpy(&value, view(width).data(), width);
  return value;
}

std::uint64_t Fields::sized_or_undefined(std::uint64_t width) {
  const std::uint64_t value = sized(width);
  return value == kUndefined >> (64 - (8 * width)) ? kUndefined : value;
}

std::string Fields::terminated() {
  std::string text;
  for (char next = number<char>(); next != '\0'; next = number<char>()) text += next;
  return text;
}

File::File(const Source& source, const Limits& limits) : source_(source), limits_(limits) {
  const auto start = find_superblock(*source.bytes);
  if (!start) {
    throw unsupported(name(), "is not an HDF5 file, nor in any other known format",
                      "`anyweights formats` lists what can be read.");
  }
  source_.bytes = subrange(source.bytes, *start, source.bytes->size() - *start);
  Fields head(source_, "its superblock", widths_);
  head.skip(kSignature.size());
  const std::uint64_t version = head.u8();
  if (version > kNewestSuperblock) throw refusal(fmt::format("superblock version {}", version));
  const bool old = version < 2;
  head.skip(old ? 4 : 0);
  widths_ = {head.u8(), head.u8()};
  for (const std::uint64_t width : {widths_.address, widths_.length}) {
    if (width != 2 && width != 4 && width != 8) throw refusal(counted(width, "byte") + " a size");
  }

  Fields rest(source_, "its superblock", widths_);
  rest.seek(head.position() + (old ? 9 + (4 * version) : 1));
  const std::uint64_t base = rest.address();
  rest.address();  // Of free space, or of the extension.
  const std::uint64_t end_field = rest.position();
  const std::uint64_t size = rest.address() - base;
  if (old && rest.address() != kUndefined) throw refusal("a driver that splits it into files");
  if (old) rest.length();  // The root's name.
  root_ = rest.address();
  superblock_ = {rest.position(), base, end_field, !old};
  if (!old) read_checked(0, rest.position(), "the superblock");
  if (size > source_.bytes->size()) {
    throw cut_short(name(), fmt::format("its superblock lists {} bytes, but it holds {}",
                                        grouped(size), grouped(source_.bytes->size())));
  }
}

BytesPtr File::range(std::uint64_t address, std::uint64_t size, std::string_view what) const {
  if (!fits(address, size, source_.bytes->size())) {
    throw broken(fmt::format("{} lies past its end", what));
  }
  return subrange(source_.bytes, address, size);
}

Fields File::read(std::uint64_t address, std::uint64_t size, std::string_view what,
                  std::string_view signature) {
  const BytesPtr bytes = range(address, size, what);
  charge(size);
  Fields fields = fields_of(read_string(*bytes, 0, size), what);
  if (fields.view(signature.size()) != signature) {
    throw broken(fmt::format("{} should lie at byte {}, and does not", what, grouped(address)));
  }
  return fields;
}

Fields File::read_checked(std::uint64_t address, std::uint64_t size, std::string_view what,
                          std::string_view signature) {
  range(address, size, what);
  Fields whole = read(address, size + kChecksumBytes, what, signature);
  whole.seek(0);
  std::string content(whole.view(size));
  if (kComparesChecksums && whole.u32() != checksum_of(content)) {
    throw broken(fmt::format("{} at byte {} fails its checksum", what, grouped(address)));
  }
  Fields fields = fields_of(std::move(content), what);
  fields.skip(signature.size());
  return fields;
}

bool File::is_on_server() const {
  const Bytes::Traits traits = source_.bytes->traits();
  return traits.remote && !traits.forward_only;
}

File File::for_scout() const {
  constexpr std::uint64_t kMostScouted = 1 << 20;
  File copy = *this;
  copy.limits_.header_bytes = std::min(limits_.header_bytes, kMostScouted);
  return copy;
}

Fields File::fields_of(std::string bytes, std::string_view what) const {
  return {{name(), own_bytes(std::move(bytes))}, std::string(what), widths_};
}

void File::charge(std::uint64_t bytes) {
  constexpr std::uint64_t kMostPasses = 64;
  spent_ += bytes;
  if (spent_ / kMostPasses > source_.bytes->size()) throw broken("its structures form a loop");
  if (spent_ > limits_.header_bytes) {
    throw over_limit(name(), "its HDF5 structures take over " + human_bytes(spent_), limits_,
                     &Limits::header_bytes);
  }
}

Error File::broken(std::string_view detail) const { return damaged(name(), detail); }

Error File::refusal(std::string_view feature) const {
  return unsupported(name(), fmt::format("uses {}, which this version does not read", feature),
                     "if you trust the file, copy its datasets to a plain HDF5 file with h5py.");
}

}  // namespace anyweights::hdf5
