// A new option is a field of `ConvertOptions`, a row of the table here, and a keyword in Python.

#include "anyweights/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"
#include "jobs/outputs.h"

namespace anyweights {
namespace {

// From text to each type of field.

void parse(bool& field, const std::string& /*text*/) { field = true; }
void parse(std::string& field, const std::string& text) { field = text; }
void parse(std::uint64_t& size, const std::string& text) { size = parse_size(text); }
void parse(std::vector<std::string>& list, const std::string& text) { list.push_back(text); }

template <class Rule>
void parse(std::vector<Rule>& rules, const std::string& text) {
  rules.push_back(Rule::parse(text));
}

void parse(unsigned& threads, const std::string& text) {
  const auto count = parse_whole<unsigned>(text);
  if (!count) throw misuse(option("threads") + " takes a whole number, not " + quote(text));
  threads = *count;
}

void parse(std::optional<DType>& dtype, const std::string& text) {
  dtype = parse_dtype(text);
  if (dtype) return;
  throw misuse(quote(text) + " is not a dtype",
               did_you_mean_dtype(text, "try bf16, f16, f32, f64 or f8_e4m3."));
}

void parse(std::optional<SizeLimit>& limit, const std::string& text) {
  limit = SizeLimit::parse(text);
}

void parse(Tied& tied, const std::string& text) {
  if (text != "copy" && text != "once") {
    throw misuse(option("tied") + " takes copy or once, not " + quote(text),
                 did_you_mean(text, std::array{"copy", "once"}));
  }
  tied = text == "once" ? Tied::once : Tied::copy;
}

void parse(Limits& limits, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos)
    throw misuse(option("limit") + " takes NAME=N, not " + quote(text));
  const std::string number = text.substr(equals + 1);
  limits.set(text.substr(0, equals), number == "0" ? 0 : parse_size(number));
}

// From each type of field to text that differs whenever the values do.

std::string to_text(std::uint64_t number) { return std::to_string(number); }
std::string to_text(const std::string& text) { return text; }
std::string to_text(Tied tied) { return tied == Tied::once ? "once" : "copy"; }
std::string to_text(std::optional<DType> dtype) {
  return dtype ? std::string(info(*dtype).name) : "";
}
std::string to_text(std::optional<SizeLimit> limit) {
  return limit ? pack(std::array{to_text(limit->bytes), real_text(limit->bits_per_weight)}) : "";
}
std::string to_text(const Rename& rule) { return pack(std::array{rule.pattern, rule.text}); }
std::string to_text(const TensorType& rule) {
  return pack(std::array{rule.glob, to_text(rule.dtype), rule.scheme});
}
std::string to_text(const Lora& lora) {
  return pack(std::array{lora.path, real_text(lora.strength)});
}
std::string to_text(const Limits& /*limits*/) { return {}; }  // They decide no value.

template <class Item>
std::string to_text(const std::vector<Item>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const Item& item : items) texts.push_back(to_text(item));
  return pack(texts);
}

// The kinds of output that an option applies to, and whether it has a say in the values.
constexpr unsigned bit_of(OutputKind kind) { return 1U << static_cast<unsigned>(kind); }
constexpr unsigned kWeights = bit_of(OutputKind::weights);
constexpr unsigned kInto = bit_of(OutputKind::into);
constexpr unsigned kStorage = bit_of(OutputKind::other_storage);
constexpr unsigned kAnyOutput = kWeights | kInto | kStorage | bit_of(OutputKind::attachment);
constexpr unsigned kMayDifferByRank = 1U << 8;

struct OptionRow {
  OptionInfo info;
  unsigned applies;
  std::string advice;  // Where it does not apply.
  void (*set)(ConvertOptions&, const std::string&);
  std::string (*get)(const ConvertOptions&);
};

// `Path` leads from `ConvertOptions` to the field.
template <auto... Path>
OptionRow row(OptionInfo info, unsigned applies, std::string advice = {}) {
  if (info.keyword.empty()) info.keyword = info.name;
  std::ranges::replace(info.keyword, '-', '_');
  info.works_in_a_team = (applies & kWeights) != 0;
  return {
      std::move(info), applies, std::move(advice),
      [](ConvertOptions& options, const std::string& text) { parse((options.*....*Path), text); },
      [](const ConvertOptions& options) { return to_text((options.*....*Path)); }};
}

