#include <chrono>

#include "anyweights/error_messages.h"
#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

void warn_in_python(const std::string& warning) {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, as_utf8(warning).c_str(), 2) != 0)
    throw nb::python_error();
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const ErrorDetails& details = error.details();
    const std::string for_the_shell =
        error.message() + (error.hint().empty() ? "" : "\nhint: " + error.hint());
    const nb::object exception =
        nb::module_::import_("anyweights._errors")
            .attr("from_core")(static_cast<int>(error.kind()), error.code(),
                               to_python(error.message()), to_python(error.hint()),
                               as_utf8(for_the_shell), details.rule, path_to_python(details.path),
                               details.system_error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

void raise_if_interrupted() {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

OpenOptions opening(const Limits& limits, std::string variant) {
  return {.limits = limits,
          .session = start_remote_session(warn_in_python),
          .variant = std::move(variant)};
}

Execution interruptible(unsigned threads) {
  using Clock = std::chrono::steady_clock;
  static constexpr auto kInterval = std::chrono::milliseconds(40);
  // Short work must never wait for the GIL.
  return {threads, [next = Clock::now() + kInterval](std::uint64_t, std::uint64_t) mutable {
            if (Clock::now() < next) return;
            raise_if_interrupted();
            next = Clock::now() + kInterval;
          }};
}

nb::str path_to_python(const std::string& path) {
  PyObject* text = PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path));
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

DType dtype_from(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw misuse(quote(name) + " is not a dtype that a model can hold", did_you_mean_dtype(name));
}

Borrowed::Borrowed(nb::handle object, bool writable) {
  if (PyObject_GetBuffer(object.ptr(), &view_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) {
    throw nb::python_error();
  }
}

Borrowed::~Borrowed() {
  const nb::gil_scoped_acquire acquired;
  PyBuffer_Release(&view_);
}

}  // namespace anyweights::bindings

NB_MODULE(_core, module) {
  using namespace anyweights::bindings;
  // Tensors that a framework still holds at exit are no leak of ours.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = anyweights::version();
  module.def("usable_cores", &anyweights::usable_cores);
  bind_tensors(module);
  bind_models(module);
  bind_state(module);
  bind_options(module);
  bind_saving(module);
  bind_integrity(module);
  bind_operations(module);
  bind_calibration(module);
  bind_inspecting(module);
}
