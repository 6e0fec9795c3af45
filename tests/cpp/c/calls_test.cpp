// What holds for every call: options, NULL, exceptions, progress, cancellation and threads.

#include <unwind.h>

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <thread>

#include "support.h"

namespace anyweights::c_testing {
namespace {

using Progress = std::function<bool(std::uint64_t done, std::uint64_t total)>;

Owned<anyweights_options> reporting_to(Progress& progress, const Settings& settings = {}) {
  auto options = options_of(settings);
  const auto call = [](void* context, std::uint64_t done, std::uint64_t total) {
    return (*static_cast<Progress*>(context))(done, total);
  };
  ok(anyweights_options_set_progress(options.get(), call, &progress));
  return options;
}

// Several pieces for the threads to share.
constexpr std::uint64_t kManyValues = 1 << 21;

// The failure of a read whose progress function calls `throwing` once the work is under way.
Failure failure_when(const std::function<void()>& throwing) {
  Progress progress = [&](std::uint64_t /*done*/, std::uint64_t total) {
    if (total > 0) throwing();
    return true;
  };
  std::vector<float> values(kManyValues);
  const auto tensor = tensor_of({kManyValues}, values);
  const auto options = reporting_to(progress, {{"threads", "2"}});
  return failure_of(
      anyweights_tensor_read(tensor.get(), options.get(), values.data(), kManyValues * 4));
}

TEST_F(CApi, AnOptionThatCannotBeSetIsAnErrorAndChangesNothing) {
  const auto options = options_of({{"dtype", "f64"}});
  const auto setting = [&](const char* name, const char* value) {
    return failure_of(anyweights_options_set(options.get(), name, value));
  };
  EXPECT_EQ(setting("dtpye", "f16").code, "no_such_option");
  EXPECT_THAT(setting("alow", "x").hint, HasSubstr("'allow'"));
  EXPECT_THAT(setting("dry-run", "false").message, HasSubstr("is a switch"));
  EXPECT_THAT(setting("root", nullptr).message, HasSubstr("needs a value"));
  EXPECT_THAT(setting("root", "").message, HasSubstr("needs a value"));
  EXPECT_THAT(setting("dtype", "f17").message, HasSubstr("not a dtype"));
  made<anyweights_report>(anyweights_convert, "linear.safetensors", path("a.npz").c_str(),
                          options.get());
  EXPECT_EQ(str(anyweights_tensor_dtype(tensor_in(opened(path("a.npz")), "bias").get())), "F64");
}

TEST_F(CApi, AnOptionThatACallWouldIgnoreIsAnError) {
  const char* file = "linear.safetensors";
  const std::string out = path("out.npz");
  const auto model = opened(file, {{"threads", "1"}});
  const auto with = [](const char* name, const char* value) { return options_of({{name, value}}); };
  anyweights_model* no_model = nullptr;
  anyweights_report* no_report = nullptr;
  anyweights_scan_report* no_scan = nullptr;
  for (anyweights_error* error : {
           anyweights_open(file, with("dtype", "f16").get(), &no_model),
           anyweights_open(file, with("salvage", nullptr).get(), &no_model),
           anyweights_tensor_verify(tensor_in(model, "bias").get(),
                                    with("dequantize", nullptr).get()),
           anyweights_write(model.get(), out.c_str(), with("variant", "fp16").get(), &no_report),
           anyweights_convert(file, out.c_str(), with("allow", "*").get(), &no_report),
           anyweights_scan(file, with("select", "*").get(), &no_scan),
       }) {
    EXPECT_EQ(code_of(error), "option_does_not_apply");
  }
}

TEST_F(CApi, NullIsAnErrorWhereOneCanBeReturned) {
  const char* file = "model.gguf";
  const std::string out = path("out.npz");
  const auto owner = opened(file);
  const auto tensor_owner = tensor_in(owner, "output_norm.weight");
  anyweights_model* model = owner.get();
  const anyweights_tensor* tensor = tensor_owner.get();
  const anyweights_string null_text = {nullptr, 1};
  struct {
    anyweights_model* model;
    anyweights_tensor* tensor;
    anyweights_buffer* buffer;
    anyweights_report* report;
    anyweights_scan_report* scan;
    const anyweights_value* value;
    anyweights_note note;
    anyweights_metadata_entry entry;
    anyweights_written_file file;
    anyweights_scanned_file scanned;
    anyweights_finding finding;
    anyweights_string text;
    std::int64_t integer;
    std::uint64_t count;
    double real;
  } to{};
  const std::vector<anyweights_error*> errors = {
      anyweights_notes_get(nullptr, 0, &to.note),
      anyweights_options_new(nullptr),
      anyweights_options_set(nullptr, "force", nullptr),
      anyweights_options_set(options_of().get(), nullptr, nullptr),
      anyweights_options_set_progress(nullptr, nullptr, nullptr),
      anyweights_options_set_cancellation(nullptr, nullptr),
      anyweights_cancellation_new(nullptr),
      anyweights_dtype_block(nullptr, &to.count, &to.count),
      anyweights_dtype_block("F32", nullptr, &to.count),
      anyweights_tensor_read(nullptr, nullptr, &to.real, 8),
      anyweights_tensor_read(tensor, nullptr, nullptr, 128),
      anyweights_tensors_read(&tensor, 1, nullptr, nullptr, nullptr),
      anyweights_tensor_read_part(tensor, 0, nullptr, nullptr, 4),
      anyweights_tensor_read_as(tensor, "F16", nullptr, nullptr, 64, nullptr),
      anyweights_tensor_read_as(tensor, nullptr, nullptr, &to.real, 8, nullptr),
      anyweights_tensor_map(nullptr, nullptr, &to.buffer),
      anyweights_tensor_map(tensor, nullptr, nullptr),
      anyweights_tensor_verify(nullptr, nullptr),
      anyweights_tensor_slice(tensor, nullptr, 1, &to.tensor),
      anyweights_tensor_new("F64", nullptr, 1, &to.real, 8, &to.tensor),
      anyweights_tensor_new("F64", nullptr, 0, nullptr, 8, &to.tensor),
      anyweights_tensor_borrow("F64", nullptr, 0, &to.real, 8, nullptr, nullptr, nullptr),
      anyweights_open(nullptr, nullptr, &to.model),
      anyweights_open(file, nullptr, nullptr),
      anyweights_open_memory(nullptr, "x", 1, nullptr, nullptr, nullptr, &to.model),
      anyweights_model_new(nullptr),
      anyweights_model_tensor(nullptr, 0, &to.tensor),
      anyweights_model_find_tensor(model, null_text, &to.tensor),
      anyweights_model_set_tensor(model, view("w"), nullptr),
      anyweights_model_set_tensor(nullptr, view("w"), tensor),
      anyweights_model_read_file(model, nullptr, nullptr, &to.buffer),
      anyweights_model_metadata(model, 0, nullptr),
      anyweights_model_find_metadata(nullptr, view("k"), &to.entry),
      anyweights_model_set_metadata(model, view("k"), null_text),
      anyweights_value_int64(nullptr, 0, &to.integer),
      anyweights_value_uint64(nullptr, 0, &to.count),
      anyweights_value_double(nullptr, 0, &to.real),
      anyweights_value_text(nullptr, 0, &to.text),
      anyweights_value_list(nullptr, 0, &to.value),
      anyweights_write(nullptr, out.c_str(), nullptr, &to.report),
      anyweights_write(model, out.c_str(), nullptr, nullptr),
      anyweights_convert(file, nullptr, nullptr, &to.report),
      anyweights_convert(file, out.c_str(), nullptr, nullptr),
      anyweights_report_file(nullptr, 0, &to.file),
      anyweights_scan(nullptr, nullptr, &to.scan),
      anyweights_scan_report_file(nullptr, 0, &to.scanned),
      anyweights_scan_report_finding(nullptr, 0, 0, &to.finding),
  };
  for (std::size_t i = 0; i < errors.size(); ++i)
    EXPECT_EQ(code_of(errors[i]), "null_argument") << i;
  EXPECT_FALSE(std::filesystem::exists(out));
  EXPECT_FALSE(anyweights_model_has_tensor(model, null_text));
}

TEST_F(CApi, NullIsEmptyWhereNoErrorCanBeReturned) {
  EXPECT_THAT(failure_of(nullptr), ::testing::FieldsAre(ANYWEIGHTS_OK, "", "", "", 0));
  for (const anyweights_string text :
       {anyweights_string_of(nullptr), anyweights_tensor_name(nullptr),
        anyweights_tensor_dtype(nullptr), anyweights_model_format(nullptr),
        anyweights_value_type(nullptr), anyweights_report_json(nullptr)}) {
    EXPECT_EQ(str(text), "");
  }
  const std::vector<std::uint64_t> counts = {
      anyweights_notes_count(nullptr),          anyweights_tensor_rank(nullptr),
      anyweights_tensor_element_count(nullptr), anyweights_tensor_byte_count(nullptr),
      anyweights_buffer_size(nullptr),          anyweights_model_tensor_count(nullptr),
      anyweights_model_metadata_count(nullptr), anyweights_value_count(nullptr),
      anyweights_report_file_count(nullptr),    anyweights_scan_report_file_count(nullptr)};
  EXPECT_THAT(counts, ::testing::Each(0));
  const std::vector<const void*> pointers = {
      anyweights_tensor_shape(nullptr), anyweights_buffer_data(nullptr),
      anyweights_model_notes(nullptr), anyweights_report_notes(nullptr),
      anyweights_scan_report_notes(nullptr)};
  EXPECT_THAT(pointers, ::testing::Each(nullptr));
  EXPECT_FALSE(anyweights_notes_have_loss(nullptr) || anyweights_tensor_has_values(nullptr) ||
               anyweights_tensors_are_tied(nullptr, nullptr) ||
               anyweights_model_has_tensor(nullptr, view("")) ||
               anyweights_value_is_list(nullptr) || anyweights_scan_report_passes(nullptr));
  anyweights_cancel(nullptr);
}

TEST_F(CApi, NoExceptionLeavesTheLibrary) {
  for (int repeat = 0; repeat < 2; ++repeat) {  // Freeing this error must leave it usable.
    const Failure memory = failure_when([] { throw std::bad_alloc(); });
    EXPECT_EQ(memory.kind, ANYWEIGHTS_ERROR_MEMORY);
    EXPECT_EQ(memory.code, "out_of_memory");
  }
  const Failure standard = failure_when([] { throw std::logic_error("of the caller"); });
  EXPECT_EQ(standard.kind, ANYWEIGHTS_ERROR_INTERNAL);
  EXPECT_THAT(standard.message, HasSubstr("of the caller"));
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): that is what is tested.
  EXPECT_EQ(failure_when([] { throw 7; }).kind, ANYWEIGHTS_ERROR_INTERNAL);
}

TEST_F(CApi, NorDoesAnExceptionOfAnotherLanguage) {
  _Unwind_Exception foreign{};
  foreign.exception_class = 0x5445'5354'5445'5354;  // "TESTTEST"
  const Failure failure = failure_when([&] { _Unwind_RaiseException(&foreign); });
  EXPECT_EQ(failure.kind, ANYWEIGHTS_ERROR_INTERNAL);
  EXPECT_THAT(failure.message, HasSubstr("not of C++"));
}

TEST_F(CApi, ProgressRisesToItsTotalOnTheCallingThread) {
  std::vector<std::uint64_t> seen;
  std::uint64_t last_total = 0;
  Progress progress = [&, caller = std::this_thread::get_id()](std::uint64_t done,
                                                               std::uint64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    seen.push_back(done);
    last_total = total;
    return true;
  };
  const auto model = model_with("w", tensor_of({kManyValues}, std::vector<float>(kManyValues)));
  made<anyweights_report>(anyweights_write, model.get(), path("out.safetensors").c_str(),
                          reporting_to(progress, {{"threads", "4"}}).get());
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.front(), 0U);
  EXPECT_EQ(seen.back(), last_total);
  EXPECT_GE(last_total, kManyValues * 4);
}

