#include "transform/merge/merge.h"

#include <re2/re2.h>

#include <array>
#include <ctime>

#include "core/errors.h"
#include "core/text.h"
#include "io/file_system.h"
#include "io/output_path.h"
#include "jobs/outputs.h"

namespace anyweights {
namespace {

bool is_recipe(std::span<const std::string> inputs) {
  return inputs.size() == 1 &&
         (extension_of(inputs[0]) == ".yml" || extension_of(inputs[0]) == ".yaml");
}

merging::Recipe recipe_in(const std::string& path, const MergeOptions& how,
                          const ConvertOptions& options) {
  if (!how.method.empty() || !how.weights.empty() || how.decay || how.density || how.scale ||
      !options.base.empty()) {
    throw misuse("a recipe has its own method, weights and base",
                 {"option_does_not_apply",
                  "of the options for merging, it takes only " + option("seed") + "."});
  }
  if (is_url(path))
    throw misuse("a recipe names files to read, so it must be on this machine",
                 "download it, and look at it first.");
  merging::Recipe recipe = merging::read_recipe(FileSystem(options.open.session).open(path));
  if (how.seed && !recipe.method->rules.drops_by_lot)
    throw misuse(option("seed") + " is for DARE", {"option_does_not_apply", "leave it out."});
  recipe.seed = how.seed.value_or(0);
  return recipe;
}

// Resolves a model's name in a recipe: from the working directory, as mergekit does, then from the
// recipe's folder, and then as a repository on the hub.
std::string place_of(const std::string& name, const std::string& recipe) {
  static const RE2 on_the_hub(R"((?:hf://)?([\w-][\w.-]*/[\w-][\w.-]*(?:@[\w.-]+)?))");
  if (!is_url(name)) {
    if (!is_missing(name) || name.starts_with('/')) return name;
    if (std::string beside = parent_of(recipe) + name; !is_missing(beside)) return beside;
  }
  if (std::string repository; RE2::FullMatch(name, on_the_hub, &repository))
    return "hf://" + repository;
  if (!is_url(name)) return name;
  throw unsupported(recipe,
                    "names the URL " + quote(without_secrets(name)) + ", which is not followed",
                    "download that model, or name it as OWNER/NAME on the hub.");
}

class MergeJob {
 public:
  MergeJob(std::span<const std::string> inputs, const MergeOptions& how, ConvertOptions options)
      : options_(std::move(options)) {
    std::timespec_get(&opened_, TIME_UTC);
    options_.open.session = FileSystem(options_.open.session).session();
    if (options_.salvage)
      throw misuse(option("salvage") + " is for one model",
                   {"option_does_not_apply", "convert the damaged one with it first."});
    if (is_recipe(inputs)) {
      recipe_path_ = inputs[0];
      recipe_ = recipe_in(recipe_path_, how, options_);
      if (!working_dtype(options_)) options_.dtype = recipe_.dtype;
    } else {
      std::vector<std::string> paths(inputs.begin(), inputs.end());
      if (!options_.base.empty()) paths.push_back(options_.base);
      recipe_ = merging::recipe_for(std::move(paths), !options_.base.empty(), how);
    }
    options_.base.clear();
  }

  // The model to write, and the options that are left for that.
  std::pair<Checkpoint, ConvertOptions> run() {
    std::vector<Checkpoint> models;
    models.reserve(recipe_.models.size());
    for (const std::string& name : recipe_.models) models.push_back(open_named(name));
    if (std::optional<Team>& team = options_.save.team) {
      const std::string files = resume_key_for(models, adapters_, options_, opened_);
      team->resume_key =
          files.empty() ? "" : pack(std::array{files, recipe_.to_json(), choices_of(options_)});
    }
    const Selection selection = std::exchange(options_.selection, {});
    return {
        merging::merge_by_recipe(std::move(models), recipe_, selection, working_dtype(options_)),
        options_};
  }

 private:
  // In a recipe, MODEL+ADAPTER is the model with that adapter.
  Checkpoint open_named(const std::string& name) {
    if (recipe_path_.empty()) return open(name, options_.open);
    const std::size_t plus = name.rfind('+');
    const std::string whole = place_of(name, recipe_path_);
    if (plus == std::string::npos || !is_missing(whole)) return open(whole, options_.open);
    adapters_.push_back({place_of(name.substr(plus + 1), recipe_path_)});
    return apply_adapters(open(place_of(name.substr(0, plus), recipe_path_), options_.open),
                          {&adapters_.back(), 1}, options_.open, working_dtype(options_));
  }

  ConvertOptions options_;
  std::timespec opened_{};
  std::string recipe_path_;
  merging::Recipe recipe_;
  std::vector<Lora> adapters_;
};

}  // namespace

ConvertReport merge(std::span<const std::string> inputs, const std::string& output,
                    const MergeOptions& how, const ConvertOptions& options) {
  std::pair<Checkpoint, ConvertOptions> merged;
  share_any_failure(options.save.team, [&] {
    require_writable_place(output);
    merged = MergeJob(inputs, how, options).run();
  });
  return write(std::move(merged.first), output, merged.second);
}

}  // namespace anyweights
