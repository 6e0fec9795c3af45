// .pt2 files. Since torch 2.9, weights are raw members that a JSON file describes; before that,
// they were a `torch.save` file inside the archive.

#include <fmt/format.h>

#include <array>
#include <map>

#include "codecs/json.h"
#include "codecs/zip.h"
#include "core/errors.h"
#include "formats/torch/layouts.h"

namespace anyweights::torch {
namespace {

constexpr std::string_view kFormatMarker = "archive_format";
constexpr auto kOldPayloads =
    std::to_array<std::string_view>({"serialized_state_dict.pt", "serialized_constants.pt",
                                     "serialized_state_dict.json", "serialized_constants.json"});

class ExportReader {
 public:
  ExportReader(const Directory& directory, Rebuilder& rebuilder)
      : directory_(directory),
        rebuilder_(rebuilder),
        arena_(rebuilder.arena()),
        top_(find_top_folder(directory, kFormatMarker).value_or("")),
        big_endian_(is_big_endian(directory, top_)) {}

  // A map from names to tensors, or one such map for each program if there are several.
  Value* read() {
    for (const std::string_view kind : {"weights", "constants"}) {
      const std::string folder = fmt::format("{}data/{}/", top_, kind);
      const std::string config = fmt::format("_{}_config.json", kind);
      for (const std::string& member : directory_.list()) {
        if (parent_of(member) != folder) continue;
        const std::string name = base_name(member);
        if (name.ends_with(config)) read_config(member, program(name, config));
        if (name.ends_with(".pt")) read_saved(member, program(name, ".pt"));
      }
    }
    for (const std::string_view payload : kOldPayloads) {
      const std::string member(payload);
      if (directory_.contains(member)) read_saved(member, programs_["model"]);
    }
    if (programs_.empty()) {
      throw unsupported(directory_.name(),
                        "is a compiled .pt2 package, whose weights are in native code",
                        "convert the file that torch.export.save wrote instead.");
    }
    if (programs_.size() == 1) return arena_.make(std::move(programs_.begin()->second));
    Value::Map root;
    for (auto& [name, map] : programs_) {
      root.entries.emplace_back(arena_.make(name), arena_.make(std::move(map)));
    }
    return arena_.make(std::move(root));
  }

 private:
  Value::Map& program(const std::string& file, std::string_view suffix) {
    return programs_[file.substr(0, file.size() - suffix.size())];
  }

  Value* read_nested(const std::string& member) {
    const Source source = directory_.open(member);
    return read_saved_zip(Archive(source.name, read_zip(source, arena_.limits())), rebuilder_);
  }

  void read_saved(const std::string& member, Value::Map& program) {
    if (directory_.open(member).bytes->size() == 0) return;
    const auto entries = entries_of(read_nested(member));
    program.entries.insert(program.entries.end(), entries.begin(), entries.end());
  }

  void read_config(const std::string& config, Value::Map& program) {
    const Value* listed = read_json(directory_.open(config), arena_)->find("config");
    if (as<Value::Map>(listed) == nullptr) throw rebuilder_.misdescribed("its weights");
    for (const auto& [name, entry] : entries_of(listed)) {
      const std::string path = parent_of(config) + std::string(text_of(member(entry, "path_name")));
      const Value* meta = member(entry, "tensor_meta");
      if (as<Value::Map>(meta) == nullptr) {
        program.entries.emplace_back(name,
                                     arena_.make(Value::Blob{.data = directory_.open(path).bytes}));
      } else if (is_true(member(entry, "use_pickle"))) {
        program.entries.emplace_back(name, read_nested(path));
      } else {
        Value::Array array = array_of(read_raw(directory_.open(path), meta));
        if (is_true(member(entry, "is_param"))) array.kind = Value::Array::Kind::parameter;
        array.requires_grad = is_true(member(meta, "requires_grad"));
        program.entries.emplace_back(name, arena_.make(std::move(array)));
      }
    }
  }

  std::uint64_t number(const Value* value) const {
    if (const auto count = count_of(member(value, "as_int"))) return *count;
    throw rebuilder_.misdescribed("the shape or strides of a tensor");
  }

  Tensor read_raw(const Source& storage, const Value* meta) {
    const std::uint64_t code = count_of(member(meta, "dtype")).value_or(0);
    Window window{dtype_of_export_code(code), {}, big_endian_};
    Layout& layout = window.layout;
    for (const Value* size : items_of(member(meta, "sizes"))) layout.shape.push_back(number(size));
    for (const Value* stride : items_of(member(meta, "strides"))) {
      layout.strides.push_back(static_cast<std::int64_t>(number(stride)));
    }
    layout.offset = number(member(meta, "storage_offset"));
    if (window.dtype == DType::UNKNOWN) {
      const std::string what = fmt::format("gives it the unknown dtype number {}", code);
      return absent_tensor(window.dtype, layout.shape, unsupported(directory_.name(), what));
    }
    if (storage.bytes->size() == 0 && element_count(layout.shape) != 0) {
      return valueless_tensor(window.dtype, layout.shape, directory_.name());
    }
    return rebuilder_.windows().open(storage.bytes, window);
  }

  const Directory& directory_;
  Rebuilder& rebuilder_;
  Arena& arena_;
  std::string top_;
  bool big_endian_;
  std::map<std::string, Value::Map> programs_;
};

}  // namespace

bool is_exported(const Directory& directory) {
  return directory.contains("serialized_exported_program.json") ||
         find_top_folder(directory, kFormatMarker);
}

Value* read_exported(const Directory& directory, Rebuilder& rebuilder) {
  return ExportReader(directory, rebuilder).read();
}

}  // namespace anyweights::torch
