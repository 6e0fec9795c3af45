// Every kind of `Bytes` and every operation, from several threads. `make test-threads` runs these
// under ThreadSanitizer.

#include <barrier>
#include <thread>

#include "fixtures.h"
#include "io/directory.h"
#include "io/file.h"
#include "support.h"

namespace anyweights::testing {
namespace {

const Execution kAlone{.threads = 1};
const Execution kMany{.threads = 4, .progress = [](std::uint64_t, std::uint64_t) {}};

std::vector<std::string> contents_of(const Checkpoint& model) {
  std::vector<std::string> contents;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.data->absence() != nullptr) continue;
    contents.push_back(content_of(tensor.data));
    if (tensor.quantization) contents.push_back(content_of(tensor.quantization->real.data));
    tensor.data->verify();
  }
  return contents;
}

// Large enough to be cut into pieces.
Checkpoint large_model() {
  Random random;
  std::vector<float> values(1 << 20);
  for (float& value : values) value = static_cast<float>(random.below(2001)) - 1000;
  Checkpoint model;
  model.tensors = {tensor_of("a", DType::F32, {1024, 1024}, values)};
  model.tensors.push_back(cast(model.tensors[0], DType::BF16));
  model.tensors.back().name = "b";
  model.tensors.push_back(model.tensors.back());
  model.tensors.back().name = "tied";
  return model;
}

TEST(Threads, ShareTheTensorsOfEveryFixture) {
  for (const std::string& name : fixtures()) {
    const std::vector<std::string> expected = contents_of(open(name));
    const Checkpoint model = open(name);
    std::vector<std::jthread> readers(4);
    for (std::jthread& reader : readers) {
      reader = std::jthread([&] { EXPECT_TRUE(contents_of(model) == expected) << name; });
    }
  }
}

TEST(Threads, WriteAndCheckEveryFormat) {
  const Checkpoint model = large_model();
  const std::string digest = model_digest(model.tensors, sha256(model.tensors, kAlone));
  for (const FormatInfo& format : formats()) {
    if (!format.writable) continue;
    const TemporaryFolder folder;
    const bool is_safetensors = format.name == "safetensors";
    Checkpoint held = model;
    if (format.name == "npz") held.tensors.resize(1);  // It has no BF16.
    save(held, folder.path(),
         {.format = std::string(format.name),
          .max_shard_size = is_safetensors ? 5'000'000U : 0U,
          .execution = kMany,
          .checksum = is_safetensors});
    EXPECT_TRUE(verify(folder.path(), {}, kMany).ok()) << format.name;
    const Checkpoint read = open(folder.path());
    EXPECT_TRUE(diff(held, read, {.execution = kMany}).same()) << format.name;
    EXPECT_EQ(load(read.tensors, kMany).size(), held.tensors.size());
    if (is_safetensors) {
      EXPECT_EQ(model_digest(read.tensors, sha256(read.tensors, kMany)), digest);
    }
  }
}

TEST(Threads, SaveAsATeamWhatOneWould) {
  constexpr unsigned kSize = 2;
  const Checkpoint model = large_model();
  const TemporaryFolder folder;
  const SaveOptions sharded{.max_shard_size = 3'000'000};
  const std::vector<SavedFile> expected = save(model, folder / "alone/", sharded);
  ASSERT_GT(expected.size(), kSize);

  std::vector<std::string> messages(kSize);
  std::barrier meeting(kSize);
  std::vector<std::jthread> ranks;
  ranks.reserve(kSize);
  for (unsigned rank = 0; rank < kSize; ++rank) {
    SaveOptions options = sharded;
    options.team = {rank, kSize, [&, rank](const std::string& message) {
                      messages[rank] = message;
                      meeting.arrive_and_wait();
                      std::vector<std::string> all = messages;
                      meeting.arrive_and_wait();
                      return all;
                    }};
    ranks.emplace_back([&, options] { save(model, folder / "team/", options); });
  }
  ranks.clear();
  for (const auto& [path, size] : expected) {
    const std::string twin = folder / ("team/" + base_name(path));
    EXPECT_TRUE(content_of(open_file(twin).bytes) == content_of(open_file(path).bytes)) << twin;
  }
}

TEST(Threads, QuantizeAsOneDoes) {
  Checkpoint model = large_model();
  for (Tensor& tensor : model.tensors) tensor = quantize(tensor, DType::Q8_0);
  const TemporaryFolder folder;
  save(model, folder / "a.gguf", {.execution = kMany});
  EXPECT_EQ(sha256(open(folder / "a.gguf").tensors, kMany), sha256(model.tensors, kAlone));
  EXPECT_EQ(statistics(model.tensors, kMany).front().value_or(Statistics{}).mean,
            statistics(model.tensors, kAlone).front().value_or(Statistics{}).mean);
  const DiffReport report =
      diff(large_model(), model, {.atol = 10, .by = DiffOptions::By::value, .execution = kMany});
  EXPECT_TRUE(report.same());
}

}  // namespace
}  // namespace anyweights::testing
