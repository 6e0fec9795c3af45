#include "core/optimizer_state.h"

#include "core/names.h"

namespace anyweights {
namespace {

// Keys that optimizers lie under.
constexpr std::string_view kOptimizerKeys =
    "opt_state opt_states optim optim_state optim_state_dict OPTIMIZER_SLOT";

// The last parts of the names of their slots, in torch and in TensorFlow 1.
constexpr std::string_view kSlots =
    "exp_avg exp_avg_sq max_exp_avg_sq exp_avg_sq_row exp_avg_sq_col exp_inf momentum_buffer "
    "square_avg acc_delta grad_avg mu_product Adam Adam_1 adam_m adam_v Adagrad Momentum RMSProp "
    "RMSProp_1 beta1_power beta2_power";

constexpr std::string_view kCounters =
    "step steps _step _step_count global_step num_steps num_updates num_batches_tracked n_averaged "
    "iter iteration iterations epoch count";

std::string_view last_part_of(std::string_view name) {
  return name.substr(name.find_last_of("./") + 1);
}

}  // namespace

bool is_optimizer_state(std::string_view name) {
  const std::string_view last = last_part_of(name);
  if (has_word(kSlots, last)) return true;
  // torch's own state dict of an optimizer is state.INDEX.SLOT.
  if (name.starts_with("state.") && last == "step") return true;
  for (std::string_view rest = name.substr(0, name.size() - last.size()); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find_first_of("./"));
    if (part.find("ptimizer") != std::string_view::npos || has_word(kOptimizerKeys, part)) {
      return true;
    }
    rest.remove_prefix(part.size() + 1);
  }
  return false;
}

bool is_step_counter(const Tensor& tensor) {
  return element_count(tensor.shape) == 1 &&
         (has_word(kCounters, last_part_of(tensor.name)) ||
          (tensor.shape.empty() && is_optimizer_state(tensor.name)));
}

}  // namespace anyweights
