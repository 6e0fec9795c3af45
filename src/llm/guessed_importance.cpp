#include "llm/guessed_importance.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/errors.h"
#include "core/names.h"
#include "io/pump.h"
#include "kernels/columns.h"
#include "llm/importance.h"
#include "llm/keys.h"
#include "views/blocks.h"
#include "views/combined.h"

namespace anyweights::llm {
namespace {

constexpr std::uint64_t kLongestSide = 1 << 18;

// Statistics of a matrix's squared weights. Each vector is divided by its median. The gains of a
// norm count as a matrix of one row.
struct Profile {
  std::vector<float> column_sums;
  std::vector<float> column_peaks;
  std::vector<float> row_sums;
};

// One factor in the column importance of the matrices in `roles`: a statistic of the tensor
// `witness` in the same layer, clamped to [least, most] and raised to a power.
struct Clue {
  std::string_view roles;
  std::string_view witness;
  std::vector<float> Profile::* figure;
  int quarters;  ///< The exponent, in quarters.
  float most = 1e4F;
  float least = 0.1F;  ///< A dead column tells nothing.
};

constexpr std::string_view kOfAttention = "attn_q attn_k attn_v attn_qkv";
constexpr std::string_view kOfNeurons = "ffn_gate ffn_up";
constexpr auto kSums = &Profile::column_sums;
constexpr auto kPeaks = &Profile::column_peaks;

// From a regression on the importance matrices of gpt2 and the three sizes of SmolLM2.
constexpr auto kClues = std::to_array<Clue>({
    {kOfAttention, "attn_v", kSums, -6, 2},
    {kOfAttention, "attn_v", kPeaks, 3},
    {kOfAttention, "attn_qkv", kSums, -6, 2},
    {kOfAttention, "attn_qkv", kPeaks, 3},
    {kOfAttention, "attn_norm", kSums, 2, 1e4F, 1e-3F},
    {"attn_output", "attn_output", kSums, -3, 2},
    {"attn_output", "attn_output", kPeaks, 1},
    {kOfNeurons, "ffn_up", kSums, -9, 2},
    {kOfNeurons, "ffn_up", kPeaks, 1},
    {kOfNeurons, "ffn_gate", kSums, 10, 2, 0.3F},
    {kOfNeurons, "ffn_norm", kSums, 2, 1e4F, 1e-3F},
    {"ffn_down", "ffn_down", kSums, -6, 2},
    {"ffn_down", "ffn_down", kPeaks, 2},
});

std::vector<float> over_median(std::vector<float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return {};
  const float median = median_of(values);
  if (median <= 0) return {};
  for (float& value : values) value /= median;
  return values;
}

// Unlike `std::pow`, this gives the same bits with every C library.
float raised(float base, int quarters) {
  const float root = std::sqrt(std::sqrt(base));
  float power = 1;
  for (int i = 0; i < std::abs(quarters); ++i) power *= root;
  return quarters < 0 ? 1 / power : power;
}

Profile profile_of(const Tensor& matrix, Scratch& scratch) {
  constexpr std::uint64_t kWeightsAtOnce = 32 << 10;
  const std::uint64_t rows = matrix.shape.size() == 2 ? matrix.shape[0] : 1;
  const std::uint64_t columns = matrix.shape.back();
  const BytesPtr floats = as_floats(matrix).data;
  std::vector<float> sums(columns);
  std::vector<float> peaks(columns);
  std::vector<float> row_sums(rows);
  const std::uint64_t step = std::max<std::uint64_t>(1, kWeightsAtOnce / columns);
  for (std::uint64_t first = 0; first < rows; first += step) {
    const std::uint64_t count = std::min(step, rows - first);
    const std::span<std::byte> bytes = scratch.take(count * columns * sizeof(float));
    floats->read(first * columns * sizeof(float), bytes);
    const auto* row = reinterpret_cast<const float*>(bytes.data());
    for (std::uint64_t i = 0; i < count; ++i, row += columns)
      row_sums[first + i] = kernels::add_squares({row, columns}, sums.data(), peaks.data());
  }
  return {over_median(std::move(sums)), over_median(std::move(peaks)),
          over_median(std::move(row_sums))};
}

// "blk.3." and "ffn_up", of "blk.3.ffn_up.weight". Both are empty for another kind of name.
std::pair<std::string, std::string_view> layer_and_role(std::string_view name) {
  constexpr std::string_view kEnd = ".weight";
  if (!name.starts_with("blk.") || !name.ends_with(kEnd)) return {};
  name.remove_suffix(kEnd.size());
  const std::size_t role = name.rfind('.') + 1;
  return {std::string(name.substr(0, role)), name.substr(role)};
}

bool can_read(const Tensor& tensor) {
  return !tensor.shape.empty() && tensor.shape.size() <= 2 && is_real(tensor.dtype) &&
         tensor.data->size() > 0 && std::ranges::max(tensor.shape) <= kLongestSide &&
         as_floats(tensor).data->absence() == nullptr;
}

bool is_head(const Tensor& tensor) {
  return (tensor.name == kOutput || tensor.name == kEmbedding) && can_read(tensor);
}

class Guesser {
 public:
  Guesser(const Checkpoint& model, const Execution& execution) {
    constexpr std::uint32_t kWorthAThread = 1 << 20;
    std::vector<std::pair<const Tensor*, Profile*>> work;
    for (const Tensor& tensor : model.tensors) {
      const auto [layer, role] = layer_and_role(tensor.name);
      if (is_head(tensor)) work.emplace_back(&tensor, &profiles_[tensor.name]);
      if (std::ranges::count(kClues, role, &Clue::witness) > 0 && can_read(tensor))
        work.emplace_back(&tensor, &profiles_[layer + std::string(role)]);
    }
    const std::vector<Job> jobs(work.size(), {1, {}, kWorthAThread, kWorthAThread});
    pump(jobs, {.threads = execution.threads}, [&](const Piece& piece, Scratch& scratch) {
      const std::pair<const Tensor*, Profile*> task = work[piece.job];
      reading_tensor(task.first->name, [&] { *task.second = profile_of(*task.first, scratch); });
    });
  }

