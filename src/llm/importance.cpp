#include "llm/importance.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/metadata.h"
#include "io/cursor.h"
#include "io/file_system.h"
#include "views/blocks.h"
#include "views/combined.h"

namespace anyweights::llm {
namespace {

using Entries = std::map<std::string, BytesPtr>;

constexpr const char* kHint = "make one for this model with llama-imatrix or anyweights.calibrate.";

// What Hugging Face's models call a matrix, and what GGUF does.
constexpr auto kMatrixNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},
    {"qkv_proj", "attn_qkv"},
    {"o_proj", "attn_output"},
    {"gate_proj w1", "ffn_gate"},
    {"up_proj gate_up_proj w3", "ffn_up"},
    {"down_proj w2", "ffn_down"},
});

bool is_possible(float figure) { return figure >= 0 && std::isfinite(figure); }

Error wrong_count(const std::string& path, const Tensor& tensor, std::uint64_t given,
                  std::uint64_t wanted) {
  return damaged(path,
                 fmt::format("it has {} for tensor {}, which needs {}", counted(given, "figure"),
                             quote(tensor.name), grouped(wanted)),
                 kHint);
}

Error impossible_figures(const std::string& path, const std::string& tensor) {
  return damaged(path,
                 "it has a figure for tensor " + quote(tensor) + " that is negative or not finite",
                 kHint);
}

// It has no magic number.
Entries read_older_form(const Source& source) {
  constexpr std::uint32_t kLongestName = 1024;
  Cursor cursor(source, "its list of entries");
  Entries entries;
  for (auto left = cursor.number<std::uint32_t>(); left > 0; --left) {
    const auto length = cursor.number<std::uint32_t>();
    if (length == 0 || length > kLongestName) return {};
    const std::string name(cursor.view(length));
    cursor.skip(sizeof(std::uint32_t));  // The number of calls.
    entries[name] = cursor.lazy(cursor.number<std::uint32_t>() * std::uint64_t{sizeof(float)});
  }
  return entries;
}

}  // namespace

ImportanceMatrix::ImportanceMatrix(const std::string& path, const OpenOptions& options) {
  const FileSystem files(options.session);
  const Source source = files.open(files.resolve(path));
  path_ = source.name;
  const bool is_gguf = read_string(*source.bytes, 0, gguf::kMagic.size()) == gguf::kMagic;
  if (!is_gguf) entries_ = read_older_form(source);
  for (const Tensor& tensor :
       is_gguf ? gguf::read_one(source, {options.limits}).tensors : std::vector<Tensor>()) {
    tensors_[tensor.name] = tensor;
    if (tensor.name.ends_with(figures::kSquares) && tensor.dtype == DType::F32)
      entries_[tensor.name.substr(0, tensor.name.size() - figures::kSquares.size())] = tensor.data;
  }
  if (entries_.empty()) throw unsupported(path_, "is not an importance matrix", kHint);
}

std::vector<float> ImportanceMatrix::of(const Tensor& tensor) const {
  const auto entry = entries_.find(tensor.name);
  if (entry == entries_.end() || tensor.data->size() == 0) return {};
  return figures_for(tensor, entry->second);
}

std::vector<float> ImportanceMatrix::figures_for(const Tensor& tensor,
                                                 const BytesPtr& entry) const {
  const Shape& shape = tensor.shape;
  const std::uint64_t wanted = shape.back() * (shape.size() == 3 ? shape[0] : 1);
  const std::uint64_t given = entry->size() / sizeof(float);
  if (given != wanted) throw wrong_count(path_, tensor, given, wanted);
  std::vector<float> importance = normalized(all_floats(*entry), shape.back());
  if (importance.empty()) throw impossible_figures(path_, tensor.name);
  return importance;
}

BytesPtr ImportanceMatrix::own_figures(const Tensor& tensor, std::string_view kind,
                                       std::uint64_t count) const {
  const auto found = tensors_.find(tensor.name + std::string(kind));
  if (found == tensors_.end() || tensor.data->size() == 0) return nullptr;
  const Tensor& entry = found->second;
  const std::uint64_t given = is_real(entry.dtype) ? element_count(entry.shape).value_or(0) : 0;
  if (given != count) throw wrong_count(path_, tensor, given, count);
  return as_floats(entry).data;
}

