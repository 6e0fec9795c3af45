#include <thread>

#include "core/text.h"
#include "support.h"
#include "views/elementwise.h"
#include "views/latin1.h"
#include "views/strided.h"

namespace anyweights::testing {
namespace {

std::string gather_naively(const std::string& source, std::size_t element, const Layout& layout) {
  std::string out;
  for (std::uint64_t i = 0; i < element_count(layout.shape); ++i) {
    std::uint64_t place = layout.offset;
    std::uint64_t rest = i;
    for (std::size_t axis = layout.shape.size(); axis-- > 0; rest /= layout.shape[axis]) {
      place += rest % layout.shape[axis] * static_cast<std::uint64_t>(layout.strides[axis]);
    }
    out.append(source, place * element, element);
  }
  return out;
}

// In reads of random lengths, which begin and end inside elements.
std::string read_raggedly(const BytesPtr& bytes, Random& random) {
  std::string out;
  while (out.size() < bytes->size())
    out += read_string(*bytes, out.size(), 1 + random.below(bytes->size()));
  return out;
}

TEST(Strided, AgreesWithIndexingForAnyStrides) {
  Random random;
  const std::string source = random.bytes(1 << 21);
  const std::vector<BytesPtr> sources = {own_bytes(source), std::make_shared<Metered>(source)};
  for (int trial = 0; trial < 600; ++trial) {
    const std::size_t element = std::vector<std::size_t>{1, 2, 3, 4, 8, 16}[random.below(6)];
    Layout layout{{}, {}, source.size() / element / 2};
    for (std::uint64_t rank = random.below(5); rank > 0; --rank) {
      const auto stride =
          static_cast<std::int64_t>(random.below(std::uint64_t{2} << random.below(11)));
      layout.shape.push_back(random.below(9));
      layout.strides.push_back(random.below(4) == 0 ? -stride : stride);
    }
    ASSERT_TRUE(layout.lies_within(source.size() / element));
    for (const BytesPtr& bytes : sources) {
      ASSERT_EQ(read_raggedly(strided(bytes, element, layout), random),
                gather_naively(source, element, layout))
          << "trial " << trial;
    }
  }
}

TEST(Strided, TransposesWhatIsLargerThanItsScratch) {
  Random random;
  const std::string source = random.bytes(4 * 1500 * 201);
  for (const Shape& shape : {Shape{1500, 201}, Shape{201, 1500}, Shape{3, 500, 201}}) {
    const Layout layout = Layout::column_major(shape);
    EXPECT_TRUE(read_raggedly(strided(std::make_shared<Metered>(source), 4, layout), random) ==
                gather_naively(source, 4, layout));
  }
}

TEST(Strided, TransposesElementsOfEverySize) {
  const std::string source = Random().bytes(16 * 131 * 200);
  const Layout layout = Layout::column_major({131, 200});
  for (const std::size_t size : {1, 2, 3, 4, 8, 16}) {
    EXPECT_TRUE(content_of(strided(own_bytes(source), size, layout)) ==
                gather_naively(source, size, layout));
  }
}

std::string pumped(const BytesPtr& bytes, unsigned threads) {
  constexpr std::size_t kPiece = 16 << 10;
  std::string out(bytes->size(), '\0');
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t at = 0; (at = next.fetch_add(kPiece)) < out.size();) {
      const std::size_t size = std::min(kPiece, out.size() - at);
      bytes->read(at, std::as_writable_bytes(std::span(out).subspan(at, size)));
    }
  };
  std::vector<std::thread> workers(threads);
  for (std::thread& worker : workers) worker = std::thread(work);
  for (std::thread& worker : workers) worker.join();
  return out;
}

