// Replays what the fuzzers found, with no fuzzer. An input lies in fuzz/regressions/TARGET/.

#include <set>

#include "fixtures.h"
#include "io/file.h"
#include "support.h"
#include "targets.h"

namespace anyweights::testing {
namespace {

TEST(Fuzzers, CoverEveryFormat) {
  std::set<std::string_view> covered;
  for (const fuzz::Target& target : fuzz::targets()) {
    covered.insert(target.formats.begin(), target.formats.end());
  }
  for (const FormatInfo& format : formats()) {
    EXPECT_TRUE(covered.contains(format.name)) << format.name;
  }
}

TEST(Fuzzers, TakeTheFixturesOfTheirFormats) {
  const TemporaryFolder scratch;
  for (const std::string& name : fixtures()) {
    const std::string format = open(name).format;
    const std::string file = content_of(open_file(name).bytes);
    for (const fuzz::Target& target : fuzz::targets()) {
      const bool taken = target.run(file, scratch.path());
      EXPECT_TRUE(taken || std::ranges::count(target.formats, format) == 0) << name;
    }
  }
}

TEST(Fuzzers, FindNothingInWhatTheyOnceFound) {
  const Folder regressions("../../fuzz/regressions");
  const TemporaryFolder scratch;
  int replayed = 0;
  for (const std::string& name : regressions.subfolders()) {
    const fuzz::Target* target = fuzz::find_target(name);
    ASSERT_NE(target, nullptr) << name;
    const Folder inputs(join_path(regressions.name(), name));
    for (const std::string& input : inputs.list()) {
      EXPECT_NO_THROW(target->run(content_of(inputs.open(input).bytes), scratch.path())) << input;
      ++replayed;
    }
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace anyweights::testing
