#include "formats/torch/objects.h"

#include "formats/python_objects/flatten.h"
#include "formats/torch/nested.h"

namespace anyweights::torch {

Checkpoint read_objects(const std::string& file, const OpenOptions& options, const ReadRoot& read) {
  const auto arena = std::make_shared<Arena>(file, options.limits);
  python::Audit audit(options);
  Rebuilder rebuilder(*arena, options.on_finding ? &audit : nullptr);
  const Value* root = nullptr;
  try {
    root = read(rebuilder);
  } catch (const Error&) {
    audit.report(*arena);  // Python runs what comes before the fault.
    throw;
  }
  audit.report(*arena);
  open_nested_files(root, *arena, options, rebuilder.notes());
  Checkpoint checkpoint = python::flatten(*arena, {arena, root});
  checkpoint.unread = rebuilder.passed_over();
  for (const Note& note : rebuilder.notes()) checkpoint.notes.add(note);
  return checkpoint;
}

}  // namespace anyweights::torch
