#include "codecs/msgpack.h"

#include <bit>
#include <limits>

#include "codecs/packing.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights::msgpack {
namespace {

// The first of each run of tags. Those of a run have lengths or values of doubling widths.
namespace tag {
constexpr unsigned kShortMap = 0x80, kShortList = 0x90, kShortText = 0xA0, kNil = 0xC0;
constexpr unsigned kFalse = 0xC2, kBytes = 0xC4, kExtension = 0xC7, kFloat = 0xCA, kDouble = 0xCB;
constexpr unsigned kUnsigned = 0xCC, kSigned = 0xD0, kFixedExtension = 0xD4, kText = 0xD9;
constexpr unsigned kList = 0xDC, kMap = 0xDE, kNegative = 0xE0;
}  // namespace tag

class Reader {
 public:
  Reader(Cursor& cursor, Arena& arena, const Extension& extension)
      : cursor_(cursor), arena_(arena), extension_(extension) {}

  Value* value(std::uint64_t depth) {
    using namespace tag;
    if (depth > arena_.limits().depth) {
      throw over_limit(arena_.file(), "its objects are nested too deeply", arena_.limits(),
                       &Limits::depth);
    }
    const unsigned first = cursor_.number<std::uint8_t>();
    const auto follows = [&](unsigned run, unsigned least_bytes = 1) {
      return big_endian(least_bytes << (first - run));
    };
    if (first < kShortMap || first >= kNegative)
      return arena_.make(std::int64_t{static_cast<std::int8_t>(first)});
    if (first < kShortList) return map(first - kShortMap, depth);
    if (first < kShortText) return list(first - kShortList, depth);
    if (first < kNil) return text(first - kShortText);
    if (first == kNil) return arena_.make(Value::None{});
    if (first < kFalse) throw damaged(arena_.file(), "it has a tag that MessagePack does not use");
    if (first < kBytes) return arena_.make(first != kFalse);
    if (first < kExtension) return arena_.make(Value::Blob{.data = cursor_.lazy(follows(kBytes))});
    if (first < kFloat) return extended(follows(kExtension));
    if (first == kFloat)
      return arena_.make(double{std::bit_cast<float>(static_cast<std::uint32_t>(big_endian(4)))});
    if (first == kDouble) return arena_.make(std::bit_cast<double>(big_endian(8)));
    if (first < kSigned) return natural(follows(kUnsigned));
    if (first < kFixedExtension) {
      const unsigned unused = 64 - (8U << (first - kSigned));
      return arena_.make(static_cast<std::int64_t>(follows(kSigned) << unused) >> unused);
    }
    if (first < kText) return extended(1U << (first - kFixedExtension));
    if (first < kList) return text(follows(kText));
    return first < kMap ? list(follows(kList, 2), depth) : map(follows(kMap, 2), depth);
  }

 private:
  std::uint64_t big_endian(unsigned bytes) {
    std::uint64_t number = 0;
    for (const char byte : cursor_.view(bytes))
      number = number << 8 | static_cast<std::uint8_t>(byte);
    return number;
  }

  Value* natural(std::uint64_t number) {
    if (number <= std::numeric_limits<std::int64_t>::max())
      return arena_.make(static_cast<std::int64_t>(number));
    std::string bytes;
    append_number<std::uint64_t>(bytes, number);
    return arena_.make(Value::BigInteger{bytes + '\0'});
  }

  Value* text(std::uint64_t size) {
    constexpr std::uint64_t kLongestInMemory = 64 << 10;
    if (size > kLongestInMemory)
      return arena_.make(Value::Blob{Value::Blob::Kind::text, cursor_.lazy(size)});
    arena_.charge(size / 64);
    return arena_.make(as_utf8(cursor_.view(size)));
  }

  Value* list(std::uint64_t count, std::uint64_t depth) {
    Value::List list;
    while (list.items.size() < count) list.items.push_back(value(depth + 1));
    return arena_.make(std::move(list));
  }

  Value* map(std::uint64_t count, std::uint64_t depth) {
    Value::Map map;
    while (map.entries.size() < count) {
      Value* key = value(depth + 1);
      map.entries.emplace_back(key, value(depth + 1));
    }
    return arena_.make(std::move(map));
  }

  Value* extended(std::uint64_t size) {
    if (!extension_) throw damaged(arena_.file(), "it has an extension where none belongs");
    const auto type = cursor_.number<std::int8_t>();
    return extension_(type, {cursor_.file(), cursor_.lazy(size)});
  }

  Cursor& cursor_;
  Arena& arena_;
  const Extension& extension_;
};

}  // namespace

Value* read(Cursor& cursor, Arena& arena, const Extension& extension) {
  return Reader(cursor, arena, extension).value(0);
}

}  // namespace anyweights::msgpack
