#include "call.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <stdexcept>

#include "anyweights/options.h"
#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "boundary.h"

struct anyweights_cancellation {
  static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler may set it");
  std::shared_ptr<std::atomic<bool>> is_set = std::make_shared<std::atomic<bool>>(false);
};

struct anyweights_options {
  anyweights::ConvertOptions convert;
  anyweights::ScanOptions scan;
  std::vector<anyweights::OptionInfo> given;  // So that a call can refuse those not for it.
  anyweights_progress progress = nullptr;
  void* context = nullptr;
  std::shared_ptr<const std::atomic<bool>> is_cancelled;
};

namespace anyweights::c {
namespace {

// The library's table has the options of `ConvertOptions`, and these are not among them.
struct ScanOption {
  std::string_view name;
  std::string_view keyword;
  std::string_view value;
  void (*set)(ScanOptions& options, const std::string& text);
};

constexpr auto kScanOptions = std::to_array<ScanOption>({
    {"allow", "allow", "GLOB",
     [](auto& options, const auto& glob) { options.allow.push_back(glob); }},
    {"allow-frameworks", "allow_frameworks", "",
     [](auto& options, const auto&) { options.allow_frameworks = true; }},
    {"allow-empty", "allow_empty", "",
     [](auto& options, const auto&) { options.allow_empty = true; }},
});

const ScanOption* find_scan_option(std::string_view name) {
  for (const ScanOption& option : kScanOptions) {
    if (option.name == name) return &option;
  }
  return nullptr;
}

OptionInfo option_named(std::string_view name) {
  std::vector<OptionInfo> all = all_options();
  for (const ScanOption& option : kScanOptions)
    all.push_back({option.name, option.value, {}, std::string(option.keyword)});
  for (const OptionInfo& option : all) {
    if (option.name == name || option.keyword == name) return option;
  }
  throw misuse("there is no option " + quote(name),
               {"no_such_option", did_you_mean(name, all, {}, &OptionInfo::name)});
}

// `set_option` would turn a switch on even for "false", and take "" for an option left unset.
void require_fitting_value(const OptionInfo& option, const char* value) {
  if (option.value.empty() && value != nullptr) {
    throw misuse(quote(option.name) + " is a switch, and takes no value",
                 "pass NULL to turn it on.");
  }
  if (!option.value.empty() && (value == nullptr || *value == '\0'))
    throw misuse(quote(option.name) + " needs a value: " + std::string(option.value));
}

bool takes(Call::Job job, const OptionInfo& option) {
  using enum Call::Job;
  if (find_scan_option(option.name) != nullptr) return job == scan;
  switch (job) {
    case read: return option.name == "threads";
    case open:
      return option.scope != OptionInfo::Scope::writing || option.name == "dequantize" ||
             option.name == "lora";
    case write: return option.name != "variant";
    case convert: return true;
    case scan: return option.scope == OptionInfo::Scope::running;
  }
  return false;
}

void require_taken(Call::Job job, const OptionInfo& option) {
  constexpr auto kNames =
      std::to_array({"reading", "opening", "writing", "converting", "scanning"});
  if (takes(job, option)) return;
  throw misuse(quote(option.name) + " is no option for " + kNames.at(static_cast<std::size_t>(job)),
               {"option_does_not_apply", "give this call options of its own, without it."});
}

const anyweights_options& or_defaults(const anyweights_options* options) {
  static const anyweights_options defaults;
  return options != nullptr ? *options : defaults;
}

}  // namespace

Call::Call(Job job, const anyweights_options* options)
    : options_(or_defaults(options)), stop_check_([this] { report_or_stop(); }) {
  for (const OptionInfo& option : options_.given) require_taken(job, option);
  report_or_stop();
}

void Call::report_or_stop() const {
  bool goes_on = true;
  try {
    if (options_.progress != nullptr) goes_on = options_.progress(options_.context, done_, total_);
  } catch (...) {
    if (std::current_exception()) throw;
    // No exception_ptr can hold one of another language, so the threads would lose it.
    throw std::runtime_error("it came from the progress function, and is not of C++");
  }
  if (!goes_on || (options_.is_cancelled && *options_.is_cancelled)) throw Cancelled();
}

Execution Call::execution() {
  return {options_.convert.save.execution.threads, [this](std::uint64_t done, std::uint64_t total) {
            if (total > 0) {  // With none, it is only a chance to stop.
              done_ = done;
              total_ = total;
            }
            report_or_stop();
          }};
}

ConvertOptions Call::convert_options() {
  ConvertOptions options = options_.convert;
  options.save.execution = execution();
  return options;
}

ScanOptions Call::scan_options() {
  ScanOptions options = options_.scan;
  options.limits = options_.convert.open.limits;
  options.execution = execution();
  return options;
}

}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

anyweights_error* anyweights_options_new(anyweights_options** options) {
  return guarded([&] {
    anyweights_options*& result = output(options, "options");
    result = new anyweights_options;
  });
}

void anyweights_options_free(anyweights_options* options) { delete options; }

anyweights_error* anyweights_options_set(anyweights_options* options, const char* name,
                                         const char* value) {
  return guarded([&] {
    anyweights_options changed = required(options, "options");
    const OptionInfo option = option_named(text_from(name, "name"));
    require_fitting_value(option, value);
    const std::string text = value != nullptr ? value : "";
    if (const ScanOption* of_scan = find_scan_option(option.name)) {
      of_scan->set(changed.scan, text);
    } else {
      set_option(changed.convert, option.name, text);
    }
    if (std::ranges::count(changed.given, option.name, &OptionInfo::name) == 0)
      changed.given.push_back(option);
    *options = std::move(changed);
  });
}

anyweights_error* anyweights_options_set_progress(anyweights_options* options,
                                                  anyweights_progress progress, void* context) {
  return guarded([&] {
    required(options, "options").progress = progress;
    options->context = context;
  });
}

anyweights_error* anyweights_cancellation_new(anyweights_cancellation** cancellation) {
  return guarded([&] {
    anyweights_cancellation*& result = output(cancellation, "cancellation");
    result = new anyweights_cancellation;
  });
}

void anyweights_cancellation_free(anyweights_cancellation* cancellation) { delete cancellation; }

anyweights_error* anyweights_options_set_cancellation(anyweights_options* options,
                                                      const anyweights_cancellation* cancellation) {
  return guarded([&] {
    required(options, "options").is_cancelled =
        cancellation != nullptr ? cancellation->is_set : nullptr;
  });
}

void anyweights_cancel(const anyweights_cancellation* cancellation) {
  if (cancellation != nullptr) *cancellation->is_set = true;
}
