// The private module `anyweights._core`. Its contract is the stub, _core.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <vector>

#include "anyweights/anyweights.h"
#include "anyweights/error_messages.h"

namespace anyweights::bindings {

namespace nb = nanobind;

/// A checkpoint whose tensors can be found by name. Those of block types are F32 in it.
class Model {
 public:
  explicit Model(Checkpoint checkpoint);
  Model(CastModel cast, Checkpoint original);
  Model(Model&&) = default;  // A copy would point into the original.

  const Checkpoint& checkpoint() const { return checkpoint_; }
  /// The tensors, sorted by name.
  const std::vector<const Tensor*>& sorted() const { return sorted_; }
  const Tensor* find(std::string_view name) const;
  /// The same as the file has it.
  const Tensor* find_stored(std::string_view name) const;

  /// Before any cast. Checksums are compared in this, so that a cast reads each value once.
  const Checkpoint& original() const { return original_ ? *original_ : checkpoint_; }
  /// What is loaded for an array of the state.
  Tensor loaded_as(const Tensor& array) const;
  /// Empty unless it is cast.
  ConvertReport cast_report() const { return report_ ? report_() : ConvertReport(); }

 private:
  std::map<std::tuple<BytesPtr, DType, Shape>, Tensor> casts_;
  std::function<ConvertReport()> report_;
  std::optional<Checkpoint> original_;
  Checkpoint checkpoint_;
  std::map<std::string, Tensor, std::less<>> blocks_;
  std::vector<const Tensor*> sorted_;
};

/// For work that runs without the GIL: it lets Ctrl-C in, some twenty times a second.
Execution interruptible(unsigned threads);

/// Takes the GIL.
void raise_if_interrupted();

/// With a new session, whose warnings are Python's.
OpenOptions opening(const Limits& limits = {}, std::string variant = {});

/// The text, with options as keyword arguments.
std::string to_python(const Note& note);
std::vector<std::string> to_python(const Notes& notes);
std::vector<std::string> codes_of(const Notes& notes);

template <class Work>
auto without_gil(const Work& work) {
  const StopCheck check(raise_if_interrupted);
  const nb::gil_scoped_release released;
  return work();
}

/// A dict, from arguments such as `"name"_a = value`.
template <class... Fields>
nb::object fields(Fields&&... named) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<Fields>(named)...);
}

/// Paths cross as bytes, since they need not be UTF-8.
inline std::string from_python(const nb::bytes& path) { return {path.c_str(), path.size()}; }
nb::str path_to_python(const std::string& path);

/// `options` for one call: with a session, and open to Ctrl-C.
ConvertOptions for_one_call(ConvertOptions options);

/// Throws if there is no such dtype.
DType dtype_from(std::string_view name);

/// A buffer that Python lends, such as bytes or an array, for as long as this lives.
class Borrowed {
 public:
  Borrowed(nb::handle object, bool writable);
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed();

  std::span<std::byte> span() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

void bind_tensors(nb::module_& module);
void bind_models(nb::module_& module);
void bind_state(nb::module_& module);
void bind_saving(nb::module_& module);
void bind_integrity(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_inspecting(nb::module_& module);
void bind_calibration(nb::module_& module);
void bind_options(nb::module_& module);

}  // namespace anyweights::bindings
