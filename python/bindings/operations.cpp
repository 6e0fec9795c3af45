// convert, verify, scan and diff. Each gives the fields of its report as a dict.

#include "bindings.h"
#include "core/text.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

nb::object run_convert(const nb::bytes& input, const nb::bytes& output, const Limits& limits,
                       const Selection& selection, const std::string& dtype, bool skip_unsupported,
                       const SaveOptions& save_options, bool as_reals, const GgufOptions& gguf,
                       const IntoOptions& into, bool salvage) {
  ConvertOptions options{{limits}, selection, {},   skip_unsupported, save_options,
                         as_reals, gguf,      into, salvage};
  if (!dtype.empty()) options.dtype = dtype_from(dtype);
  const std::string from = from_python(input);
  const std::string to = from_python(output);
  const ConvertReport report = without_gil([&] { return convert(from, to, options); });

  nb::dict files;
  for (const auto& [path, bytes] : report.files) files[path_to_python(path)] = bytes;
  nb::list names;
  for (const Tensor& tensor : report.tensors) names.append(tensor.name);
  nb::dict overflows;
  for (const auto& [name, count] : report.overflows) overflows[nb::cast(name)] = count;
  return fields("files"_a = files, "tensors"_a = names, "overflows"_a = overflows,
                "notes"_a = report.notes, "weights_root"_a = report.weights_root,
                "lost"_a = report.lost);
}

nb::object run_verify(const nb::bytes& path, const Limits& limits, unsigned threads, bool finite) {
  const std::string name = from_python(path);
  const Execution execution = interruptible(threads);
  const VerifyReport report = without_gil([&] { return verify(name, limits, execution, finite); });
  nb::list problems;
  for (const auto& [tensor, message, hint, nans, infinities] : report.problems) {
    problems.append(fields("tensor"_a = tensor.empty() ? std::nullopt : std::optional(tensor),
                           "message"_a = message, "hint"_a = std::string(hint), "nans"_a = nans,
                           "infinities"_a = infinities));
  }
  return fields("format"_a = report.format.empty() ? std::nullopt : std::optional(report.format),
                "tensors"_a = report.tensors, "bytes"_a = report.bytes,
                "checksummed"_a = report.checksummed, "problems"_a = problems,
                "notes"_a = report.notes);
}

nb::list run_scan(const nb::bytes& path, const Limits& limits, unsigned threads) {
  const std::string name = from_python(path);
  const Execution execution = interruptible(threads);
  nb::list results;
  for (const ScanReport& report : without_gil([&] { return scan(name, limits, execution); })) {
    nb::list findings;
    for (const auto& [kind, found, what] : report.findings) {
      findings.append(
          fields("kind"_a = name_of(kind), "name"_a = as_utf8(found), "what"_a = as_utf8(what)));
    }
    results.append(
        fields("path"_a = path_to_python(report.path),
               "format"_a = report.format.empty() ? std::nullopt : std::optional(report.format),
               "verdict"_a = name_of(report.verdict()), "findings"_a = findings));
  }
  return results;
}

void make_gguf_options(GgufOptions* self, const std::string& quantize, bool pure,
                       const std::vector<std::string>& tensor_types, const nb::bytes& imatrix,
                       const std::string& pre_tokenizer) {
  GgufOptions options{quantize, pure, {}, from_python(imatrix), pre_tokenizer};
  for (const std::string& rule : tensor_types)
    options.tensor_types.push_back(TensorType::parse(rule));
  new (self) GgufOptions(std::move(options));
}

void make_into_options(IntoOptions* self, const nb::bytes& model, bool match_dtypes,
                       const nb::bytes& external_data, bool inline_data) {
  new (self) IntoOptions{from_python(model), match_dtypes, from_python(external_data), inline_data};
}

nb::object run_diff(const nb::bytes& path_a, const nb::bytes& path_b, const Limits& limits,
                    const Selection& selection, double atol, double rtol, bool by_value,
                    unsigned threads, const ReportFile* page) {
  const DiffOptions options{atol, rtol, by_value ? DiffOptions::By::value : DiffOptions::By::name,
                            interruptible(threads)};
  const std::string first = from_python(path_a);
  const std::string second = from_python(path_b);
  const DiffReport report = without_gil([&] {
    const auto [a, b] = select_both(open(first, {limits}), open(second, {limits}), selection);
    DiffReport result = diff(a, b, options);
    if (page != nullptr) page->write(result, first, second);
    return result;
  });
  nb::list pairs;
  for (const TensorDiff& pair : report.pairs) {
    pairs.append(fields(
        "name"_a = pair.a.name, "name_b"_a = pair.b.name, "dtype"_a = info(pair.a.dtype).name,
        "dtype_b"_a = info(pair.b.dtype).name, "shape"_a = nb::tuple(nb::cast(pair.a.shape)),
        "shape_b"_a = nb::tuple(nb::cast(pair.b.shape)), "status"_a = name_of(pair.status),
        "mismatches"_a = pair.mismatches, "max_error"_a = pair.max_error,
        "relative_error"_a = pair.relative_error, "cosine"_a = pair.cosine,
        "reason"_a = pair.reason, "transposed"_a = pair.transposed));
  }
  return fields("same"_a = report.same(), "only_in_a"_a = report.only_in_a,
                "only_in_b"_a = report.only_in_b, "tensors"_a = pairs, "notes"_a = report.notes);
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<GgufOptions>(module, "GgufOptions").def("__init__", make_gguf_options);
  nb::class_<IntoOptions>(module, "IntoOptions").def("__init__", make_into_options);
  module.def("scan", run_scan);
  module.def("convert", run_convert);
  module.def("verify", run_verify);
  module.def("diff", run_diff, "a"_a, "b"_a, "limits"_a, "selection"_a, "atol"_a, "rtol"_a,
             "by_value"_a, "threads"_a, "page"_a.none());
}

}  // namespace anyweights::bindings
