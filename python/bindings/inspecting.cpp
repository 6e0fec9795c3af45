// Statistics, and reports as web pages.

#include "bindings.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

nb::object statistics_to_python(const Statistics& values) {
  const auto& [start, width, counts] = values.histogram;
  return fields("count"_a = values.count, "min"_a = values.minimum, "max"_a = values.maximum,
                "mean"_a = values.mean, "std"_a = values.deviation, "zeros"_a = values.zeros,
                "nans"_a = values.nans, "infinities"_a = values.infinities,
                "histogram"_a = nb::make_tuple(start, width, counts));
}

nb::dict statistics_of(const Model& model, unsigned threads) {
  const std::vector<Tensor>& tensors = model.checkpoint().tensors;
  const Execution execution = interruptible(threads);
  const auto all = without_gil([&] { return statistics(tensors, execution); });
  nb::dict by_name;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& values = all[i];
    by_name[nb::cast(tensors[i].name)] = values ? statistics_to_python(*values) : nb::none();
  }
  return by_name;
}

void write_report(const ReportFile& page, const nb::bytes& path, const Limits& limits,
                  const Selection& selection, bool as_reals, bool with_values, unsigned threads,
                  const std::string& variant) {
  const std::string name = from_python(path);
  const Execution execution = interruptible(threads);
  without_gil([&] {
    const Checkpoint model =
        plain_tensors(open(name, opening(limits, variant)), selection, as_reals);
    const auto described = std::span(model.tensors).first(with_values ? model.tensors.size() : 0);
    page.write(name, model, statistics(described, execution), limits, execution);
  });
}

}  // namespace

void bind_inspecting(nb::module_& module) {
  nb::class_<ReportFile>(module, "ReportFile")
      .def("__init__", [](ReportFile* self, const nb::bytes& path,
                          bool force) { new (self) ReportFile(from_python(path), force); })
      .def("write", write_report);
  module.def("statistics", statistics_of);
}

}  // namespace anyweights::bindings
