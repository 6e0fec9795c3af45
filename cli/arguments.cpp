#include <CLI/CLI.hpp>

#include "anyweights/error_messages.h"
#include "anyweights/options.h"
#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "commands.h"
#include "introspection.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

using Texts = std::vector<std::string>;
using TextOfUsage = std::string (*)(const Usage&);

// An option that takes one value, and may be given many times.
CLI::Option* add_repeated(CLI::App& app, const std::string& name,
                          const std::function<void(const std::string&)>& take,
                          const std::string& help) {
  const auto take_all = [take](const Texts& values) { std::ranges::for_each(values, take); };
  return app.add_option_function<Texts>(name, take_all, help)->allow_extra_args(false);
}

void add_options(CLI::App& app, OptionInfo::Scope scope, ConvertOptions& options) {
  for (const OptionInfo& info : all_options()) {
    if (info.scope != scope) continue;
    std::string flag = "--" + std::string(info.name);
    if (info.letter != 0) flag.insert(0, {'-', info.letter, ','});
    const std::string help(info.help);
    const auto set = [&options, name = info.name](const std::string& value) {
      set_option(options, name, value);
    };
    CLI::Option* added = nullptr;
    if (info.value.empty()) {
      added = app.add_flag_callback(flag, [set] { set({}); }, help);
    } else if (info.repeats) {
      added =
          add_repeated(app, flag, set, help + " (repeatable)")->type_name(std::string(info.value));
    } else {
      added =
          app.add_option_function<std::string>(flag, set, help)->type_name(std::string(info.value));
    }
    if (!info.group.empty()) added->group(std::string(info.group));
  }
}

// An option that chooses between two values.
template <class Choice>
CLI::Option* add_choice(CLI::App& app, const std::string& name, Choice& target,
                        const std::pair<std::string, Choice>& first,
                        const std::pair<std::string, Choice>& second, const std::string& help) {
  const auto choose = [=, &target](const std::string& word) {
    if (word != first.first && word != second.first) {
      throw misuse(name + " takes " + first.first + " or " + second.first + ", not " + quote(word),
                   did_you_mean(word, std::array{first.first, second.first}));
    }
    target = word == first.first ? first.second : second.second;
  };
  return app.add_option_function<std::string>(name, choose, help)
      ->type_name(first.first + "|" + second.first);
}

void add_page(CLI::App& app, Page& page, const std::string& help) {
  CLI::Option* html = app.add_option("--html", page.path, help)->type_name("FILE");
  app.add_flag("-f,--force", page.force, "Let --html replace a file that is not an earlier report")
      ->needs(html);
}

void describe(CLI::App& app, Inspect& inspect) {
  app.description("Show what a model holds, by default from its headers alone");
  app.add_option("PATH", inspect.path, "A file, a folder or an index of shards")->required();
  app.add_flag("--all", inspect.all, "List every tensor, and do not fold repeated layers");
  app.add_flag("--hash", inspect.hash, "Show the SHA-256 of each tensor, and a digest of all");
  CLI::Option* stats = app.add_flag(
      "--stats", inspect.stats,
      "Show each tensor's range, mean, deviation, zeros, NaNs, infinities and histogram");
  app.add_flag("--dequantize", inspect.dequantize, "Show quantized tensors as floats");
  add_page(app, inspect.page, "Write a web page with a map of the bytes, and the statistics");
  app.add_flag("--no-stats", inspect.no_stats,
               "Leave the statistics out of the page, and read no values")
      ->excludes(stats);
  app.footer(R"(Examples:
  anyweights inspect pytorch_model.bin
  anyweights inspect Llama-3.1-70B/ --select '*.layers.0.*'
  anyweights inspect model.safetensors --json --hash
  anyweights inspect model.gguf --stats --html model.html)");
}

void describe(CLI::App& app, Convert& convert) {
  app.description("Write a model in another format, dtype or sharding");
  app.add_option("IN", convert.input, "A file, a folder or an index of shards")->required();
  app.add_option("OUT", convert.output,
                 "A file, whose extension picks the format, a folder/, or - for stdout")
      ->required();
  app.footer(R"(Examples:
  anyweights convert pytorch_model.bin model.safetensors
  anyweights convert last.ckpt model.safetensors --root state_dict --rename '^module\.='
  anyweights convert model/ model-bf16/ --dtype bf16 --max-shard-size 5GB
  anyweights convert model/ model.gguf --quantize Q4_K_M
  anyweights convert model/ tuned.gguf --lora my-adapter/ --quantize Q4_K_M
  anyweights convert model/ model-fp8/ --quantize FP8_BLOCK
  anyweights convert model-gptq/ model/ --dequantize
  anyweights convert tuned.safetensors new.onnx --into old.onnx)");
}