TEST(Strided, ReadsItsSourceAFewTimesHoweverSmallThePieces) {
  const std::string content = Random().bytes(4 * 5003 * 401);
  for (const Shape& shape : {Shape{401, 5003}, Shape{5003, 401}, Shape{401, 3, 1667}}) {
    const Layout layout = Layout::column_major(shape);
    const std::string expected = gather_naively(content, 4, layout);
    for (const unsigned threads : {1U, 8U}) {
      const auto source = std::make_shared<Metered>(content);
      const BytesPtr view = strided(source, 4, layout);
      for (std::uint64_t passes = 1; passes <= 2; ++passes) {
        ASSERT_TRUE(pumped(view, threads) == expected);
        EXPECT_LE(source->bytes_read(), 3 * passes * content.size());
      }
    }
  }
}

TEST(Layout, KnowsWhenItReachesOutside) {
  EXPECT_TRUE((Layout{{2, 3}, {3, 1}, 1}.lies_within(7)));
  EXPECT_FALSE((Layout{{2, 3}, {3, 1}, 1}.lies_within(6)));
  EXPECT_FALSE((Layout{{3}, {-1}, 1}.lies_within(6)));
  EXPECT_FALSE((Layout{{5}, {std::int64_t{1} << 62}, 0}.lies_within(6)));
  EXPECT_FALSE((Layout{{2, 3}, {1}, 0}.lies_within(6)));
}

TEST(Slice, ReadsOnlyItsOwnBytes) {
  const auto source = std::make_shared<Metered>(Random().bytes(64 * 4096 * 4));
  const Tensor tensor{"w", DType::F32, {64, 4096}, source};
  const Tensor columns = slice(tensor, std::vector<Range>{{0, 64}, {512, 512}});
  EXPECT_EQ(content_of(columns.data).size(), 64U * 512 * 4);
  EXPECT_EQ(source->bytes_read(), 64U * 512 * 4);
}

TEST(Slice, StepsBothWaysAndRefusesWhatIsOutside) {
  const Tensor tensor = tensor_of<std::int32_t>("w", DType::I32, {2, 4}, {0, 1, 2, 3, 4, 5, 6, 7});
  const Tensor part = slice(tensor, std::vector<Range>{{1, 2, -1}, {1, 2, 2}});
  EXPECT_THAT(values_of<std::int32_t>(part), ElementsAre(5, 7, 1, 3));
  EXPECT_THAT(failure_of([&] { slice(tensor, std::vector<Range>{{1, 2}}); }), HasSubstr("outside"));
}

TEST(Slice, TakesWholeBytesOfSubByteTypes) {
  const Tensor tensor = tensor_of<std::uint8_t>("w", DType::F4, {2, 4}, {1, 2, 3, 4});
  EXPECT_THAT(values_of<std::uint8_t>(slice(tensor, std::vector<Range>{{0, 2}, {2, 2}})),
              ElementsAre(2, 4));
  EXPECT_THAT(failure_of([&] { slice(tensor, std::vector<Range>{{0, 2}, {1, 2}}); }),
              HasSubstr("byte boundaries"));
}

TEST(Elementwise, GivesTheSameBytesHoweverItIsRead) {
  Random random;
  const BytesPtr source = own_bytes(random.bytes(400'000));
  for (const BytesPtr& view :
       {cast_view(source, DType::F32, DType::F64), cast_view(source, DType::F64, DType::F16),
        byte_swapped(source, DType::C64), negated(source, DType::C128, false, true),
        unpacked(source, 2)}) {
    EXPECT_TRUE(read_raggedly(view, random) == content_of(view));
  }
}

TEST(Latin1, DecodesAcrossPagesAndRefusesWiderCharacters) {
  Random random;
  const std::string bytes = random.bytes(500'000);
  std::string text;
  for (const char byte : bytes) append_utf8(text, static_cast<unsigned char>(byte));
  EXPECT_TRUE(read_raggedly(latin1_from_utf8(own_bytes(text)), random) == bytes);
  EXPECT_EQ(latin1_from_utf8(own_bytes("\xC4\x80")), nullptr);
  EXPECT_EQ(latin1_from_utf8(own_bytes("a\xC3")), nullptr);
}

}  // namespace
}  // namespace anyweights::testing
