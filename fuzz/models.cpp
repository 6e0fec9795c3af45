// The targets of formats. They go through the public API, as a user's file does.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "anyweights/anyweights.h"
#include "codecs/packing.h"
#include "codecs/zip_format.h"
#include "core/text.h"
#include "targets.h"

namespace anyweights::fuzz {
namespace {

// A zip archive with no checksums, as torch may write one.
std::string zip_of(std::string_view pack) {
  std::string archive;
  std::string directory;
  for (const auto& [name, content] : files_in_pack(pack)) {
    std::string fields(14, '\0');  // Version, flags, method, time and CRC.
    append_number<std::uint32_t>(fields, content.size());
    append_number<std::uint32_t>(fields, content.size());
    append_number<std::uint32_t>(fields, name.size());  // And no extra field.
    directory.append(zip::signature::kDirectoryEntry).append(2, '\0').append(fields);
    append_number<std::uint32_t>(directory.append(10, '\0'), archive.size());
    directory.append(name);
    archive.append(zip::signature::kLocalHeader).append(fields).append(name).append(content);
  }
  std::string end = std::string(zip::signature::kEnd).append(8, '\0');
  append_number<std::uint32_t>(end, directory.size());
  append_number<std::uint32_t>(end, archive.size());
  return archive + directory + end.append(2, '\0');
}

// If no format takes a file, the reader of its extension is tried.
std::string usual_extension(std::string_view format) {
  static const std::vector<FormatInfo> all = formats();
  return std::string(std::ranges::find(all, format, &FormatInfo::name)->extensions.front());
}

void read_tensor(const Tensor& tensor) {
  require(is_utf8(tensor.name), "a name is UTF-8");
  if (tensor.data->absence() != nullptr) return;
  require(info(tensor.dtype).kind == DTypeInfo::Kind::opaque ||
              byte_count(tensor.dtype, tensor.shape) == tensor.data->size(),
          "a tensor has as many bytes as its shape needs");
  attempt([&] { read_twice(*tensor.data); });
}

void read_model(const Checkpoint& model) {
  require(model.tensors.size() <= kLimits.tensors, "the limit on tensors holds");
  std::set<std::string_view> names;
  for (const Tensor& tensor : model.tensors) {
    require(names.insert(tensor.name).second, "names are distinct");
    require(tensor.shape.size() <= kLimits.rank, "the limit on rank holds");
    read_tensor(tensor);
    if (tensor.quantization) {
      for (const Tensor& parameter : tensor.quantization->parameters) read_tensor(parameter);
      read_tensor(tensor.quantization->real);
    }
    if (info(tensor.dtype).kind == DTypeInfo::Kind::quantized) {
      attempt([&] { read_tensor(cast(tensor, DType::F32)); });
    }
  }
  for (const Attachment& attachment : model.attachments) {
    attempt([&] { read_twice(*attachment.data); });
  }
}

// The writers that keep the objects around the tensors walk whatever graph the file made.
void lay_out_state(const Checkpoint& model, const std::string& folder) {
  for (const char* name : {"/out.safetensors", "/out.pt"}) {
    try {
      save(model, folder + name, {.dry_run = true});
    } catch (const Error&) {
      continue;  // A writer may refuse a model for any reason.
    }
  }
}

}  // namespace

bool run_model(std::string_view input, std::span<const std::string_view> family,
               const std::string& folder) {
  const bool packed = is_pack(input);
  const std::string path = folder + "/model" + (packed ? "" : usual_extension(family.front()));
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << (packed ? zip_of(input) : std::string(input));

  std::vector<ScanReport> reports;
  attempt([&] { reports = scan(path, kLimits, {.threads = 1}); });
  const bool is_ours = std::ranges::any_of(reports, [&](const ScanReport& report) {
    return std::ranges::count(family, report.format) > 0;
  });
  // A scan reports the files of the ranks one by one, and a runner's as what it holds.
  const auto holds = [&](std::string_view text) { return input.find(text) != input.npos; };
  const bool is_of_parts = family.front() == "deepspeed"   ? holds("_rank_")
                           : family.front() == "llamafile" ? holds("ollama") || holds("MZqFpD")
                                                           : false;
  if (!is_ours && !is_of_parts) return false;
  Checkpoint model;
  // What only a tolerant reader gives is read too, by `verify` and by `convert --salvage`.
  for (const bool tolerant : {false, true}) {
    if (attempt([&] { model = open(path, {kLimits, tolerant}); })) break;
  }
  read_model(model);
  if (model.state) lay_out_state(model, folder);
  return true;
}

}  // namespace anyweights::fuzz
