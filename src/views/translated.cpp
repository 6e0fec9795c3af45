#include "views/translated.h"

#include "core/bytes.h"
#include "core/reversible.h"
#include "views/packed.h"

namespace anyweights {
namespace {

class Translated final : public View {
 public:
  Translated(const BytesPtr& source, const ByteTable& table)
      : View(source, source->size()), table_(table) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
    for (std::byte& value : out) value = std::byte{table_[std::to_integer<std::size_t>(value)]};
  }

  ByteTable table_;
};

}  // namespace

BytesPtr translated(const BytesPtr& source, const ByteTable& table) {
  return std::make_shared<Translated>(source, table);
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