TEST_F(CApi, AWriteThatIsCancelledHalfwayLeavesNothing) {
  Progress progress = [](std::uint64_t done, std::uint64_t /*total*/) { return done == 0; };
  const auto model = model_with("w", tensor_of({kManyValues}, std::vector<float>(kManyValues)));
  anyweights_report* report = nullptr;
  const Failure failure = failure_of(anyweights_write(model.get(), path("out.safetensors").c_str(),
                                                      reporting_to(progress).get(), &report));
  EXPECT_EQ(failure.kind, ANYWEIGHTS_ERROR_CANCELLED);
  EXPECT_EQ(failure.code, "cancelled");
  EXPECT_TRUE(std::filesystem::is_empty(path()));
}

TEST_F(CApi, AnotherThreadCancelsAndTheTensorStaysUsable) {
  auto cancellation = made<anyweights_cancellation>(anyweights_cancellation_new);
  Progress progress = [&](std::uint64_t /*done*/, std::uint64_t total) {
    if (total > 0) std::thread(anyweights_cancel, cancellation.get()).join();
    return true;
  };
  const auto options = reporting_to(progress);
  ok(anyweights_options_set_cancellation(options.get(), cancellation.get()));
  const std::vector<float> values = counting(kManyValues);
  written(model_with("w", tensor_of({kManyValues}, values)), path("out.npz"));
  const auto tensor = tensor_in(opened(path("out.npz")), "w");
  std::vector<float> out(kManyValues);
  EXPECT_EQ(
      code_of(anyweights_tensor_read(tensor.get(), options.get(), out.data(), kManyValues * 4)),
      "cancelled");

  cancellation.reset();
  ok(anyweights_options_set_progress(options.get(), nullptr, nullptr));
  anyweights_model* model = nullptr;
  anyweights_scan_report* report = nullptr;
  EXPECT_EQ(code_of(anyweights_open("model.gguf", options.get(), &model)), "cancelled");
  EXPECT_EQ(code_of(anyweights_scan("model.gguf", options.get(), &report)), "cancelled");

  ok(anyweights_options_set_cancellation(options.get(), nullptr));
  ok(anyweights_tensor_read(tensor.get(), options.get(), out.data(), kManyValues * 4));
  EXPECT_TRUE(out == values);
}

