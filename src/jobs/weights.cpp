// Tensors in a format that we write: the transforms that the options ask for, and then the writer.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "anyweights/transform.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/revision.h"
#include "formats/common/state.h"
#include "formats/common/writing.h"
#include "io/file.h"
#include "io/output_path.h"
#include "io/team/output.h"
#include "jobs/folder_output.h"
#include "jobs/outputs.h"
#include "llm/llm.h"
#include "llm/repacking.h"
#include "llm/type_plan.h"
#include "model/account.h"
#include "model/folder.h"
#include "model/state.h"
#include "model/target.h"
#include "schemes/search.h"
#include "transform/adapters/for_gguf.h"
#include "transform/cast.h"
#include "transform/reshape.h"
#include "transform/salvage.h"
#include "transform/scheme_plan.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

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
  if (!checkpoint.state) {
    for (const Note& note : checkpoint.notes.all()) {
      if (note.code() != kBytesNotRead || !checkpoint.notes.drop(kBytesNotRead)) continue;
      checkpoint.notes.add_loss(kBytesNotRead, note + " They are left out.");
    }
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

Checkpoint decode_blocks(Checkpoint model, DType to) {
  const auto count = std::ranges::count_if(model.tensors, is_block_type, &Tensor::dtype);
  if (count == 0) return model;
  model.notes.add("blocks_decoded",
                  fmt::format("turned {} of block types into {}.",
                              counted(static_cast<std::uint64_t>(count), "tensor"), info(to).name));
  return map_tensors(std::move(model), decoded);
}

void check_scheme_options(const ConvertOptions& options, const Target& target, bool writes_folder) {
  const GgufOptions& gguf = options.gguf;
  if (!writes_folder || llm::is_gguf(*target.format)) {
    throw misuse(quote(gguf.quantize) + " is written as a folder, whose config.json names it",
                 "end the output's name in a slash. GGUF has types of its own, such as Q4_K_M.");
  }
  if (gguf.pure || gguf.fit || !gguf.pre_tokenizer.empty() ||
      std::ranges::any_of(gguf.tensor_types, is_block_type, &TensorType::dtype)) {
    throw misuse(option("pure") + ", " + option("fit") + ", " + option("pre-tokenizer") +
                 " and block types are for GGUF");
  }
}

class WeightsWriter {
 public:
  WeightsWriter(const Checkpoint& model, const std::string& path, const ConvertOptions& options,
                TeamSync* team)
      : path_(path),
        options_(options),
        team_(team),
        target_(resolve_target(path, options.save, model.folder && !options.weights_alone)),
        writes_folder_(target_.is_folder && !options.weights_alone),
        writes_scheme_(asks_for_scheme(options)) {
    writes_scheme_ ? check_scheme_options(options, target_, writes_folder_)
                   : llm::check_gguf_options(options, llm::is_gguf(*target_.format));
    if (options.dtype) require_cast_target(*options.dtype);
  }

  ConvertReport run(Checkpoint model) {
    model.require_weights();
    const bool is_adapter =
        llm::is_gguf(*target_.format) && adapters::becomes_gguf_adapter(model, options_);
    if (!is_adapter && !options_.base.empty()) {
      throw misuse(option("base") + " is for a merge, and for an adapter that is written as GGUF",
                   {"option_does_not_apply",
                    "to merge an adapter, convert its base with " + option("lora") + "."});
    }
    check_mmproj(model, is_adapter);
    if (target_.format->true_shapes == nullptr) model = with_true_shapes(std::move(model));
    model = select(with_reals_if_needed(std::move(model)), options_.selection);
    std::vector<std::string> lost;
    if (options_.salvage) lost = drop_damaged(model, options_.save.execution);
    if (!target_.format->write.keeps_state) model.state = nullptr;
    confirm_ties(model, options_.save.execution);
    for (const Error& fault : model.faults) model.notes.add("damage", fault.what());
    if (model.tensors.empty()) model.notes.add("no_tensors", "there are no tensors to write.");

    ConvertReport report = is_adapter                      ? as_gguf_adapter(std::move(model))
                           : llm::is_gguf(*target_.format) ? as_gguf(std::move(model))
                                                           : as_plain_format(std::move(model));
    report.lost = std::move(lost);
    return report;
  }

 private:
  void check_mmproj(const Checkpoint& model, bool is_adapter) const {
    const std::string& path = options_.gguf.mmproj;
    if (path.empty()) return;
    const bool writes_gguf = llm::is_gguf(*target_.format);
    if (writes_gguf ? is_adapter || !llm::is_hub_model(model) || options_.weights_alone
                    : !writes_folder_ || !llm::is_llama_cpp_model(model)) {
      throw misuse(
          option("mmproj") + " is for a model's folder that becomes GGUF, and for the way back",
          {"option_does_not_apply", "leave it out."});
    }
    if (writes_gguf && (path.ends_with('/') || is_folder(path) || is_stream_path(path)))
      throw misuse(option("mmproj") + " takes the name of a file", "give one such as mmproj.gguf.");
  }

  // GGUF cannot store a quantization scheme, and no other format can store the second scale of
  // GGUF's NVFP4. So a conversion between the two kinds decodes them.
  Checkpoint with_reals_if_needed(Checkpoint model) const {
    if (options_.dequantize) {
      return options_.dtype ? dequantize_for(std::move(model), *options_.dtype)
                            : dequantize(std::move(model));
    }
    const bool has_blocks = std::ranges::any_of(model.tensors, is_block_type, &Tensor::dtype);
    const bool changes_kind =
        has_blocks != llm::is_gguf(*target_.format) && !options_.weights_alone;
    const bool may_copy = !model.folder && !options_.gguf.quantizes();
    if (changes_kind && may_copy && schemes::record_of(model)->refusal) return model;
    return writes_scheme_ || changes_kind ? schemes::decode(std::move(model)) : model;
  }

  ConvertReport as_plain_format(Checkpoint model) {
    model = decode_blocks(std::move(model), options_.dtype.value_or(DType::F32));
    if (writes_folder_) {
      if (llm::is_llama_cpp_model(model)) {
        llm::GgufModel gguf{std::move(model)};
        if (!options_.gguf.mmproj.empty()) gguf.tower = open(options_.gguf.mmproj, options_.open);
        model = llm::from_gguf(std::move(gguf), options_.dtype);
      }
      if (!model.files.empty()) keep_special_stem(model.files.front(), target_.destination);
    }
    if (writes_scheme_) model = encode_in_scheme(std::move(model), options_);
    const std::vector<TensorType>& rules = options_.gguf.tensor_types;
    if (options_.dtype || !rules.empty())
      model = cast_.apply(std::move(model), options_.dtype, rules);
    if (writes_scheme_) model.notes.drop("scales_not_applied");
    return write_files(std::move(model));
  }

  ConvertReport as_gguf_adapter(Checkpoint model) {
    model = adapters::as_gguf_adapter(std::move(model), options_);
    if (options_.dtype) model = cast_.apply(std::move(model), options_.dtype);
    return write_files(std::move(model));
  }

  ConvertReport as_gguf(Checkpoint model) {
    const bool is_fresh = llm::is_hub_model(model) && !options_.weights_alone;
    const std::string& pre_tokenizer = options_.gguf.pre_tokenizer;
    model = llm::repack_for_gguf(std::move(model), options_, is_fresh);
    std::optional<Checkpoint> tower;
    if (is_fresh) {
      llm::GgufModel made =
          llm::to_gguf(std::move(model), pre_tokenizer, !options_.gguf.mmproj.empty());
      model = std::move(made.text);
      tower = std::move(made.tower);
    } else if (!pre_tokenizer.empty()) {
      model.metadata.set(llm::kPreTokenizerKey, pre_tokenizer);
    }
    if (!llm::is_llama_cpp_model(model)) {
      model.notes.add(
          "not_for_llama_cpp",
          "these are plain tensors; for a model that llama.cpp runs, give the folder that "
          "has its config.json.");
      // What is bound for a block type must not be rounded on the way.
      std::vector<TensorType> rules = options_.gguf.tensor_types;
      for (TensorType& rule : rules)
        rule.dtype = is_block_type(rule.dtype) ? DType::F32 : rule.dtype;
      if (options_.dtype) model = cast_.apply(std::move(model), options_.dtype, rules);
    }
    llm::TypePlan plan(model, options_, is_fresh);
    std::optional<llm::TypePlan> of_tower;
    if (tower) of_tower.emplace(*tower, llm::options_for_tower(options_), true);
    const auto write_both = [&] {
      plan.fit([this](Checkpoint typed) { return size_of(std::move(typed)); },
               options_.save.execution);
      ConvertReport report =
          write_files(plan.applied(), of_tower ? std::optional(of_tower->applied()) : std::nullopt);
      report.predicted_kl = plan.predicted_kl();
      return report;
    };
    // Values too large for a block type are rare, so the model is scanned for them only after a
    // write has failed on one. A stream cannot be written twice, so for one the scan comes first.
    const Execution& execution = options_.save.execution;
    if (is_stream_path(path_) && !options_.save.dry_run) plan.widen(execution);
    try {
      return write_both();
    } catch (const Error& error) {
      if (error.code() != kTooLargeForType) throw;
      const bool has_widened = plan.widen(execution);
      if (!(of_tower && of_tower->widen(execution)) && !has_widened) throw;
    }
    return write_both();
  }

  // Its file is published with the others, and before them.
  void add_tower(Checkpoint tower, Checkpoint& model, Output& output) const {
    const std::string& path = options_.gguf.mmproj;
    if (std::ranges::any_of(output.files, [&](const OutputFile& file) {
          return full_path(file.path) == full_path(path);
        }))
      throw misuse(option("mmproj") + " names the output itself", "give it a file of its own.");
    const ConvertOptions options = llm::options_for_tower(options_);
    const Output own =
        lay_out_weights(tower, resolve_target(path, options.save, false), options, false);
    output.files.insert(output.files.begin(), own.files.begin(), own.files.end());
    model.notes.append(tower.notes);
    std::ranges::move(tower.tensors, std::back_inserter(model.tensors));
  }

  std::uint64_t size_of(Checkpoint model) const {
    std::uint64_t size = 0;
    for (const OutputFile& file : lay_out(model).files) size += file.size();
    return size;
  }

  // Leaves `model` as it will be written.
  Output lay_out(Checkpoint& model) const {
    const WriteHooks& writer = target_.format->write;
    if (options_.skip_unsupported || !options_.weights_alone) {
      drop_unsupported(model, *target_.format, options_.skip_unsupported);
    }
    bind_state(model);
    note_changes(model, writer.can_tie_once ? std::optional(options_.save.tied) : std::nullopt);
    // Scales become tensors after any cast, so that they keep their precision.
    model = spell_out_quantization(std::move(model));
    return writes_folder_ && !llm::is_gguf(*target_.format)
               ? lay_out_folder(model, target_, path_, options_)
               : lay_out_weights(model, target_, options_, writes_folder_);
  }

  ConvertReport write_files(Checkpoint model, std::optional<Checkpoint> tower = {}) const {
    Output output = lay_out(model);
    output.named = path_;
    if (tower) add_tower(std::move(*tower), model, output);
    // The note on what was not copied names the same files.
    if (Notes(output.notes).drop("files_not_copied")) model.notes.drop(kFilesNotRead);

    ConvertReport report{.tensors = std::move(model.tensors),
                         .files = {},
                         .overflows = {},
                         .notes = std::move(model.notes),
                         .weights_root = model.weights_root,
                         .lost = {}};
    publish(output, report);
    return report;
  }

  void publish(const Output& output, ConvertReport& report) const {
    Written written;
    if (team_ != nullptr) {
      // Each count is keyed by its tensor's name, after ">" for overflows or "<" for underflows.
      const TeamWritten shared =
          write_as_team(output, options_.save, *team_, choices_of(options_), [this] {
            ConvertReport own;
            cast_.count_into(own);
            LossCounts counts;
            for (const auto& [name, count] : own.overflows) counts[">" + name] = count;
            for (const auto& [name, count] : own.underflows) counts["<" + name] = count;
            return counts;
          });
      written = {shared.files, shared.removed};
      for (const auto& [key, count] : shared.losses) {
        (key.starts_with('>') ? report.overflows : report.underflows)
            .push_back({key.substr(1), count});
      }
      report.notes.append(shared.notes);
    } else {
      written = write_output(output, options_.save);
      cast_.count_into(report);
    }
    report.files = std::move(written.files);
    if (output.is_reversed) std::ranges::reverse(report.files);
    report.notes.append(output.notes);
    if (!written.removed.empty()) {
      report.notes.add("old_files_removed", "removed what was left of the model that was there: " +
                                                quote_some(written.removed) + ".");
    }
  }

  const std::string& path_;
  const ConvertOptions& options_;
  TeamSync* team_;
  Target target_;
  bool writes_folder_;  // With all that belongs in one, and not the weights alone.
  bool writes_scheme_;
  CountedCast cast_;
};

}  // namespace

ConvertReport write_weights(Checkpoint model, const std::string& path,
                            const ConvertOptions& options, TeamSync* team) {
  WeightsWriter writer(model, path, options, team);
  return writer.run(std::move(model));
}

}  // namespace anyweights