std::vector<OptionRow> make_option_table() {
  using C = ConvertOptions;
  using enum OptionInfo::Scope;
  constexpr std::string_view kForGguf = "For quantizing";
  constexpr std::string_view kForModel = "For an existing model";
  const std::string match = option("match-dtypes") + " quantizes each tensor as the model has it.";
  const std::string no_cast = "a cast needs an output of weights alone, such as .safetensors.";
  // clang-format off
  return {
      row<&C::dtype>(
          {"dtype", "DTYPE", "Cast floating tensors: f64, f32, f16, bf16, f8_e4m3, f8_e5m2, f8_e4m3fnuz, f8_e5m2fnuz, f8_e8m0"},
          kWeights | kInto, no_cast),
      row<&C::gguf, &GgufOptions::tensor_types>(
          {.name = "tensor-type", .value = "GLOB=TYPE",
           .help = "Give the tensors that match a type of their own", .keyword = "tensor_types",
           .repeats = true},
          kWeights, match),
      row<&C::dequantize>(
          {"dequantize", "", "Write quantized weights as the floats that they stand for"},
          kWeights | kInto, no_cast),
      row<&C::lora>(
          {.name = "lora", .value = "ADAPTER[:STRENGTH]",
           .help = "Merge a LoRA or another adapter into the weights", .repeats = true},
          kWeights | kInto),
      row<&C::base>(
          {"base", "MODEL", "The base model: of a merge, or of an adapter that is written as GGUF"},
          kWeights),
      row<&C::open, &OpenOptions::variant>(
          {.name = "variant", .value = "NAME",
           .help = "Of a folder, open the weights with this word in their names, such as fp16",
           .scope = selecting},
          kAnyOutput),
      row<&C::selection, &Selection::root>(
          {.name = "root", .value = "KEY",
           .help = "Take only what lies under KEY, and strip it from the names",
           .scope = selecting},
          kWeights | kInto),
      row<&C::selection, &Selection::select>(
          {.name = "select", .value = "GLOB", .help = "Take only the names that match",
           .scope = selecting, .repeats = true},
          kWeights | kInto),
      row<&C::selection, &Selection::exclude>(
          {.name = "exclude", .value = "GLOB", .help = "Leave out the names that match",
           .scope = selecting, .repeats = true},
          kWeights | kInto),
      row<&C::selection, &Selection::rename>(
          {.name = "rename", .value = "REGEX=TEXT",
           .help = "Replace matches in names; \\1 is a group", .scope = selecting, .repeats = true},
          kWeights | kInto),
      row<&C::save, &SaveOptions::max_shard_size>(
          {"max-shard-size", "SIZE", "Split into shards of at most this size, such as 5GB"},
          kWeights),
      row<&C::save, &SaveOptions::tied>(
          {"tied", "copy|once", "Store tied weights under every name (default), or once"},
          kWeights),
      row<&C::skip_unsupported>(
          {"skip-unsupported", "", "Leave out tensors that cannot be converted, and name them"},
          kWeights, option("exclude") + " leaves a tensor out."),
      row<&C::save, &SaveOptions::checksum>(
          {"checksum", "", "Store a checksum of each tensor in safetensors"},
          kWeights),
      row<&C::salvage>(
          {"salvage", "", "Recover the whole tensors of a file that is cut short"},
          kWeights),
      row<&C::save, &SaveOptions::format>(
          {"to", "FORMAT", "The output format, whatever OUT is called", "format"},
          kWeights | kStorage),
      row<&C::save, &SaveOptions::dry_run>(
          {"dry-run", "", "Show what would be written, and write nothing"},
          kAnyOutput),
      row<&C::save, &SaveOptions::force>(
          {.name = "force", .value = "", .help = "Replace OUT if it exists", .letter = 'f'},
          kAnyOutput | kMayDifferByRank),
      row<&C::save, &SaveOptions::sync>(
          {"sync", "", "Flush OUT to the disk before it gets its name"},
          kAnyOutput | kMayDifferByRank),

      row<&C::gguf, &GgufOptions::quantize>(
          {"quantize", "MIX",
           "For GGUF: Q4_K_M, Q8_0, ... For a folder: FP8_BLOCK, W4A16, NF4, MLX_4, ...", {},
           kForGguf},
          kWeights, match),
      row<&C::gguf, &GgufOptions::fit>(
          {"fit", "SIZE", "For GGUF: the best types for a file of this size, such as 5GB or 4.5bpw",
           {}, kForGguf},
          kWeights, match),
      row<&C::gguf, &GgufOptions::pure>(
          {"pure", "", "Use the mix's main type for every matrix", {}, kForGguf},
          kWeights, match),
      row<&C::gguf, &GgufOptions::imatrix>(
          {"imatrix", "FILE", "An importance matrix from llama-imatrix or anyweights.calibrate", {},
           kForGguf},
          kWeights | kMayDifferByRank, match),
      row<&C::gguf, &GgufOptions::pre_tokenizer>(
          {"pre-tokenizer", "NAME", "Set tokenizer.ggml.pre, if none is found or it is wrong", {},
           kForGguf},
          kWeights),
      row<&C::gguf, &GgufOptions::mmproj>(
          {"mmproj", "FILE", "Write the vision tower here; from GGUF to a folder, read it", {},
           kForGguf},
          kWeights),

      row<&C::into, &IntoOptions::model>(
          {"into", "MODEL", "Make OUT a copy of MODEL that has the weights of IN", {}, kForModel},
          kInto),
      row<&C::into, &IntoOptions::match_dtypes>(
          {"match-dtypes", "", "Cast or quantize floats to the dtypes that MODEL has", {},
           kForModel},
          kInto),
      row<&C::into, &IntoOptions::external_data>(
          {"external-data", "NAME",
           "ONNX: keep the weights in this file beside OUT; it may be .safetensors", {}, kForModel},
          kInto | kStorage),
      row<&C::into, &IntoOptions::inline_data>(
          {"inline-data", "", "ONNX: keep the weights inside OUT, up to 2 GiB", {}, kForModel},
          kInto | kStorage),

      row<&C::save, &SaveOptions::execution, &Execution::threads>(
          {.name = "threads", .value = "N", .help = "Threads to use (default: all cores)",
           .scope = running},
          kAnyOutput | kMayDifferByRank),
      row<&C::open, &OpenOptions::limits>(
          {.name = "limit", .value = "NAME=N", .help = "Raise or lower a limit, as an error names it",
           .keyword = "limits", .scope = running, .repeats = true},
          kAnyOutput | kMayDifferByRank),
  };
  // clang-format on
}

