// The targets of jobs, which parse more than a reader does: a folder, a scheme, an adapter, a
// recipe, `--into` and `edit`.

#include "jobs.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/names.h"
#include "io/paths.h"
#include "transform/merge/merge.h"

namespace anyweights::fuzz {
namespace {

void require_it_opens(const std::string& path) {
  require(succeeds([&] { open(path); }), "what was written opens");
}

void read_all(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.data->absence() != nullptr) continue;
    require(byte_count(tensor.dtype, tensor.shape) == tensor.data->size(),
            "a weight has the size of its shape");
    succeeds([&] {
      const std::string whole = read_string(*tensor.data, 0, tensor.data->size());
      const std::size_t third = whole.size() / 3;
      require(read_string(*tensor.data, third, third) == whole.substr(third, third),
              "a part is as in the whole");
    });
  }
}

void read_and_write(Checkpoint model, const std::string& scratch) {
  if (model.tensors.empty()) return;
  read_all(model.tensors);
  model.folder.reset();
  succeeds([&] { write(model, scratch + "/job/out.gguf", on_one_thread()); });
}

}  // namespace

std::string laid_out(std::string_view input, const std::string& scratch) {
  std::filesystem::remove_all(scratch + "/job");
  std::filesystem::create_directory(scratch + "/job");
  std::string path = scratch + "/job/in";
  if (!is_pack(input)) {
    std::ofstream(path, std::ios::binary) << input;
    return path;
  }
  for (const auto& [name, content] : files_in_pack(input)) {
    if (leaves_its_folder(name)) continue;
    const std::string file = join_path(path, name);
    std::error_code ignored;
    std::filesystem::create_directories(parent_of(file), ignored);
    std::ofstream(file, std::ios::binary) << content;
  }
  return path;
}

std::optional<Checkpoint> open_if_small(const std::string& path) {
  Checkpoint model;
  if (!succeeds([&] { model = spell_out_quantization(open(path, {kLimits})); })) return {};
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : model.tensors) bytes += std::min(tensor.data->size(), kLargestModel);
  return bytes < kLargestModel ? std::optional(model) : std::nullopt;
}

ConvertOptions on_one_thread() {
  return {.open = {kLimits}, .save = {.execution = {.threads = 1}}};
}

bool run_folder(std::string_view input, const std::string& scratch) {
  if (!is_pack(input)) return false;
  const std::string path = laid_out(input, scratch);
  const std::optional<Checkpoint> model = open_if_small(path);
  if (!model || !model->folder || !model->folder->find("config.json")) return false;

  ConvertOptions casting = on_one_thread();
  casting.dtype = DType::F16;
  casting.save.dry_run = true;
  succeeds([&] { write(*model, scratch + "/job/cast/", casting); });

  ConvertOptions quantizing = on_one_thread();
  quantizing.gguf.quantize = "Q4_0";
  if (model->folder->find("imatrix")) quantizing.gguf.imatrix = path + "/imatrix";
  const std::string gguf = scratch + "/job/out.gguf";
  if (!succeeds([&] { write(*model, gguf, quantizing); })) return true;
  require_it_opens(gguf);
  succeeds([&] { diff(*model, open(gguf), {.execution = {.threads = 1}}); });
  succeeds([&] { convert(gguf, scratch + "/job/back/", casting); });

  constexpr std::uint64_t kFitBytes = 6000;
  quantizing.gguf.quantize.clear();
  quantizing.gguf.fit = {.bytes = kFitBytes};
  const std::string fitted = scratch + "/job/fitted.gguf";
  if (succeeds([&] { write(*model, fitted, quantizing); })) require_it_opens(fitted);
  return true;
}

bool run_schemes(std::string_view input, const std::string& scratch) {
  if (!is_pack(input)) return false;
  const std::optional<Checkpoint> model = open_if_small(laid_out(input, scratch));
  if (!model) return false;
  std::vector<Tensor> reals;
  bool is_quantized = false;
  succeeds([&] {
    is_quantized = !quantized_weights(*model).empty();
    reals = dequantize(*model).tensors;
  });
  read_all(reals);

  const std::vector<std::string> schemes = scheme_names();
  ConvertOptions options = on_one_thread();
  Checkpoint plain = *model;
  options.gguf.quantize = schemes[input.size() % schemes.size()];
  const std::string out = scratch + "/job/out/";
  if (succeeds([&] { write(*model, out, options); })) require_it_opens(out);
  if (succeeds([&] { plain = dequantize(std::move(plain)); })) {
    plain.folder.reset();
    succeeds([&] { write(plain, scratch + "/job/out.gguf", on_one_thread()); });
  }
  return is_quantized;
}

