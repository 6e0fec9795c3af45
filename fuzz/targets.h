// What the fuzzers run, and what the C++ tests replay. Nothing here needs libFuzzer.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights::fuzz {

/// Low, so that whatever they let pass is quick.
constexpr Limits kLimits = {.header_bytes = 1 << 20,
                            .objects = 20'000,
                            .expanded_bytes = 1 << 20,
                            .tensors = 2'000,
                            .compression_ratio = 100};

struct Target {
  std::string_view name;
  /// Names from `formats()`. A codec or a job has none.
  std::vector<std::string_view> formats{};
  void (*run_codec)(const Source&) = nullptr;
  bool (*run_job)(std::string_view input, const std::string& folder) = nullptr;

  /// Returns false if `input` is another target's business. Any exception is a finding.
  /// `folder` is empty scratch space.
  bool run(std::string_view input, const std::string& folder) const;
};

std::span<const Target> targets();
const Target* find_target(std::string_view name);

std::vector<Target> codec_targets();

/// An input that starts with a line "==> NAME" is a pack of files, each after such a line, so that
/// a mutation may change the size of one and break no offset.
bool is_pack(std::string_view input);
std::vector<std::pair<std::string_view, std::string_view>> files_in_pack(std::string_view pack);

/// Converts a Hugging Face folder to GGUF and back. A file "imatrix" in it is an importance matrix.
bool run_folder(std::string_view input, const std::string& scratch);
/// Takes a config.json, with weights made to fit it, to GGUF and back. What follows a zero byte
/// spoils the metadata.
bool run_families(std::string_view input, const std::string& scratch);
/// Converts a GGUF to a folder.
bool run_way_back(std::string_view input, const std::string& scratch);
/// Decodes a quantized folder, and writes it in some scheme.
bool run_schemes(std::string_view input, const std::string& scratch);
/// Merges the adapter in "adapter/" of a folder into it, and writes that adapter as GGUF.
bool run_adapters(std::string_view input, const std::string& scratch);
/// Follows the "recipe.yml" of a folder, whose one model stands for each that it names.
bool run_recipes(std::string_view input, const std::string& scratch);
/// Puts other values into a model.
bool run_into(std::string_view input, const std::string& scratch);
bool run_edit(std::string_view input, const std::string& scratch);

/// Opens, scans and reads a model.
bool run_model(std::string_view input, std::span<const std::string_view> family,
               const std::string& folder);

/// Throws what no `catch` of an `Error` takes.
void require(bool holds, const char* promise);

void require_fit_for_a_terminal(const Error& error);

/// Reads all of `bytes`, or both ends if there are many. Then reads a part again, and compares.
void read_twice(const Bytes& bytes);

/// Returns whether `work` got through. A refusal must be fit for a terminal, and blame the file.
template <class Work>
bool attempt(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    require_fit_for_a_terminal(error);
    if (error.kind() == Error::Kind::usage) throw;
    return false;
  }
}

}  // namespace anyweights::fuzz