const std::vector<OptionRow>& option_table() {
  static const std::vector<OptionRow> table = make_option_table();
  return table;
}

}  // namespace

std::vector<OptionInfo> all_options() {
  std::vector<OptionInfo> infos;
  for (const OptionRow& each : option_table()) infos.push_back(each.info);
  return infos;
}

void set_option(ConvertOptions& options, std::string_view name, const std::string& value) {
  for (const OptionRow& each : option_table()) {
    if (each.info.name == name || each.info.keyword == name) return each.set(options, value);
  }
  throw misuse("there is no option " + quote(name),
               did_you_mean(name, all_options(), {}, &OptionInfo::name));
}

void require_options_apply(const ConvertOptions& options, OutputKind kind) {
  const ConvertOptions unset;
  const bool is_attachment = kind == OutputKind::attachment;
  for (const OptionRow& each : option_table()) {
    if ((each.applies & bit_of(kind)) != 0 || each.get(options) == each.get(unset)) continue;
    throw misuse(
        fmt::format("{} cannot be used here: the output is a copy of {}", option(each.info.name),
                    is_attachment ? "a file that the model holds"
                                  : "a model, with its layout and its types"),
        {"option_does_not_apply", is_attachment ? "" : each.advice});
  }
}

std::string choices_of(const ConvertOptions& options) {
  std::vector<std::string> values = {to_text(options.weights_alone),
                                     to_text(options.gguf.imatrix.empty())};
  for (const OptionRow& each : option_table()) {
    if ((each.applies & kMayDifferByRank) == 0) values.push_back(each.get(options));
  }
  return pack(values);
}

}  // namespace anyweights