void describe(CLI::App& app, Merge& merge) {
  MergeOptions& how = merge.how;
  app.description("Average checkpoints, or merge models as mergekit does");
  app.add_option("MODELS", merge.inputs, "Two or more models, or one recipe.yml")->required();
  app.add_option("-o,--output", merge.output, "A file or a folder/, as for convert")
      ->type_name("FILE")
      ->required();
  app.add_option("--method", how.method,
                 "linear (default), slerp, task_arithmetic, ties, dare_linear or dare_ties")
      ->type_name("METHOD");
  app.add_option("--weights", how.weights, "One for each model, in order")
      ->type_name("A,B,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--decay", how.decay, "Weigh each model X times as much as the next")
      ->type_name("X");
  app.add_option("--density", how.density,
                 "TIES and DARE: the share of the differences to keep (default: 0.5)")
      ->type_name("X");
  app.add_option("--scale", how.scale, "Multiply what is added to the base")->type_name("X");
  app.add_option("--seed", how.seed, "DARE: decides which differences are kept (default: 0)")
      ->type_name("N");
  app.footer(R"(Examples:
  anyweights merge checkpoint-*/ --output mean/
  anyweights merge a.pt b.pt c.pt --root model --decay 0.9 --output ema.safetensors
  anyweights merge code/ math/ --method ties --base base/ --output both.gguf --quantize Q4_K_M
  anyweights merge recipe.yml --output merged/)");
}