  // Empty if there is no clue.
  std::vector<float> guess(const std::string& layer, std::string_view role,
                           std::size_t columns) const {
    std::vector<float> importance;
    for (const Clue& clue : kClues) {
      const std::vector<float>& figures = profile(layer, clue.witness).*clue.figure;
      if (!has_word(clue.roles, role) || figures.size() != columns) continue;
      importance.resize(columns, 1);
      for (std::size_t i = 0; i < columns; ++i)
        importance[i] *= raised(std::clamp(figures[i], clue.least, clue.most), clue.quarters);
    }
    if (importance.empty()) return importance;
    if (role == "ffn_down") raise_outsize_neurons(layer, importance);
    return normalized(std::move(importance), columns);
  }

  // In the head alone, large columns go with large inputs.
  std::vector<float> guess_for_head(const std::string& name) const {
    std::vector<float> importance = profiles_.at(name).column_sums;
    for (float& sum : importance) sum = raised(std::clamp(sum, 0.1F, 10.0F), 3);
    return importance;
  }

  bool has_outsize_neuron(const std::string& layer) const {
    constexpr float kOutsize = 40;  // Layers with none reach about 20.
    return std::ranges::any_of(neuron_sizes(layer), [](float size) { return size > kOutsize; });
  }

 private:
  const Profile& profile(const std::string& layer, std::string_view role) const {
    static const Profile kNone;
    const auto found = profiles_.find(layer + std::string(role));
    return found == profiles_.end() ? kNone : found->second;
  }

  // For each neuron, the product of the sums of the two rows that feed it. A typical one is 1.
  std::vector<float> neuron_sizes(const std::string& layer) const {
    const std::vector<float>& up = profile(layer, "ffn_up").row_sums;
    const std::vector<float>& gate = profile(layer, "ffn_gate").row_sums;
    const std::size_t count = profile(layer, "ffn_down").column_sums.size();
    // Some families keep the gate and the rest in one matrix.
    const bool is_fused = up.size() == 2 * count;
    if (up.size() != count && !is_fused) return {};
    std::vector<float> sizes(count);
    for (std::size_t i = 0; i < count; ++i)
      sizes[i] = up[i] * (is_fused ? up[count + i] : gate.size() == count ? gate[i] : up[i]);
    return sizes;
  }

  void raise_outsize_neurons(const std::string& layer, std::vector<float>& importance) const {
    constexpr float kOrdinary = 2;
    constexpr float kMost = 300;
    const std::vector<float> sizes = neuron_sizes(layer);
    if (sizes.size() != importance.size()) return;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const float excess = std::clamp(sizes[i] / kOrdinary, 1.0F, kMost);
      importance[i] *= excess * excess;
    }
  }

  std::map<std::string, Profile> profiles_;
};

}  // namespace

GuessedImportance guess_importance(const Checkpoint& model, const Execution& execution) {
  const Guesser guesser(model, execution);
  GuessedImportance guessed;
  for (const Tensor& tensor : model.tensors) {
    const auto [layer, role] = layer_and_role(tensor.name);
    if (is_head(tensor)) guessed.columns[tensor.name] = guesser.guess_for_head(tensor.name);
    if (role.empty() || tensor.shape.size() != 2) continue;
    guessed.columns[tensor.name] = guesser.guess(layer, role, tensor.shape[1]);
    if (has_word(kOfNeurons, role) && guesser.has_outsize_neuron(layer))
      guessed.feed_outsize_neurons.insert(tensor.name);
  }
  return guessed;
}

}  // namespace anyweights::llm
