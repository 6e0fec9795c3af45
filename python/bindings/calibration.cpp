// What anyweights.calibrate has measured, on its way to a file.

#include <algorithm>

#include "bindings.h"

namespace anyweights::bindings {
namespace {

std::vector<float> floats_from(const nb::bytes& bytes) {
  std::vector<float> floats(bytes.size() / sizeof(float));
  std::copy_n(bytes.c_str(), floats.size() * sizeof(float), reinterpret_cast<char*>(floats.data()));
  return floats;
}

void make_sums(MatrixSums* self, std::string name, Shape shape, bool has_inputs_last,
               const nb::bytes& counts, const nb::bytes& squares, const nb::bytes& gradients,
               const nb::bytes& products) {
  new (self) MatrixSums{std::move(name),      std::move(shape),     has_inputs_last,
                        floats_from(counts),  floats_from(squares), floats_from(gradients),
                        floats_from(products)};
}

ConvertReport write_sums(const nb::bytes& model, const nb::bytes& output, const nb::bytes& dataset,
                         std::uint32_t chunks, std::uint32_t chunk_size, const nb::iterable& sums,
                         const ConvertOptions& given) {
  const ConvertOptions options = for_one_call(given);
  Calibration calibration{from_python(dataset), chunks, chunk_size};
  for (const nb::handle each : sums)
    calibration.matrices.push_back(std::move(nb::cast<MatrixSums&>(each)));
  const std::string from = from_python(model);
  const std::string to = from_python(output);
  return without_gil([&] {
    return write_importance_matrix(open(from, options.open), std::move(calibration), to,
                                   options.save);
  });
}

}  // namespace

void bind_calibration(nb::module_& module) {
  module.attr("calibration_span") = kCalibrationSpan;
  nb::class_<MatrixSums>(module, "MatrixSums").def("__init__", make_sums);
  module.def("write_importance_matrix", write_sums);
}

}  // namespace anyweights::bindings