void describe(CLI::App& app, Verify& verify) {
  app.description("Check the structure and checksums of models, and read every tensor");
  app.add_option("PATH", verify.paths, "Files, folders or indexes of shards")->required();
  app.add_flag("--finite", verify.finite, "Also fail if a tensor holds a NaN or an infinity");
  app.footer(R"(Exit status: 0 if all are sound, 1 if one is damaged, 2 if one could not be checked.

Examples:
  anyweights verify model/
  anyweights verify checkpoints/*.pt --finite --json)");
}

void describe(CLI::App& app, Scan& scan) {
  app.description("Say what loading a model with its own framework would run");
  app.add_option("PATH", scan.paths, "Files, or folders to walk")->required();
  add_repeated(
      app, "--allow", [&](const std::string& glob) { scan.options.allow.push_back(glob); },
      "Let the names that match pass, or with a slash in it, whole files (repeatable)")
      ->type_name("GLOB");
  app.add_flag("--allow-frameworks", scan.options.allow_frameworks,
               "Let well-known classes of frameworks pass");
  app.add_flag("--allow-empty", scan.options.allow_empty,
               "A folder with no model in it is no error");
  app.add_option("--sarif", scan.sarif, "Also write the findings as SARIF")->type_name("FILE");
  app.footer(
      R"(Exit status: 0 if all hold data only, 1 if one would run code or could not be read in full,
2 on an error.

Examples:
  anyweights scan pytorch_model.bin
  anyweights scan downloads/ --json
  anyweights scan checkpoints/ --allow-frameworks --allow 'mylib.config.*' --sarif scan.sarif)");
}

void describe(CLI::App& app, Diff& diff) {
  using By = DiffOptions::By;
  app.description("Compare the values of two models, across formats and dtypes");
  app.add_option("A", diff.a, "A file, a folder or an index of shards")->required();
  app.add_option("B", diff.b, "Another")->required();
  app.add_option("--atol", diff.options.atol, "Absolute tolerance (default: 0)")->type_name("X");
  app.add_option("--rtol", diff.options.rtol, "Tolerance relative to B (default: 0)")
      ->type_name("X");
  add_choice(app, "--by", diff.options.by, {"name", By::name}, {"value", By::value},
             "Pair tensors by name (default), or by their values");
  app.add_flag("--dequantize", diff.dequantize,
               "Compare real numbers, even where both store them alike");
  app.add_flag("--all", diff.all, "List every pair, those that agree too");
  add_page(app, diff.page, "Write a web page that plots the error layer by layer");
  app.footer(R"(Values agree if |a - b| <= atol + rtol * |b|.
Exit status: 0 if the models agree, 1 if they differ, 2 on an error.

Examples:
  anyweights diff pytorch_model.bin model.safetensors
  anyweights diff model/ model-bf16/ --rtol 0.004
  anyweights diff model/ model-q4.gguf --html damage.html
  anyweights diff last.ckpt renamed.safetensors --root state_dict --by value)");
}

void describe(CLI::App& app, Edit& edit) {
  EditOptions& options = edit.options;
  app.description("Set and remove metadata in a safetensors or GGUF file");
  app.add_option("PATH", edit.path, "The file")->required();
  add_repeated(
      app, "--set", [&](const std::string& rule) { options.set.push_back(Setting::parse(rule)); },
      "Set a key; in GGUF, KEY:TYPE=VALUE gives it a type (repeatable)")
      ->type_name("KEY=VALUE");
  add_repeated(
      app, "--set-file",
      [&](const std::string& rule) { edit.from_files.push_back(Setting::parse(rule)); },
      "Set a key to the text of a file (repeatable)")
      ->type_name("KEY=FILE");
  add_repeated(
      app, "--unset", [&](const std::string& key) { options.unset.push_back(key); },
      "Remove a key (repeatable)")
      ->type_name("KEY");
  app.add_option("-o,--output", options.output, "Write a new file, and leave PATH alone")
      ->type_name("FILE");
  app.add_flag("-f,--force", options.force, "Replace the output if it exists");
  app.add_flag("--dry-run", options.dry_run, "Show what would change, and write nothing");
  app.footer(
      R"(Types: str, bool, u8 to u64, i8 to i64, f32, f64, and lists such as str[], given as JSON.

Examples:
  anyweights edit model.safetensors --set format=pt --unset notes
  anyweights edit model.gguf --set llama.context_length=8192 --set 'general.tags:str[]=["chat"]'
  anyweights edit model.gguf --set-file tokenizer.chat_template=template.jinja)");
}

void describe(CLI::App& app, Formats& /*formats*/) {
  app.description("List the formats that can be read and written");
}

class CommandLine {
 public:
  CommandLine() {
    using enum OptionInfo::Scope;
    common_.options.open.session =
        start_remote_session([](const std::string& warning) { say(Voice::warning, warning); });
    app_.set_version_flag("--version", "anyweights " + std::string(version()));
    app_.get_formatter()->label("TEXT", "");
    app_.get_formatter()->label("REQUIRED", "");
    app_.require_subcommand(0, 1);
    add<Inspect>("inspect", {selecting});
    add<Convert>("convert", {writing, selecting});
    add<Merge>("merge", {writing, selecting});
    add<Verify>("verify");
    add<Scan>("scan");
    add<Diff>("diff", {selecting});
    add<Edit>("edit");
    add<Formats>("formats");
    add_help_commands();
    app_.footer(R"(Examples:
  anyweights inspect pytorch_model.bin
  anyweights convert pytorch_model.bin model.safetensors
  anyweights diff pytorch_model.bin model.safetensors

`anyweights COMMAND --help` says more.)");
  }

  int run(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      const auto chosen = app_.get_subcommands();
      const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
      throw misuse(cause_of(error),
                   hint_at_unknown_word(chosen.empty() ? app_ : *chosen.front(),
                                        "`anyweights " + command + "--help` shows the usage."));
    }
    if (chosen_) return chosen_();
    std::cerr << app_.help();
    return kError;
  }

 private:
  // CLI11's own message lists unknown words backwards.
  std::string cause_of(const CLI::ParseError& error) const {
    if (dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr) return printable(error.what());
    return "did not expect " + quote_some(app_.remaining(true));
  }

  template <class Command>
  void add(const std::string& name, std::initializer_list<OptionInfo::Scope> scopes = {}) {
    const auto command = std::make_shared<Command>();
    CLI::App& sub = *app_.add_subcommand(name);
    describe(sub, *command);
    for (const OptionInfo::Scope scope : scopes) add_options(sub, scope, common_.options);
    sub.add_flag("--json", common_.json, "Print the result as JSON");
    add_options(sub, OptionInfo::Scope::running, common_.options);
    sub.callback(
        [this, command] { chosen_ = [this, command] { return cli::run(*command, common_); }; });
  }

  void add_help_commands() {
    const auto print = [this](TextOfUsage text) {
      chosen_ = [this, text] {
        std::cout << text(usage_of(app_));
        return kFine;
      };
    };
    CLI::App& completion =
        *app_.add_subcommand("completion", "Print the script that completes commands in a shell");
    add_choice<TextOfUsage>(completion, "SHELL", script_, {"bash", bash_completion},
                            {"zsh", zsh_completion}, "The shell")
        ->required();
    completion.footer("Example:\n  source <(anyweights completion bash)");
    completion.callback([this, print] { print(script_); });
    app_.add_subcommand("manual", "Print the man page")
        ->footer("Example:\n  anyweights manual | man -l -")
        ->callback([print] { print(man_page); });
  }

  CLI::App app_{"Inspect, verify, compare and convert model weights, running no code from them.",
                "anyweights"};
  Common common_;
  TextOfUsage script_ = nullptr;
  std::function<int()> chosen_;
};

}  // namespace

int parse_and_run(int argc, const char* const* argv) { return CommandLine().run(argc, argv); }

}  // namespace anyweights::cli
