// Writing, converting and scanning.

#include "support.h"

namespace anyweights::c_testing {
namespace {

Owned<anyweights_report> converted(const std::string& input, const std::string& output,
                                   const Settings& settings = {}) {
  return made<anyweights_report>(anyweights_convert, input.c_str(), output.c_str(),
                                 options_of(settings).get());
}

Owned<anyweights_scan_report> scanned(const std::string& path, const Settings& settings = {}) {
  return made<anyweights_scan_report>(anyweights_scan, path.c_str(), options_of(settings).get());
}

anyweights_scanned_file first_file(const Owned<anyweights_scan_report>& report) {
  return got<anyweights_scanned_file>(anyweights_scan_report_file, report.get(), 0U);
}

anyweights_finding finding_at(const Owned<anyweights_scan_report>& report, std::size_t index) {
  return got<anyweights_finding>(anyweights_scan_report_finding, report.get(), 0U, index);
}

TEST_F(CApi, WritesTensorsFromMemoryAndReportsTheFile) {
  const auto weight = tensor_of({2, 3}, counting(6));
  const auto model = model_with("w", weight);
  ok(anyweights_model_set_tensor(model.get(), view("tied"), weight.get()));
  const std::string out = path("out.safetensors");
  const auto report = written(model, out, {{"tied", "once"}});

  ASSERT_EQ(anyweights_report_file_count(report.get()), 1U);
  auto file = got<anyweights_written_file>(anyweights_report_file, report.get(), 0U);
  EXPECT_EQ(str(file.path), out);
  EXPECT_EQ(file.bytes, std::filesystem::file_size(out));
  EXPECT_EQ(code_of(anyweights_report_file(report.get(), 1, &file)), "out_of_range");
  EXPECT_THAT(str(anyweights_report_json(report.get())), HasSubstr("\"tied_weights\""));

  const auto back = opened(out);
  EXPECT_THAT(shape_of(tensor_in(back, "w")), ElementsAre(2, 3));
  EXPECT_EQ(values_of(tensor_in(back, "tied")), counting(6));
  EXPECT_TRUE(
      anyweights_tensors_are_tied(tensor_in(back, "w").get(), tensor_in(back, "tied").get()));
}

TEST_F(CApi, ANewTensorMustFitItsBytes) {
  anyweights_tensor* tensor = nullptr;
  const std::vector<std::uint64_t> vast(2, std::uint64_t{1} << 32);
  EXPECT_EQ(code_of(anyweights_tensor_new("U8", vast.data(), 2, "", 0, &tensor)), "wrong_size");
  EXPECT_EQ(code_of(anyweights_tensor_new("F32", nullptr, 0, "abc", 3, &tensor)), "wrong_size");
  EXPECT_EQ(code_of(anyweights_tensor_new("UNKNOWN", nullptr, 0, "", 0, &tensor)), "usage");
  EXPECT_THAT(values_of(tensor_of<float>({0, 5}, {})), IsEmpty());
}

TEST_F(CApi, AReplacedTensorIsWrittenWithAllElseAsItWas) {
  const auto model = opened("checkpoint.pt");
  const std::vector<std::string> names = names_in(model);
  // It comes after a tensor whose scales are listed by themselves.
  ok(anyweights_model_set_tensor(model.get(), view("numpy.1"),
                                 tensor_of<float>({3, 4}, std::vector<float>(12, 7)).get()));
  EXPECT_EQ(names_in(model), names);
  written(model, path("out.npz"));
  const auto back = opened(path("out.npz"));
  ASSERT_THAT(names_in(back), ::testing::UnorderedElementsAreArray(names));
  EXPECT_THAT(values_of(tensor_in(back, "numpy.1")), ::testing::Each(7));
  for (const std::string& name : names)
    EXPECT_EQ(values_of<char>(tensor_in(back, name)), values_of<char>(tensor_in(model, name)))
        << name;
}

TEST_F(CApi, OpeningAndWritingGivesWhatConvertingDoes) {
  for (const std::string name : {"model.gguf", "state.safetensors", "checkpoint.pt"}) {
    const std::string ending = name == "model.gguf" ? ".gguf" : ".safetensors";
    written(opened(name), path("a" + ending), {{"force", nullptr}});
    converted(name, path("b" + ending), {{"force", nullptr}});
    EXPECT_EQ(content_of(path("a" + ending)), content_of(path("b" + ending))) << name;
  }
}

TEST_F(CApi, ConvertsWithTheFlagsOfTheCommandLine) {
  const auto report = converted("state.safetensors", path("out/"),
                                {{"root", "model"},
                                 {"select", "a"},
                                 {"select", "b"},
                                 {"dtype", "f64"},
                                 {"max_shard_size", "48"}});
  EXPECT_EQ(anyweights_report_file_count(report.get()), 3U);  // Two shards and their index.
  const auto back = opened(path("out"));
  EXPECT_THAT(names_in(back), ElementsAre("a", "b"));
  EXPECT_THAT(values_of<double>(tensor_in(back, "b")), ElementsAre(1, 2, 3));
}

TEST_F(CApi, AFileIsReplacedOnlyByForce) {
  const std::string out = put("out.npz", "precious");
  anyweights_report* report = nullptr;
  const Failure failure =
      failure_of(anyweights_convert("linear.safetensors", out.c_str(), nullptr, &report));
  EXPECT_EQ(failure.code, "already_exists");
  EXPECT_THAT(failure.hint, HasSubstr("\"force\""));
  EXPECT_EQ(content_of(out), "precious");
  converted("linear.safetensors", out, {{"force", nullptr}});
  EXPECT_THAT(names_in(opened(out)), ElementsAre("bias", "weight"));
}

TEST_F(CApi, EveryLossOfAWriteIsANote) {
  const auto notes = [](const Owned<anyweights_report>& report) {
    return by_code(anyweights_report_notes(report.get()));
  };
  EXPECT_THAT(notes(converted("linear.safetensors", path("a.npz"))),
              Contains(Key("metadata_left_out!")));

  const auto wide = model_with("w", tensor_of<float>({2}, {1e6, 1e-20F}));
  const auto of_cast = notes(written(wide, path("b.safetensors"), {{"dtype", "f16"}}));
  EXPECT_THAT(of_cast, Contains(Pair("values_overflowed!", HasSubstr("'w'"))));
  EXPECT_THAT(of_cast, Contains(Key("values_became_zero!")));

  const std::string whole = content_of("linear.safetensors");
  const std::string cut = put("cut", whole.substr(0, whole.size() - 1));
  EXPECT_THAT(notes(converted(cut, path("c.safetensors"), {{"salvage", nullptr}})),
              Contains(Pair("tensors_lost!", HasSubstr("'weight'"))));
}

TEST_F(CApi, AScanPassesDataAndNamesCode) {
  const auto data = scanned("linear.safetensors");
  EXPECT_TRUE(anyweights_scan_report_passes(data.get()));
  EXPECT_EQ(first_file(data).verdict, ANYWEIGHTS_VERDICT_DATA_ONLY);

  const auto code = scanned(put("model.pkl", "cmylib\nConfig\n)R."));
  EXPECT_FALSE(anyweights_scan_report_passes(code.get()));
  ASSERT_EQ(anyweights_scan_report_file_count(code.get()), 1U);
  anyweights_scanned_file file = first_file(code);
  EXPECT_EQ(str(file.path), path("model.pkl"));
  EXPECT_EQ(str(file.format), "pickle");
  EXPECT_EQ(file.verdict, ANYWEIGHTS_VERDICT_WOULD_RUN_CODE);
  ASSERT_EQ(file.finding_count, 1U);
  anyweights_finding finding = finding_at(code, 0);
  EXPECT_EQ(str(finding.name), "mylib.Config");
  EXPECT_THAT(str(finding.what), HasSubstr("pickle"));
  EXPECT_EQ(finding.kind, ANYWEIGHTS_FINDING_CODE);
  EXPECT_EQ(code_of(anyweights_scan_report_finding(code.get(), 0, 1, &finding)), "out_of_range");
  EXPECT_EQ(code_of(anyweights_scan_report_finding(code.get(), 1, 0, &finding)), "out_of_range");
  EXPECT_EQ(code_of(anyweights_scan_report_file(code.get(), 1, &file)), "out_of_range");
}

TEST_F(CApi, AScanTakesAllowancesAndLimits) {
  const auto some = scanned("estimators.pkl", {{"allow", "sklearn.*"}, {"allow", "unused.*"}});
  EXPECT_FALSE(anyweights_scan_report_passes(some.get()));
  ASSERT_EQ(first_file(some).finding_count, 4U);
  EXPECT_EQ(str(finding_at(some, 0).name), "xgboost.core.Booster");
  EXPECT_EQ(finding_at(some, 0).kind, ANYWEIGHTS_FINDING_FRAMEWORK_CODE);
  EXPECT_FALSE(finding_at(some, 0).is_allowed);
  EXPECT_EQ(str(finding_at(some, 1).name), "sklearn.pipeline.Pipeline");
  EXPECT_TRUE(finding_at(some, 1).is_allowed);
  EXPECT_THAT(by_code(anyweights_scan_report_notes(some.get())),
              ElementsAre(Pair(::testing::_, HasSubstr("unused.*"))));

  const auto all = scanned("estimators.pkl", {{"allow-frameworks", nullptr}});
  EXPECT_TRUE(anyweights_scan_report_passes(all.get()));
  EXPECT_EQ(first_file(all).verdict, ANYWEIGHTS_VERDICT_ALLOWED);

  const auto limited =
      scanned("estimators.pkl", {{"limit", "objects=1"}, {"allow-frameworks", nullptr}});
  EXPECT_EQ(first_file(limited).verdict, ANYWEIGHTS_VERDICT_NOT_READ_IN_FULL);
  EXPECT_EQ(finding_at(limited, 0).kind, ANYWEIGHTS_FINDING_UNREAD);
}

TEST_F(CApi, AScanOfAFolderWarnsAndWantsAModel) {
  anyweights_scan_report* none = nullptr;
  EXPECT_THAT(failure_of(anyweights_scan(path().c_str(), nullptr, &none)).message,
              HasSubstr("no model"));
  EXPECT_TRUE(anyweights_scan_report_passes(scanned(path(), {{"allow-empty", nullptr}}).get()));

  put("model.safetensors", content_of("linear.safetensors"));
  put("config.json", R"({"auto_map": {"AutoModel": "modeling.Net"}})");
  const auto report = scanned(path());
  EXPECT_THAT(by_code(anyweights_scan_report_notes(report.get())),
              Contains(Pair("remote_code", HasSubstr(path()))));
}

}  // namespace
}  // namespace anyweights::c_testing