std::vector<float> ImportanceMatrix::sensitivity_of(const Tensor& tensor) const {
  const std::uint64_t rows =
      element_count(tensor.shape).value_or(0) / std::max<std::uint64_t>(1, tensor.shape.back());
  const BytesPtr entry = own_figures(tensor, figures::kSensitivity, rows);
  if (!entry) return {};
  std::vector<float> sensitivity = all_floats(*entry);
  if (!std::ranges::all_of(sensitivity, is_possible)) throw impossible_figures(path_, tensor.name);
  return sensitivity;
}

std::vector<float> ImportanceMatrix::variances_of(const Tensor& tensor) const {
  const BytesPtr entry =
      tensor.shape.size() == 2 ? own_figures(tensor, figures::kVariance, tensor.shape[1]) : nullptr;
  return entry ? figures_for(tensor, entry) : of(tensor);
}

FeedbackSource ImportanceMatrix::feedback_for(const Tensor& tensor) const {
  if (tensor.shape.size() != 2 || tensor.shape[1] % kernels::kLargestGroup != 0) return nullptr;
  const BytesPtr correlations =
      own_figures(tensor, figures::kCorrelation, correlation_count(tensor.shape[1]));
  if (!correlations || !own_figures(tensor, figures::kVariance, tensor.shape[1])) return nullptr;
  return [variances = variances_of(tensor), correlations, path = path_, name = tensor.name] {
    std::vector<kernels::Feedback> spans;
    for (std::size_t start = 0; start < variances.size(); start += kernels::kSpan) {
      const std::size_t size = std::min(kernels::kSpan, variances.size() - start);
      const BytesPtr own = subrange(correlations, correlation_count(start) * sizeof(float),
                                    kernels::triangle(size) * sizeof(float));
      auto span =
          kernels::Feedback::of(std::span(variances).subspan(start, size), all_floats(*own));
      if (!span) {
        throw damaged(path,
                      "it has correlations for tensor " + quote(name) + " that no inputs can have",
                      "calibrate the model again.");
      }
      spans.push_back(std::move(*span));
    }
    return spans;
  };
}

std::vector<float> ImportanceMatrix::of_hub_matrix(const Tensor& matrix) const {
  static const RE2 in_layer(
      R"(.*?\blayers\.(\d+)\.(?:.*?(?:\bexperts\.(\d{1,5})|(shared_experts?))\.|.*\.)?(\w+)\.weight)");
  if (covers(matrix)) return of(matrix);
  std::string layer;
  std::string expert;
  std::string shared;
  std::string role;
  Tensor entry = matrix;
  entry.name = matrix.name == "lm_head.weight" ? "output.weight" : "";
  if (RE2::FullMatch(matrix.name, in_layer, &layer, &expert, &shared, &role)) {
    for (const auto& [roles, name] : kMatrixNames) {
      if (!has_word(roles, role)) continue;
      entry.name = fmt::format("blk.{}.{}{}.weight", layer, name,
                               !expert.empty()  ? "_exps"
                               : shared.empty() ? ""
                                                : "_shexp");
    }
  }
  if (expert.empty() || !covers(entry)) return of(entry);
  const BytesPtr& all = entries_.at(entry.name);
  const std::uint64_t size = matrix.shape.back() * sizeof(float);
  const std::uint64_t start = std::stoul(expert) * size;
  const bool fits = all->size() % size == 0 && start < all->size();
  return figures_for(entry, fits ? subrange(all, start, size) : own_bytes({}));
}

void ImportanceMatrix::describe(Metadata& metadata) const {
  metadata.set("quantize.imatrix.file", as_utf8(base_name(path_)));
  metadata.set(gguf::number_entry("quantize.imatrix.entries_count", DType::U32,
                                  static_cast<double>(entries_.size())));
}

std::uint64_t correlation_count(std::uint64_t columns) {
  using kernels::kSpan;
  return (columns / kSpan * kernels::triangle(kSpan)) + kernels::triangle(columns % kSpan);
}

float median_of(std::vector<float> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<float> normalized(std::vector<float> importance, std::uint64_t columns) {
  // A column that was never used still counts for something, so that no group is left to chance.
  constexpr float kLeast = 1e-9F;
  if (!std::ranges::all_of(importance, is_possible)) return {};
  for (std::size_t start = 0; start < importance.size(); start += columns) {
    const std::span<float> run = std::span(importance).subspan(start, columns);
    const float largest = std::ranges::max(run);
    for (float& figure : run) figure = largest > 0 ? std::max(figure / largest, kLeast) : 1;
  }
  return importance;
}

}  // namespace anyweights::llm
