#include "llm/architectures/mamba.h"

#include <algorithm>

namespace anyweights::llm {
namespace {

std::uint64_t inner_size(const Config& config) {
  if (config["mamba_d_ssm"]) return config.count("mamba_d_ssm");
  if (config["mamba_d_head"].text() == "auto")
    return config.count("mamba_expand") * config.count("hidden_size");
  return config.count("mamba_n_heads") * config.count("mamba_d_head");
}

void write_inner_size(const Config& config, Header& header) {
  const Mamba sizes(config);
  config.require(sizes.inner % sizes.heads == 0, "mamba_n_heads");
  config.require(sizes.inner % sizes.groups == 0, "mamba_n_groups");
  config.require(sizes.inner % sizes.state == 0, "mamba_d_state", "a divisor of the inner size");
  const Json head = config["mamba_d_head"];
  config.require(!head.count() || head.count() == sizes.inner / sizes.heads, "mamba_d_head");
  // Infinity is saved in several ways, and none of them is a small number.
  const std::vector<Json> limits = config["time_step_limit"].items();
  config.require(
      limits.size() != 2 || (limits[0].number() == 0 && limits[1].number().value_or(1e30) >= 1e30),
      "time_step_limit", "none");
  header.set_count("ssm.inner_size", sizes.inner);
}

void restore_head_size(const Stored& stored, Fields& fields) {
  fields.set_count("mamba_d_head",
                   stored.count("ssm.inner_size").value_or(0) /
                       std::max<std::uint64_t>(stored.count("ssm.time_step_rank").value_or(1), 1));
}

}  // namespace

Mamba::Mamba(const Config& config)
    : heads(config.count("mamba_n_heads")),
      inner(inner_size(config)),
      groups(config.count("mamba_n_groups")),
      state(config.count("mamba_d_state")),
      kernel(config.count("mamba_d_conv")) {}

Settings mamba_sizes() {
  return {
      count("ssm.conv_kernel", "mamba_d_conv"),   count("ssm.state_size", "mamba_d_state"),
      count("ssm.group_count", "mamba_n_groups"), count("ssm.time_step_rank", "mamba_n_heads"),
      {write_inner_size, restore_head_size},      shown_by("mamba_conv_bias", ".ssm_conv1d.bias")};
}

void mamba(const Config& config, const Rules& module, const MambaChanges& options) {
  const Mamba sizes(config);
  const std::uint64_t width = config.count("hidden_size");
  const Shape kernel = {sizes.channels(), 1, sizes.kernel};
  const Change as_column = reshaped({sizes.heads}, {sizes.heads, 1});
  module.weight("ssm_in", "in_proj", {sizes.inner + sizes.channels() + sizes.heads, width},
                options.of_input);
  module.weight("ssm_conv1d", "conv1d", kernel, {reshaped(kernel, {kernel[0], kernel[2]})});
  if (config.is_on("mamba_conv_bias"))
    module.add("ssm_conv1d.bias", "conv1d.bias", {sizes.channels()});
  module.add("ssm_dt.bias", "dt_bias", {sizes.heads});
  module.add("ssm_a", "A_log", {sizes.heads}, {negative_exp(), as_column});
  module.add("ssm_d", "D", {sizes.heads}, {as_column});
  if (options.has_norm) {
    module.weight("ssm_norm", "norm", {sizes.inner},
                  {reshaped({sizes.inner}, {sizes.groups, sizes.inner / sizes.groups})});
  }
  module.weight("ssm_out", "out_proj", {width, sizes.inner}, options.of_output);
}

}  // namespace anyweights::llm
