#include <zlib.h>

#include <mutex>
#include <thread>

#include "io/checksum.h"
#include "io/cursor.h"
#include "io/directory.h"
#include "io/file.h"
#include "io/inflate.h"
#include "io/pump.h"
#include "support.h"

namespace anyweights::testing {
namespace {

std::uint32_t crc_of(const std::string& text) {
  return static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

std::string deflated(std::string text, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  deflate(&stream, Z_FINISH);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

TEST(File, MapsWithoutLettingWritesThrough) {
  const TemporaryFolder folder;
  const BytesPtr part = subrange(open_file(folder.write("a", "0123456789")).bytes, 3, 4);
  const Buffer mapped = part->map().value_or(Buffer{});
  ASSERT_EQ(std::string_view(reinterpret_cast<const char*>(mapped.data.get()), mapped.size),
            "3456");
  mapped.span()[0] = std::byte{'x'};
  EXPECT_EQ(content_of(part), "3456");
}

TEST(File, ThatShrinksIsAnErrorAndNotASignal) {
  const TemporaryFolder folder;
  const BytesPtr file = open_file(folder.write("a", "0123456789")).bytes;
  std::filesystem::resize_file(folder / "a", 4);
  EXPECT_THAT(failure_of([&] { content_of(file); }), HasSubstr("became shorter"));
  EXPECT_THAT(failure_of([&] { file->map(); }), HasSubstr("became shorter"));
}

TEST(Cursor, ReadsWhatIsThereWhereverItJumps) {
  Random random;
  const std::string text = random.bytes(300'000);
  Cursor cursor({"f", own_bytes(text)}, "it");
  for (int step = 0; step < 3000; ++step) {
    if (random.below(4) == 0) cursor.seek(random.below(text.size()));
    const std::uint64_t at = cursor.position();
    const std::uint64_t size = std::min(random.below(3000), cursor.remaining());
    ASSERT_EQ(cursor.view(size), text.substr(at, size));
  }
}

TEST(Cursor, RefusesAHugeLengthBeforeAllocating) {
  Cursor cursor({"f", own_bytes("abc")}, "its pickle");
  EXPECT_THAT(failure_of([&] { cursor.view(~std::uint64_t{0}); }), HasSubstr("f is cut short"));
}

TEST(Directory, RefusesNamesThatLeaveIt) {
  const TemporaryFolder folder;
  const std::string secret = folder.write("secret", "x");
  std::filesystem::create_directory(folder / "model");
  for (const std::string& name :
       {secret, std::string("../secret"), std::string("a/../../secret")}) {
    EXPECT_THAT(failure_of([&] { LocalFolder(folder / "model").open(name); }),
                HasSubstr("outside"));
  }
}

TEST(Checksum, CostsNoSecondPassInAnyOrder) {
  const std::string text = Random().bytes(10'000);
  const auto source = std::make_shared<Metered>(text);
  const BytesPtr checked = with_crc32({"m", source}, crc_of(text));
  for (const std::uint64_t piece : {7, 2, 9, 0, 1, 8, 4, 3, 6, 5})
    read_string(*checked, piece * 1000, 1000);
  checked->verify();
  EXPECT_EQ(source->bytes_read(), text.size());
}

TEST(Checksum, FindsAFlippedBitWhateverWasRead) {
  Random random;
  const std::string text = random.bytes(50'000);
  for (const int reads : {0, 1, 10, 5000}) {
    std::string flipped = text;
    flipped[random.below(text.size())] ^= 1;
    const auto read_and_verify = [&](const std::string& stored) {
      const BytesPtr checked = with_crc32({"m", own_bytes(stored)}, crc_of(text));
      for (int i = 0; i < reads; ++i)
        read_string(*checked, random.below(text.size()), random.below(20));
      checked->verify();
    };
    EXPECT_NO_THROW(read_and_verify(text));
    EXPECT_THAT(failure_of([&] { read_and_verify(flipped); }), HasSubstr("CRC-32"));
  }
}

TEST(Inflate, ReadsInOrderInOnePass) {
  const std::string text = Random().bytes(1 << 20);
  const auto source = std::make_shared<Metered>(deflated(text, -MAX_WBITS));
  const BytesPtr inflated = inflate_raw({"m", source}, text.size());
  for (std::size_t at = 0; at < text.size(); at += 5000) {
    ASSERT_EQ(read_string(*inflated, at, 5000), text.substr(at, 5000));
  }
  EXPECT_EQ(source->bytes_read(), source->size());
}

TEST(Inflate, SeeksInJoinedGzipMembersFromALandmark) {
  Random random;
  const std::string half = random.bytes(7 << 20);
  const std::string member = deflated(half, 16 + MAX_WBITS);
  const auto source = std::make_shared<Metered>(member + member);
  const BytesPtr inflated = inflate_gzip({"m", source});
  const std::string text = half + half;
  ASSERT_EQ(inflated->size(), text.size());
  const std::uint64_t before = source->bytes_read();
  ASSERT_EQ(read_string(*inflated, 11 << 20, 1000), text.substr(11 << 20, 1000));
  EXPECT_LT(source->bytes_read() - before, 4U << 20);
  for (int step = 0; step < 200; ++step) {
    const std::uint64_t at = random.below(text.size());
    ASSERT_EQ(read_string(*inflated, at, 1000), text.substr(at, 1000));
  }
  EXPECT_LT(source->bytes_read() - before, 2 * source->size());
}

TEST(Inflate, UnpacksAtMostTwiceWhenReadBackwards) {
  constexpr std::size_t kPiece = 64 << 10;
  const std::string text = Random().bytes(12 << 20);
  const auto source = std::make_shared<Metered>(deflated(text, -MAX_WBITS));
  const BytesPtr inflated = inflate_raw({"m", source}, text.size());
  for (std::size_t end = text.size(); end > 0; end -= kPiece) {
    ASSERT_TRUE(read_string(*inflated, end - kPiece, kPiece) == text.substr(end - kPiece, kPiece));
  }
  EXPECT_LE(source->bytes_read(), 2 * source->size());
}

TEST(Inflate, RefusesAStreamThatIsShorterThanItClaims) {
  const std::string stream = deflated(std::string(1000, 'a'), -MAX_WBITS);
  EXPECT_THAT(failure_of([&] { content_of(inflate_raw({"m", own_bytes(stream)}, 1001)); }),
              HasSubstr("less than its stated size"));
  EXPECT_THAT(
      failure_of([&] { content_of(inflate_raw({"m", own_bytes(stream.substr(0, 4))}, 1000)); }),
      HasSubstr("cut short"));
}

TEST(Pump, CoversEachJobOnceAndKeepsForwardOnlyJobsInOrder) {
  const std::vector<Job> jobs = {{9'000'001}, {0}, {7'000'000, {.forward_only = true}}, {5}};
  for (const unsigned threads : {1U, 3U, 64U}) {
    std::mutex mutex;
    std::vector<std::vector<Piece>> pieces(jobs.size());
    pump(jobs, {threads}, [&](const Piece& piece, Scratch&) {
      const std::scoped_lock lock(mutex);
      pieces[piece.job].push_back(piece);
    });
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      if (!jobs[job].traits.forward_only) std::ranges::sort(pieces[job], {}, &Piece::offset);
      std::uint64_t reached = 0;
      for (const Piece& piece : pieces[job])
        ASSERT_EQ(std::exchange(reached, reached + piece.size), piece.offset);
      EXPECT_EQ(reached, jobs[job].size);
      EXPECT_FALSE(pieces[job].empty());
    }
  }
}

TEST(Pump, StopsWhenProgressThrowsOnTheCallingThread) {
  const std::vector<Job> jobs = {{std::uint64_t{1} << 60}};
  std::thread::id reporter;
  const Execution execution{4, [&](std::uint64_t, std::uint64_t) {
                              reporter = std::this_thread::get_id();
                              throw Error(Error::Kind::usage, "stop");
                            }};
  EXPECT_EQ(failure_of([&] { pump(jobs, execution, [](const Piece&, Scratch&) {}); }), "stop");
  EXPECT_EQ(reporter, std::this_thread::get_id());
}

}  // namespace
}  // namespace anyweights::testing
