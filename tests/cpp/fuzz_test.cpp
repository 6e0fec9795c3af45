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

TEST(Fuzzers, GetAllTheWayThroughTheirJobs) {
  const TemporaryFolder scratch;
  const LocalFolder samples("../../fuzz/samples");
  ASSERT_FALSE(samples.subfolders().empty());
  for (const std::string& name : samples.subfolders()) {
    if (name == "families" || name == "bucket") continue;
    std::string pack;
    const std::filesystem::path folder = join_path(samples.name(), name);
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      pack += "\n==> " + entry.path().lexically_relative(folder).string() + "\n" +
              content_of(open_file(entry.path()).bytes);
    }
    // The sample "adapter-dora" is for the target "adapters".
    const fuzz::Target* target = fuzz::find_target(name.substr(0, name.find('-')) + "s");
    EXPECT_TRUE(
        (target != nullptr ? target->run_job : fuzz::run_folder)(pack.substr(1), scratch.path()))
        << name;
    EXPECT_FALSE(is_missing(scratch / "job/out.gguf")) << name;
  }
  for (const auto& entry :
       std::filesystem::directory_iterator(join_path(samples.name(), "families"))) {
    const auto run = entry.path().extension() == ".gguf" ? fuzz::run_way_back : fuzz::run_families;
    EXPECT_TRUE(run(content_of(open_file(entry.path()).bytes), scratch.path())) << entry.path();
  }
  for (const char* name : {"frozen.pb", "keras.h5", "model.gguf", "model.keras", "model.onnx",
                           "model.tflite", "network.mlmodel", "tensorflow-v1.ckpt"}) {
    EXPECT_TRUE(fuzz::run_into(content_of(open_file(name).bytes), scratch.path())) << name;
  }
  for (const char* name : {"state.safetensors", "model.gguf"}) {
    EXPECT_TRUE(fuzz::run_edit(content_of(open_file(name).bytes), scratch.path())) << name;
  }
}

TEST(Fuzzers, FindNothingInWhatTheyOnceFound) {
  const LocalFolder regressions("../../fuzz/regressions");
  const TemporaryFolder scratch;
  int replayed = 0;
  for (const std::string& name : regressions.subfolders()) {
    const fuzz::Target* target = fuzz::find_target(name);
    ASSERT_NE(target, nullptr) << name;
    const LocalFolder inputs(join_path(regressions.name(), name));
    for (const std::string& input : inputs.list()) {
      EXPECT_NO_THROW(target->run(content_of(inputs.open(input).bytes), scratch.path())) << input;
      ++replayed;
    }
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace anyweights::testing
