#include "views/packed.h"

#include <fmt/format.h>

#include "core/errors.h"
#include "views/block_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

constexpr std::size_t kGroup = 8;  // So many fields fill a whole number of bytes.

// The source has no bits set beyond those of a field.
class Packed final : public BlockView {
 public:
  Packed(const BytesPtr& source, kernels::BitFields fields)
      : BlockView(source, (source->size() + kGroup - 1) / kGroup * fields.bits, fields.bits),
        fields_(fields) {}

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t bits = fields_.bits;
    const std::size_t groups = out.size() / bits;
    std::string in = read_string(source(), first * kGroup, groups * kGroup);
    in.resize(groups * kGroup);
    const auto turn = [&](std::size_t i, std::size_t count) {
      return fields_.high_first ? count - 1 - i : i;
    };
    for (std::size_t group = 0; group < groups; ++group) {
      std::uint64_t word = 0;
      for (std::size_t i = 0; i < kGroup; ++i) {
        const std::uint64_t field = static_cast<std::uint8_t>(in[(group * kGroup) + i]);
        word |= field << (bits * turn(i, kGroup));
      }
      for (std::size_t i = 0; i < bits; ++i) {
        out[(group * bits) + i] = static_cast<std::byte>(word >> (8 * turn(i, bits)));
      }
    }
  }

  kernels::BitFields fields_;
};

}  // namespace

BytesPtr narrowed(const BytesPtr& values, kernels::BitFields fields) {
  return changed(values, DType::U8, [fields](std::span<std::byte> bytes) {
    const int count = 1 << fields.bits;
    const int least = fields.is_signed ? -count / 2 : 0;
    for (std::byte& byte : bytes) {
      const int number = std::to_integer<int>(byte);
      const int value = fields.is_signed ? (number ^ 0x80) - 0x80 : number;
      if (value < least || value >= least + count) {
        throw misuse(
            fmt::format("the value {} does not fit the model's {} bits, which hold {} to {}", value,
                        fields.bits, least, least + count - 1));
      }
      byte = static_cast<std::byte>(number & (count - 1));
    }
  });
}

BytesPtr packed(const BytesPtr& values, kernels::BitFields fields) {
  return subrange(std::make_shared<Packed>(narrowed(values, fields), fields), 0,
                  packed_bytes(values->size(), fields.bits));
}

}  // namespace anyweights
