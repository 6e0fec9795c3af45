// The state-space layers of Mamba 2, which several hybrids have.
#pragma once

#include "llm/architectures/decoder.h"

namespace anyweights::llm {

struct Mamba {
  explicit Mamba(const Config& config);

  std::uint64_t heads;
  std::uint64_t inner;
  std::uint64_t groups;
  std::uint64_t state;
  std::uint64_t kernel;

  std::uint64_t channels() const { return inner + (2 * groups * state); }
};

/// It reads mamba_n_heads, mamba_d_head, mamba_n_groups, mamba_d_state and mamba_d_conv.
Settings mamba_sizes();

struct MambaChanges {
  Changes of_input{};
  Changes of_output{};
  bool has_norm = true;
};

void mamba(const Config& config, const Rules& module, const MambaChanges& options = {});

}  // namespace anyweights::llm