bool run_adapters(std::string_view input, const std::string& scratch) {
  if (!is_pack(input)) return false;
  const std::string path = laid_out(input, scratch);
  const std::optional<Checkpoint> base = open_if_small(path);
  const std::optional<Checkpoint> adapter = open_if_small(path + "/adapter");
  if (!base || !adapter) return false;
  succeeds([&] { describe_adapter(*adapter); });
  const Lora lora{path + "/adapter", input.size() % 2 == 0 ? 1 : 0.5};
  Checkpoint merged;
  succeeds([&] { merged = apply_adapters(*base, {&lora, 1}, {kLimits}); });
  read_and_write(std::move(merged), scratch);

  ConvertOptions options = on_one_thread();
  options.base = path;
  const std::string gguf = scratch + "/job/adapter.gguf";
  if (succeeds([&] { write(*adapter, gguf, options); })) require_it_opens(gguf);
  return true;
}

bool run_recipes(std::string_view input, const std::string& scratch) {
  if (!is_pack(input)) return false;
  const std::optional<Checkpoint> model = open_if_small(laid_out(input, scratch));
  const BytesPtr yaml = model && model->folder ? model->folder->find("recipe.yml") : nullptr;
  if (!model || !yaml) return false;
  Checkpoint merged;
  succeeds([&] {
    const merging::Recipe recipe = merging::read_recipe({"recipe.yml", yaml});
    // Every other one has its bytes in reverse, so that they differ.
    std::vector<Checkpoint> models(recipe.models.size(), *model);
    for (std::size_t i = 1; i < models.size(); i += 2) {
      for (Tensor& tensor : models[i].tensors) {
        const std::string bytes = read_string(*tensor.data, 0, tensor.data->size());
        tensor.data = own_bytes({bytes.rbegin(), bytes.rend()});
      }
    }
    merged = merging::merge_by_recipe(std::move(models), recipe, {}, {});
  });
  read_and_write(std::move(merged), scratch);
  return true;
}

bool run_into(std::string_view input, const std::string& scratch) {
  const std::string path = laid_out(input, scratch);
  const std::optional<Checkpoint> model = open_if_small(path);
  if (!model) return false;

  std::vector<Tensor> changed;
  for (Tensor tensor : model->tensors) {
    std::string values;
    if (!succeeds([&] { values = read_string(*tensor.data, 0, tensor.data->size()); })) continue;
    for (char& byte : values) byte = static_cast<char>(byte ^ 1);
    tensor.data = own_bytes(std::move(values));
    changed.push_back(std::move(tensor));
  }
  ConvertOptions options = on_one_thread();
  options.into.model = path;
  if (model->format == "onnx" && input.size() % 2 == 0) options.into.external_data = "data";
  const std::string output = scratch + (is_pack(input) ? "/job/out/" : "/job/out");
  // One tensor that cannot be put back stops them all, so fewer are tried until some go in.
  for (; !changed.empty(); changed.resize(changed.size() / 2)) {
    Checkpoint weights;
    weights.tensors = changed;
    if (!succeeds([&] { write(weights, output, options); })) continue;
    open_if_small(output);  // A tensor may overlap the file's structure, so this may fail.
    return true;
  }
  return false;
}

bool run_edit(std::string_view input, const std::string& scratch) {
  if (is_pack(input)) return false;
  const std::string path = laid_out(input, scratch);
  const std::optional<Checkpoint> model = open_if_small(path);
  EditOptions options{.set = {{"fuzz.new", "[1, 2]"}},
                      .output = scratch + "/job/out",
                      .limits = kLimits,
                      .execution = {.threads = 1}};
  // The file's own keys and values stand for what a user may type.
  if (model && model->metadata.entries.size() > 2) {
    const std::vector<Metadata::Entry>& entries = model->metadata.entries;
    options.unset = {entries[entries.size() - 1].key};
    options.set.push_back({entries[entries.size() - 2].key, entries[entries.size() - 3].text});
  }
  if (!succeeds([&] { edit(path, options); })) {
    options.set.resize(1);
    if (!succeeds([&] { edit(path, options); })) return false;
  }
  // Keys of ours may add tensors, and those of a split model lead to other files.
  const std::optional<Checkpoint> edited = open_if_small(options.output);
  if (!model || !edited) return true;
  require(edited->metadata.find("fuzz.new") != nullptr, "the new key is there");
  for (const Tensor& tensor : edited->tensors) {
    const auto old = std::ranges::find(model->tensors, tensor.name, &Tensor::name);
    if (old == model->tensors.end() || !old->data->location() || !tensor.data->location()) continue;
    std::string before;
    std::string after;
    succeeds([&] {
      before = read_string(*old->data, 0, kLargestModel);
      after = read_string(*tensor.data, 0, kLargestModel);
      require(before == after, "an edit leaves the values as they were");
    });
  }
  return true;
}

}  // namespace anyweights::fuzz
