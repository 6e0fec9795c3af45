#include "anyweights/convert.h"

#include <fmt/core.h>

#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "formats/save.h"
#include "formats/shards.h"
#include "ops/attachments.h"
#include "ops/cast.h"
#include "ops/sidecars.h"

namespace anyweights {
namespace {

// diffusers and peft look for their weights under these names, and not under "model".
constexpr auto kKeptStems =
    std::to_array<std::string_view>({"diffusion_pytorch_model", "adapter_model"});

void drop_unsupported(Checkpoint& checkpoint, const Format& format, bool allowed) {
  constexpr std::size_t kMostShown = 10;
  std::vector<Error> obstacles;
  std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
    auto obstacle = obstacle_to_saving(tensor, format);
    if (obstacle) obstacles.push_back(std::move(*obstacle));
    return obstacle.has_value();
  });
  if (obstacles.empty()) return;
  std::string message;
  for (const Error& obstacle : std::span(obstacles).first(std::min(obstacles.size(), kMostShown))) {
    message += fmt::format("\n  {}", obstacle.what());
  }
  if (obstacles.size() > kMostShown)
    message += fmt::format("\n  and {} more.", obstacles.size() - kMostShown);
  const std::string tensors = counted(obstacles.size(), "tensor");
  if (allowed) {
    checkpoint.notes.push_back(fmt::format("left out {}:{}", tensors, message));
    return;
  }
  const std::string& hint = obstacles.front().hint();
  throw Error(obstacles.front().kind(),
              fmt::format("{} has {} that cannot be converted:{}", printable(checkpoint.path),
                          tensors, message),
              {.hint = "--skip-unsupported or --exclude converts the rest" +
                       (hint.empty() ? "." : "; or " + hint)});
}

void note_changes(Checkpoint& checkpoint, Tied tied) {
  if (!checkpoint.extras.empty()) {
    checkpoint.notes.push_back(fmt::format("left out {} besides the tensors: {}.",
                                           counted(checkpoint.extras.size(), "value"),
                                           quote_some(checkpoint.extras, 5)));
  }
  if (checkpoint.graph) checkpoint.notes.emplace_back("left out the graph: these are its weights.");
  for (const Attachment& attachment : checkpoint.attachments) {
    checkpoint.notes.push_back(fmt::format("left out {}, which converting to a {} file gives.",
                                           attachment.description, attachment.extensions.front()));
  }
  const std::vector<std::size_t> ties = find_ties(checkpoint.tensors);
  std::vector<std::string> aliases;
  std::vector<std::string> quantized;
  std::uint64_t alias_bytes = 0;
  for (std::size_t i = 0; i < ties.size(); ++i) {
    const Tensor& tensor = checkpoint.tensors[i];
    if (tensor.quantization) quantized.push_back(tensor.name);
    if (ties[i] == i) continue;
    aliases.push_back(tensor.name);
    alias_bytes += tensor.data->size();
  }
  if (!aliases.empty()) {
    checkpoint.notes.push_back(
        tied == Tied::copy
            ? fmt::format("tied weights are stored again as {}; --tied once would save {}.",
                          quote_some(aliases), human_bytes(alias_bytes))
            : fmt::format("tied weights are stored once; only the metadata names {}.",
                          quote_some(aliases)));
  }
  if (!quantized.empty()) {
    checkpoint.notes.push_back(
        "quantized tensors are stored as integers, beside parameters such as NAME.scale: " +
        quote_some(quantized) + ". --dequantize gives floats.");
  }
}

// The folder that `input` stands for, if it is one or is an index in one.
std::optional<std::string> folder_of(const std::string& input) {
  if (is_folder(input)) return input;
  if (input.ends_with(kIndexSuffix)) return parent_of(input);
  return std::nullopt;
}

}  // namespace

ConvertReport convert(const std::string& input, const std::string& output,
                      const ConvertOptions& options) {
  const std::optional<std::string> input_folder = folder_of(input);
  if (auto extracted = extract_attachment(input, output, options)) return std::move(*extracted);
  Target target = resolve_target(output, options.save, input_folder.has_value());
  if (options.dtype) require_cast_target(*options.dtype);

  Checkpoint checkpoint = open(input, options.open);
  checkpoint.require_weights();
  checkpoint = select(std::move(checkpoint), options.selection);
  if (options.dequantize) checkpoint = dequantize(std::move(checkpoint));
  for (const Error& fault : checkpoint.faults) checkpoint.notes.emplace_back(fault.what());
  if (checkpoint.tensors.empty()) checkpoint.notes.emplace_back("there are no tensors to write.");
  drop_unsupported(checkpoint, *target.format, options.skip_unsupported);
  // Scales are spelled out after the cast, so that they keep their precision.
  std::optional<CastPlan> casts;
  if (options.dtype) casts.emplace(checkpoint, *options.dtype);
  note_changes(checkpoint, options.save.tied);
  checkpoint = spell_out_quantization(std::move(checkpoint));

  Sidecars sidecars;
  if (target.is_folder && input_folder) {
    sidecars = gather_sidecars(checkpoint, *input_folder, output, options.dtype);
  }
  for (const std::string_view stem : kKeptStems) {
    if (target.is_folder && !checkpoint.files.empty() &&
        base_name(checkpoint.files[0]).starts_with(stem)) {
      target.destination.stem = stem;
    }
  }
  Output files = lay_out(checkpoint, target, options.save);
  files.files.insert(files.files.begin(), sidecars.files.begin(), sidecars.files.end());

  ConvertReport report;
  report.files = write_output(files, options.save);
  report.tensors = std::move(checkpoint.tensors);
  if (casts) report.overflows = casts->overflows();
  report.notes = std::move(checkpoint.notes);
  report.notes.insert(report.notes.end(), sidecars.notes.begin(), sidecars.notes.end());
  if (!files.outdated.empty() && !options.save.dry_run) {
    report.notes.push_back(
        "removed what was left of the model that was there: " + quote_some(files.outdated) + ".");
  }
  report.weights_root = checkpoint.weights_root;
  return report;
}

}  // namespace anyweights
