// Every good fixture is also input for damage: whatever is done to it, reading it gives values or
// an `Error`. The sanitized build shows that nothing else happens on the way.

#include <array>
#include <set>

#include "fixtures.h"
#include "io/file.h"
#include "support.h"
#include "targets.h"

namespace anyweights::testing {
namespace {

// The names and hashes of the tensors, or nothing if the file is refused.
std::optional<std::vector<std::string>> read_all(const std::string& file) {
  try {
    const OpenOptions options{.limits = {.expanded_bytes = 1 << 20}};
    const Checkpoint model = spell_out_quantization(open(own_bytes(file), "f", options));
    std::vector<std::string> contents = sha256(model.tensors);
    if (std::ranges::count(contents, "") > 0) return std::nullopt;  // A tensor is refused.
    for (const Tensor& tensor : model.tensors) contents.push_back(tensor.name);
    return contents;
  } catch (const Error& error) {
    EXPECT_NE(error.kind(), Error::Kind::usage) << error.what();
    return std::nullopt;
  }
}

TEST(Fixtures, CoverEveryFormat) {
  std::set<std::string> covered;
  for (const std::string& name : fixtures()) {
    // A runner's file opens as the format that it holds.
    const Checkpoint model = open(name);
    covered.insert(model.format);
    if (model.layout.find("llamafile") != std::string::npos) covered.insert("llamafile");
    if (model.layout.find("Ollama") != std::string::npos) covered.insert("ollama");
  }
  for (const FormatInfo& format : formats())
    EXPECT_TRUE(covered.contains(std::string(format.name))) << format.name;
}

TEST(Fixtures, AreHeldToTheLimitOnTensors) {
  for (const std::string& name : fixtures()) {
    const std::uint64_t count = open(name).tensors.size();
    EXPECT_EQ(open(name, {.limits = {.tensors = count}}).tensors.size(), count);
    if (count == 0) continue;
    EXPECT_THAT(failure_of([&] { open(name, {.limits = {.tensors = count - 1}}); }),
                HasSubstr("the limit tensors is"))
        << name;
  }
}

TEST(Fixtures, CutAnywhereAreRefusedOrWhole) {
  Random random;
  for (const std::string& name : fixtures()) {
    const std::string file = content_of(open_file(name).bytes);
    const auto whole = read_all(file);
    ASSERT_TRUE(whole.has_value()) << name;
    for (int trial = 0; trial < 100; ++trial) {
      const std::size_t size = random.below(file.size());
      const auto cut = read_all(file.substr(0, size));
      EXPECT_TRUE(!cut || cut == whole) << name << " cut to " << size;
    }
  }
}

TEST(Fixtures, CorruptedAnywhereAreRefusedOrRead) {
  Random random;
  for (const std::string& name : fixtures()) {
    const std::string file = content_of(open_file(name).bytes);
    const auto whole = read_all(file);
    int refused = 0;
    for (int trial = 0; trial < 400; ++trial) {
      std::string corrupt = file;
      const std::size_t at = random.below(file.size());
      corrupt[at] = static_cast<char>(corrupt[at] ^ static_cast<char>(1 + random.below(255)));
      const auto found = read_all(corrupt);
      refused += found ? 0 : 1;
      if (name == "checkpoint.pt") {  // It has checksums, so it may never be read wrongly.
        EXPECT_TRUE(!found || found == whole) << name << " at " << at;
      }
    }
    EXPECT_GT(refused, 0) << name;
  }
}

// One flipped byte seldom makes a size that overflows. The fuzzers' targets also scan, read what is
// left of a damaged file, and check what every reader promises.
TEST(Fixtures, WithExtremeNumbersAnywhereBreakNoPromise) {
  constexpr std::array<std::uint64_t, 5> kExtremes = {0, ~0ULL, ~0ULL >> 1, 1ULL << 63, 1ULL << 31};
  const TemporaryFolder scratch;
  Random random;
  for (const std::string& name : fixtures()) {
    const std::string file = content_of(open_file(name).bytes);
    const std::string format = open(name).format;
    const std::array<std::string_view, 1> family = {format};
    for (int trial = 0; trial < 60; ++trial) {
      std::string corrupt = file;
      const std::size_t width = random.below(2) == 0 ? 4 : 8;
      const std::size_t at = random.below(file.size() - width);
      std::memcpy(&corrupt[at], &kExtremes.at(random.below(kExtremes.size())), width);
      EXPECT_NO_THROW(fuzz::run_model(corrupt, family, scratch.path())) << name << " at " << at;
    }
  }
}

}  // namespace
}  // namespace anyweights::testing

// In the sanitized build, this makes a huge allocation fail the test.
// NOLINTNEXTLINE(*-reserved-identifier, cert-dcl*, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "max_allocation_size_mb=256";
}