TEST_F(CApi, UnpackingIsCancelledAtAnyChanceAndNeverTakenForDamage) {
  // Whether the work got as far as that chance to stop.
  const auto stops_at = [](int chance, bool scans) {
    int calls = 0;
    Progress progress = [&](std::uint64_t, std::uint64_t) { return ++calls != chance; };
    const auto options = reporting_to(progress);
    anyweights_model* model = nullptr;
    anyweights_scan_report* report = nullptr;
    const std::string code =
        code_of(scans ? anyweights_scan("legacy.tar.gz", options.get(), &report)
                      : anyweights_open("legacy.tar.gz", options.get(), &model));
    anyweights_model_free(model);
    anyweights_scan_report_free(report);
    EXPECT_EQ(code, calls >= chance ? "cancelled" : "") << chance;
    return calls >= chance;
  };
  for (const bool scans : {false, true}) {
    int chance = 1;
    // A new thread is asked at once, however lately this one was.
    while (std::async(std::launch::async, stops_at, chance, scans).get()) ++chance;
    EXPECT_GT(chance, 2);
  }
}

TEST_F(CApi, ThreadsShareAModelAndOptions) {
  constexpr std::uint64_t kRows = 8;
  constexpr std::uint64_t kColumns = 4096;
  const std::vector<float> values = counting(kRows * kColumns);
  written(model_with("w", tensor_of({kRows, kColumns}, values)), path("in.npz"));
  const auto model = opened(path("in.npz"));
  const auto options = options_of({{"threads", "2"}});
  const auto work = [&](std::uint64_t row) {
    const anyweights_range range = {row, 1, 1};
    const auto part =
        made<anyweights_tensor>(anyweights_tensor_slice, tensor_in(model, "w").get(), &range, 1U);
    std::vector<double> out(kColumns);
    ok(anyweights_tensor_read_as(part.get(), "F64", options.get(), out.data(), kColumns * 8,
                                 nullptr));
    EXPECT_TRUE(std::equal(out.begin(), out.end(), &values[row * kColumns]));

    const std::string copy = path(std::to_string(row) + ".safetensors");
    made<anyweights_report>(anyweights_write, model.get(), copy.c_str(), options.get());
    EXPECT_TRUE(values_of(tensor_in(opened(copy), "w")) == values);
  };
  std::array<std::future<void>, kRows> running;
  for (std::uint64_t row = 0; row < kRows; ++row)
    running[row] = std::async(std::launch::async, work, row);
  for (std::future<void>& each : running) each.get();
}

}  // namespace
}  // namespace anyweights::c_testing
