#include <filesystem>
#include <map>

#include "core/names.h"
#include "io/directory.h"
#include "io/system/cgroup.h"
#include "support.h"

namespace anyweights::testing {
namespace {

std::optional<unsigned> cores_with(const std::string& membership,
                                   const std::map<std::string, std::string>& files) {
  const TemporaryFolder folder;
  const std::string own = folder.write("cgroup", membership);
  const std::filesystem::path mount = folder.path();
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((mount / name).parent_path());
    folder.write(name, text);
  }
  return os::cgroup_cores(own, mount);
}

TEST(Cgroup, TheTightestQuotaOnTheWayUpCounts) {
  EXPECT_EQ(cores_with("0::/pod/job\n", {{"pod/job/cpu.max", "max 100000\n"},
                                         {"pod/cpu.max", "250000 100000\n"},
                                         {"other/cpu.max", "100000 100000\n"},
                                         {"cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(cores_with("0::/\n", {{"cpu.max", "5000 100000\n"}}), 1);
}

TEST(Cgroup, AContainerOfVersionOneHasItsGroupAsTheRoot) {
  EXPECT_EQ(cores_with("5:cpuset:/other\n4:cpu,cpuacct:/docker/f00d\n0::/\n",
                       {{"cpu/cpu.cfs_quota_us", "400000\n"},
                        {"cpu/cpu.cfs_period_us", "100000\n"},
                        {"cpu/other/cpu.cfs_quota_us", "100000\n"},
                        {"cpu/other/cpu.cfs_period_us", "100000\n"}}),
            4);
}

TEST(Cgroup, WithNoQuotaThereIsNoLimit) {
  EXPECT_EQ(cores_with("0::/\n", {{"cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(cores_with("1:cpu:/\n",
                       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
  EXPECT_EQ(cores_with("", {}), std::nullopt);
}

TEST(Paths, ThoseThatLeaveAFolderOnAnySystemAreKnown) {
  for (const char* path : {"..", "../a", "a/../../b", "/a", R"(..\a)", R"(a\..\..\b)", R"(a/..\b)",
                           R"(\a)", R"(\\host\share)", R"(C:\a)", "c:/a"})
    EXPECT_TRUE(leaves_its_folder(path)) << path;
  for (const char* path : {"", "a", "a/b", "..a", "a..", R"(a\b)", "W:0", "b:0.npy", "12:/a"})
    EXPECT_FALSE(leaves_its_folder(path)) << path;
}

TEST(Paths, AFileThatIsOnlyNamedLikeAPathOfWindowsOpens) {
  const TemporaryFolder folder;
  folder.write(R"(C:\logs\run.txt)", "text");
  const LocalFolder local(folder.path());
  EXPECT_EQ(content_of(local.open(local.list().at(0)).bytes), "text");
  for (const char* path : {"..", R"(..\secret)", R"(C:\secret)"}) {
    EXPECT_THAT(failure_of([&] { local.contains(path); }), ::testing::HasSubstr("outside of it"));
  }
}

}  // namespace
}  // namespace anyweights::testing
