#include "formats/numpy/numpy.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "formats/numpy/header.h"
#include "formats/python_objects/arrays.h"
#include "formats/torch/objects.h"
#include "io/spool.h"

namespace anyweights::numpy {
namespace {

constexpr std::string_view kArrayName = "npy";
constexpr std::string_view kArchiveName = "npz";
constexpr std::string_view kExtension = ".npy";

// What people add to an .npz file to describe it.
constexpr auto kDescriptions =
    std::to_array<std::string_view>({".json", ".txt", ".md", ".yaml", ".yml"});

// An array of objects is a pickle of itself, and takes the rest of the file for all we know.
Value* read_pickled(Cursor& cursor, torch::Rebuilder& rebuilder) {
  const Source rest = seekable({cursor.file(), cursor.lazy(cursor.remaining())});
  rest.bytes->verify();
  cursor = Cursor(rest, "its pickle");
  const std::size_t first = rebuilder.arena().nodes().size();
  Value* root = rebuilder.unpickle(cursor);
  rebuilder.rebuild_from(first);
  return root;
}

Value* read_array(Cursor& cursor, torch::Rebuilder& rebuilder) {
  Arena& arena = rebuilder.arena();
  const auto [type, shape, fortran] = read_header(cursor, arena.limits());
  if (type.kind == python::ElementType::Kind::object) return read_pickled(cursor, rebuilder);
  python::ArrayMaker maker(arena, rebuilder.notes());
  const BytesPtr data = cursor.lazy(maker.size_of(type, shape));
  return arena.make(maker.make(type, shape, fortran, data));
}

bool is_at_array(Cursor& cursor) {
  if (cursor.remaining() < kMagic.size()) return false;
  const bool found = cursor.view(kMagic.size()) == kMagic;
  cursor.seek(cursor.position() - kMagic.size());
  return found;
}

Checkpoint open_array(const ModelFile& file, const OpenOptions& options) {
  Checkpoint checkpoint = torch::read_objects(
      file.name, options, [&](torch::Rebuilder& with) { return read_arrays(file, with); });
  checkpoint.format = kArrayName;
  if (checkpoint.tensors.empty() && as<Value::Map>(checkpoint.state.get()) == nullptr) {
    checkpoint.extras.clear();
    checkpoint.notes.add("no_tensors", "its array holds strings, times or objects, and no tensor.");
  }
  return checkpoint;
}

bool is_archive(const Directory& directory) {
  if (dynamic_cast<const Archive*>(&directory) == nullptr) return false;
  std::vector<std::string> members = directory.list();
  std::erase_if(members, [](const std::string& member) {
    return std::ranges::count(kDescriptions, extension_of(member)) > 0;
  });
  return !members.empty() &&
         std::ranges::all_of(members, [](const auto& name) { return name.ends_with(kExtension); });
}

Checkpoint open_archive(const Directory& directory, const OpenOptions& options) {
  Checkpoint checkpoint =
      torch::read_objects(directory.name(), options,
                          [&](torch::Rebuilder& with) { return read_members(directory, with); });
  checkpoint.format = kArchiveName;
  checkpoint.weights_root.reset();
  return checkpoint;
}

}  // namespace

Value* read_arrays(const Source& source, torch::Rebuilder& rebuilder) {
  Cursor cursor(source, "its array");
  std::vector<Value*> arrays = {read_array(cursor, rebuilder)};
  while (is_at_array(cursor)) arrays.push_back(read_array(cursor, rebuilder));
  rebuilder.pass_over_rest(cursor, "the array");
  if (arrays.size() == 1) return arrays.front();
  rebuilder.notes().emplace("several_objects",
                            "it holds " + counted(arrays.size(), "array") +
                                ", one after the other. They are read as a list.");
  return rebuilder.arena().make(Value::List{.items = std::move(arrays)});
}

Value* read_members(const Directory& directory, torch::Rebuilder& rebuilder) {
  Arena& arena = rebuilder.arena();
  Value::Map arrays;
  directory.expect(directory.list());
  for (std::string name : directory.list()) {
    const Source source = directory.open(name);
    const bool is_array = name.ends_with(kExtension);
    if (is_array) name.resize(name.size() - kExtension.size());
    Value* value =
        is_array ? read_arrays(source, rebuilder) : arena.make(Value::Blob{.data = source.bytes});
    arrays.entries.emplace_back(arena.make(std::move(name)), value);
  }
  return arena.make(std::move(arrays));
}

Format array_format() {
  return {
      .info = {kArrayName, "numpy.save", {kExtension}},
      .probe_file = [](const ModelFile& file) { return file.head.starts_with(kMagic); },
      .read_file = open_array,
  };
}

Format archive_format() {
  return {
      .info = {kArchiveName, "numpy.savez, compressed or not", {".npz"}, true},
      .probe_directory = is_archive,
      .read_directory = open_archive,
      .write = {.lay_out = write_archive, .holds = holds},
  };
}

}  // namespace anyweights::numpy
