#include "anyweights/convert.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/common/state.h"
#include "formats/common/writing.h"
#include "formats/safetensors/state.h"
#include "io/remote.h"
#include "io/sink.h"
#include "jobs/attachments.h"
#include "jobs/into.h"
#include "jobs/shared_conversion.h"
#include "jobs/sidecars.h"
#include "llm/llm.h"
#include "transform/cast.h"
#include "transform/salvage.h"
#include "transform/type_plan.h"
#include "views/blocks.h"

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
    checkpoint.notes.add_loss("tensors_left_out", fmt::format("left out {}:{}", tensors, message));
    return;
  }
  const std::string hint = obstacles.front().hint().text(option);
  throw Error(obstacles.front().kind(),
              fmt::format("{} has {} that cannot be converted:{}", printable(checkpoint.path),
                          tensors, message),
              {.hint = option("skip-unsupported") + " or " + option("exclude") +
                       " converts the rest" + (hint.empty() ? "." : "; or " + hint)});
}

void note_changes(Checkpoint& checkpoint, std::optional<Tied> tied) {
  if (!checkpoint.state && !checkpoint.extras.empty()) {
    checkpoint.notes.add(note_on_extras(checkpoint.extras));
  }
  if (checkpoint.graph && checkpoint.metadata.find("model_config") == nullptr) {
    checkpoint.notes.add_loss("graph_left_out", "left out the graph: these are its weights.");
  }
  for (const Attachment& attachment : checkpoint.attachments) {
    checkpoint.notes.add_loss("attachment_left_out",
                              fmt::format("left out {}, which converting to a {} file gives.",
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
  if (tied && !aliases.empty()) {
    checkpoint.notes.add(
        "tied_weights",
        tied == Tied::copy
            ? fmt::format("tied weights are stored again as {}; {} would save {}.",
                          quote_some(aliases), option("tied", "once"), human_bytes(alias_bytes))
            : fmt::format("tied weights are stored once; only the metadata names {}.",
                          quote_some(aliases)));
  }
  if (!quantized.empty()) {
    checkpoint.notes.add(
        "stored_as_integers",
        "quantized tensors are stored as integers, beside parameters such as NAME.scale: " +
            quote_some(quantized) + ". " + option("dequantize") + " gives floats.");
  }
}

// The folder that `input` stands for, if it is one or is an index in one.
std::optional<std::string> folder_of(const std::string& input) {
  if (is_folder(input)) return input;
  if (input.ends_with(kIndexSuffix)) return parent_of(input);
  return std::nullopt;
}

class Conversion {
 public:
  Conversion(const std::string& input, const std::string& output, const ConvertOptions& options,
             SharedConversion* shared = nullptr)
      : output_(output),
        options_(options),
        shared_(shared),
        input_folder_(folder_of(remote::Visit().enter(input))),
        target_(resolve_target(output, options.save, input_folder_.has_value())) {
    check_gguf_options(options, writes_gguf());
    if (options.dtype) require_cast_target(*options.dtype);
    OpenOptions opening = options.open;
    opening.tolerate_damage |= options.salvage;
    model_ = open(input, opening);
    model_.require_weights();
    if (shared_ != nullptr) shared_->reads_from(model_, input_folder_);
    model_ = select(std::move(model_), options.selection);
    if (options.salvage) lost_ = drop_damaged(model_, options.save.execution);
    if (!target_.format->keeps_state) model_.state = nullptr;
    safetensors::confirm_ties(model_, options.save.execution);
    if (model_.state) opened_ = model_.tensors;
    if (options.dequantize) model_ = dequantize(std::move(model_));
    for (const Error& fault : model_.faults) model_.notes.add("damage", fault.what());
    if (model_.tensors.empty()) model_.notes.add("no_tensors", "there are no tensors to write.");
  }

  ConvertReport run() { return writes_gguf() ? to_gguf() : to_plain_format(); }

 private:
  bool writes_gguf() const { return target_.format->info.name == "gguf"; }

  ConvertReport to_plain_format() {
    decode_blocks();
    Sidecars sidecars;
    if (target_.is_folder && input_folder_) {
      sidecars = gather_sidecars(model_, *input_folder_, output_, options_.dtype);
    }
    if (target_.is_folder && llm::is_llama_cpp_model(model_)) {
      const std::string path = join_path(output_, "config.json");
      std::erase_if(sidecars.files, [&](const OutputFile& file) { return file.path == path; });
      sidecars.files.push_back({path, {{0, own_bytes(llm::from_gguf(model_, options_.dtype))}}});
    }
    for (const std::string_view stem : kKeptStems) {
      if (target_.is_folder && !model_.files.empty() &&
          base_name(model_.files[0]).starts_with(stem)) {
        target_.destination.stem = stem;
      }
    }
    if (options_.dtype) casts_.emplace(model_, *options_.dtype);
    return write(std::move(model_), sidecars);
  }

  void decode_blocks() {
    const auto count = std::ranges::count_if(model_.tensors, is_block_type, &Tensor::dtype);
    if (count == 0) return;
    for (Tensor& tensor : model_.tensors) tensor = decoded(tensor);
    model_.notes.add("blocks_decoded",
                     fmt::format("turned {} of block types into {}.",
                                 counted(static_cast<std::uint64_t>(count), "tensor"),
                                 info(options_.dtype.value_or(DType::F32)).name));
  }

  ConvertReport to_gguf() {
    const bool is_fresh = input_folder_ && model_.format != "gguf";
    const std::string& pre_tokenizer = options_.gguf.pre_tokenizer;
    if (is_fresh) {
      model_ = llm::to_gguf(std::move(model_), input_folder_.value_or(""), pre_tokenizer,
                            options_.open.limits);
    } else if (!pre_tokenizer.empty()) {
      model_.metadata.set("tokenizer.ggml.pre", pre_tokenizer);
    }
    if (!llm::is_llama_cpp_model(model_)) {
      model_.notes.add(
          "not_for_llama_cpp",
          "these are plain tensors; for a model that llama.cpp runs, give the folder that has its "
          "config.json.");
      if (options_.dtype) casts_.emplace(model_, *options_.dtype);
    }
    TypePlan plan(model_, options_, is_fresh);
    // Values too large for a block type are so rare that they are only looked for once one has
    // been met, unless what has been written could not be taken back.
    if (is_pipe_or_device(output_) && !options_.save.dry_run) plan.widen(options_.save.execution);
    try {
      return write(plan.applied(), {});
    } catch (const Error& error) {
      if (error.code() != kTooLargeForType || !plan.widen(options_.save.execution)) throw;
    }
    return write(plan.applied(), {});
  }

  ConvertReport write(Checkpoint model, const Sidecars& sidecars) const {
    drop_unsupported(model, *target_.format, options_.skip_unsupported);
    settle_state(model, opened_);
    const bool has_choice = target_.format->info.name == "safetensors";
    note_changes(model, has_choice ? std::optional(options_.save.tied) : std::nullopt);
    // Scales are spelled out after any cast, so that they keep their precision.
    model = spell_out_quantization(std::move(model));
    Output files = lay_out(model, target_, options_.save);
    files.files.insert(files.files.begin(), sidecars.files.begin(), sidecars.files.end());

    ConvertReport report;
    report.notes = std::move(model.notes);
    if (shared_ != nullptr) {
      shared_->write(files, casts_ ? &*casts_ : nullptr, report);
    } else {
      report.files = write_output(files, options_.save);
      if (casts_) report.overflows = casts_->overflows();
    }
    report.tensors = std::move(model.tensors);
    report.lost = lost_;
    report.notes.append(files.notes);
    report.notes.append(sidecars.notes);
    if (!files.outdated.empty() && !options_.save.dry_run) {
      report.notes.add("old_files_removed", "removed what was left of the model that was there: " +
                                                quote_some(files.outdated) + ".");
    }
    report.weights_root = model.weights_root;
    if (writes_gguf()) std::ranges::reverse(report.files);
    return report;
  }

  const std::string& output_;
  const ConvertOptions& options_;
  SharedConversion* shared_;  // Null without a team.
  std::optional<std::string> input_folder_;
  Target target_;
  Checkpoint model_;
  std::vector<Tensor> opened_;  // What the state was made around.
  std::vector<std::string> lost_;
  std::optional<CastPlan> casts_;
};

}  // namespace

ConvertReport convert(const std::string& input, const std::string& output,
                      const ConvertOptions& options) {
  require_local(output);
  const remote::Visit visit;  // The weights and the files beside them must be of one commit.
  if (options.save.team) {
    TeamSync sync(*options.save.team);
    ConvertReport report;
    sync.step([&] {
      SharedConversion shared(sync, options);
      report = Conversion(input, output, options, &shared).run();
      return std::string();
    });
    return report;
  }
  if (auto extracted = extract_attachment(input, output, options)) return std::move(*extracted);
  if (auto rewritten = convert_into(input, output, options)) return std::move(*rewritten);
  return Conversion(input, output, options).run();
}

}  // namespace anyweights
