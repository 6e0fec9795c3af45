// llama.cpp's named mixes of types, which spend more bits on the tensors that need them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::llm {

/// Which tensors of a kind get the better type.
enum class Where : std::uint8_t {
  nowhere,
  first_two,
  first_four,
  first_sixteenth,
  first_eighth,
  first_eighth_if_weighted,  ///< If there is an importance matrix.
  first_eighth_if_unweighted,
  middle,    ///< All but the first and last eighth.
  spread,    ///< The first and last eighth, and every third between.
  if_shared  ///< All, if four or more heads share their keys and values.
};

struct Choice {
  DType usual = DType::UNKNOWN;  ///< UNKNOWN is the mix's main type.
  Where where = Where::nowhere;
  DType better = DType::UNKNOWN;
};

struct Mix {
  std::string_view name;
  std::uint32_t file_type;  ///< For `general.file_type`.
  DType main;
  Choice values{};
  Choice down{};
  Choice attention_output{};
  DType head = DType::Q6_K;
  Choice embedding{};
  Choice keys_and_queries{};
  Choice gate_and_up{};

  /// Those under three bits have rules of their own for experts.
  bool is_tiny() const { return head == DType::Q5_K && main != DType::IQ3_XXS; }
};

std::span<const Mix> all_mixes();

bool is_mix_name(std::string_view name);

/// Takes any case. Throws if there is no such mix.
const Mix& find_mix(std::string_view name);

/// Whether llama.cpp can run the tensor in anything but F32.
bool may_be_narrowed(const Tensor& tensor, const Metadata& metadata);

/// The type that `mix` wants for each tensor that may be narrowed, whether or not its rows fit.
std::vector<std::optional<DType>> types_in_mix(const Checkpoint& model, const Mix& mix,
                                               bool weighted);

/// `dtype`, or what llama.cpp falls back to if rows of this length are not whole blocks of it.
DType type_for_row(DType dtype, std::uint64_t row);

}  // namespace anyweights::llm
