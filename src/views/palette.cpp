#include "views/palette.h"

#include <cstring>

#include "io/cursor.h"
#include "views/boxed_view.h"

namespace anyweights {
namespace {

class LookedUp final : public BoxedView {
 public:
  LookedUp(const Tensor& indices, Palettes palettes)
      : BoxedView(indices, palettes.block, palettes.entry_bytes), palettes_(std::move(palettes)) {
    add_source(palettes_.tables);
  }

 private:
  void fetch_step(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t width = block_bytes();
    const std::uint64_t table_bytes = palettes_.entries * width;
    const std::uint64_t mask = palettes_.entries - 1;
    const std::string indices = read_string(source(), first, out.size() / width);
    Cursor tables({"a palette", palettes_.tables}, "its table");
    const auto look_up = [&](std::uint64_t box, std::size_t begin, std::size_t end) {
      tables.seek(box * table_bytes);
      const char* table = tables.view(table_bytes).data();
      const auto copy = [&](std::size_t size) {
        for (std::size_t at = begin; at < end; ++at) {
          const std::uint64_t index = static_cast<std::uint8_t>(indices[at]) & mask;
          std::memcpy(&out[at * size], table + (index * size), size);
        }
      };
      // A constant size turns the copy into one move.
      switch (width) {
        case 2: return copy(2);
        case 4: return copy(4);
        default: return copy(width);
      }
    };
    for_each_stretch(runs_of(first, indices.size()), look_up);
  }

  Palettes palettes_;
};

}  // namespace

BytesPtr looked_up(const Tensor& indices, Palettes palettes) {
  return std::make_shared<LookedUp>(indices, std::move(palettes));
}

}  // namespace anyweights
