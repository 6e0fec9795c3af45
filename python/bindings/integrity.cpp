// Checksums, the digest of a model, and editing.

#include "anyweights/error_messages.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

// A key, a value, a type, whether it is text, and the path of a file to take the value from.
using Change = std::tuple<std::string, std::string, std::string, bool, std::optional<nb::bytes>>;

std::size_t check_model(const Model& model, unsigned threads) {
  const Execution execution = interruptible(threads);
  return without_gil([&] { return compare_checksums(model.original().tensors, execution); });
}

nb::tuple digest_of(const nb::bytes& path, const Limits& limits, const Selection& selection,
                    unsigned threads, const std::string& variant) {
  const std::string name = from_python(path);
  const Execution execution = interruptible(threads);
  Notes notes;
  const std::string digest = without_gil([&] {
    const Checkpoint model = plain_tensors(open(name, opening(limits, variant)), selection);
    model.require_weights();
    for (const Tensor& tensor : model.tensors) {
      if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
    }
    notes = model.notes;
    return model_digest(model.tensors, sha256(model.tensors, execution));
  });
  return nb::make_tuple(digest, to_python(notes), codes_of(notes));
}

nb::tuple run_edit(const nb::bytes& path, const std::vector<Change>& changes,
                   const std::vector<std::string>& unset, const nb::bytes& output, bool force,
                   bool dry_run, const Limits& limits) {
  EditOptions options{{},      unset,  from_python(output), force,
                      dry_run, limits, interruptible(0),    opening().session};
  for (const auto& [key, value, type, is_text, file] : changes) {
    const Setting setting{key, file ? from_python(*file) : value, type, is_text};
    options.set.push_back(file ? setting.with_file(limits, options.session) : setting);
  }
  const std::string name = from_python(path);
  const EditReport report = without_gil([&] { return edit(name, options); });
  nb::list set;
  for (const Metadata::Entry& entry : report.set.entries) set.append(entry.key);
  return nb::make_tuple(path_to_python(report.path), set, report.removed, to_python(report.notes),
                        codes_of(report.notes));
}

}  // namespace

void bind_integrity(nb::module_& module) {
  module.def("compare_checksums", check_model);
  module.def("digest", digest_of);
  module.def("edit", run_edit);
}

}  // namespace anyweights::bindings
