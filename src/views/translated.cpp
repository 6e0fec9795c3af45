#include "views/translated.h"

#include "core/bytes.h"
#include "core/reversible.h"
#include "views/elementwise.h"
#include "views/packed.h"

namespace anyweights {

BytesPtr translated(const BytesPtr& source, const ByteTable& table) {
  return changed(source, DType::U8, [table](std::span<std::byte> values) {
    for (std::byte& value : values) value = std::byte{table[std::to_integer<std::size_t>(value)]};
  });
}

BytesPtr extended(const BytesPtr& source, unsigned bits, DType dtype) {
  const unsigned sign = dtype == DType::I8 ? 1U << (bits - 1) : 0;
  ByteTable table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    table[byte] = static_cast<std::uint8_t>(((byte % (1U << bits)) ^ sign) - sign);
  }
  const auto narrow = [=](const BytesPtr& others) { return narrowed(others, {bits, sign != 0}); };
  return reversible(translated(source, table), {source, narrow});
}

}  // namespace anyweights
