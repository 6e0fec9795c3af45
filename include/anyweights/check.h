#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights {

struct VerifyReport {
  struct Problem {
    std::string tensor;  ///< Empty if the fault is the file's as a whole.
    std::string message;
    std::string hint;
  };

  std::string format;  ///< Empty if the file is too damaged to open.
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  /// How many tensors the file has a checksum for. A changed value in another cannot be seen.
  std::uint64_t checksummed = 0;
  std::vector<Problem> problems;
  std::vector<std::string> notes;

  bool ok() const { return problems.empty(); }
};

/// Checks the structure, reads every tensor and compares every checksum. Damage goes into the
/// report; only a failure to check at all, such as a missing file, throws.
VerifyReport verify(const std::string& path, const Limits& limits = {},
                    const Execution& execution = {});

struct ScanReport {
  enum class Verdict : std::uint8_t { data_only, would_run_code, not_read_in_full };

  std::string path;
  std::string format;             ///< Empty if the file could not be opened.
  std::vector<Finding> findings;  ///< Sorted, and distinct.

  /// A file that would run code and was not read in full has the last verdict.
  Verdict verdict() const;
};

/// "data only", "would run code" or "could not be read in full".
std::string_view name_of(ScanReport::Verdict verdict);

/// Says what would happen if each model at or under `path` were loaded with its own framework.
/// Only a failure to look at all, such as a missing path, throws.
std::vector<ScanReport> scan(const std::string& path, const Limits& limits = {},
                             const Execution& execution = {});

/// The SHA-256 of each tensor's `data` in hexadecimal, or an empty string if it has no values.
std::vector<std::string> sha256(std::span<const Tensor> tensors, const Execution& execution = {});

/// One SHA-256 of the names, dtypes, shapes and values, whatever their order and format. `hashes`
/// is what `sha256` gave for `tensors`. Empty if a tensor has no values.
std::string model_digest(std::span<const Tensor> tensors, std::span<const std::string> hashes);

struct DiffOptions {
  enum class By : std::uint8_t { name, value };

  /// Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN.
  double atol = 0;
  double rtol = 0;
  By by = By::name;
  Execution execution{};
};

struct TensorDiff {
  enum class Status : std::uint8_t {
    equal,         ///< Every value is the same, whatever the dtypes.
    close,         ///< Every value is within the tolerance.
    different,     ///< Some value is not.
    shape,         ///< The shapes differ.
    incomparable,  ///< See `reason`.
  };

  Tensor a;
  Tensor b;
  Status status = Status::equal;
  std::string reason{};
  bool transposed = false;       ///< `b` is the transpose of what its file holds.
  std::uint64_t mismatches = 0;  ///< Values beyond the tolerance.
  double max_error = 0;          ///< Infinite if a NaN or an infinity has no counterpart.
  double relative_error = 0;     ///< |a - b| / |a| in the Euclidean norm, over finite values.
  double cosine = 1;             ///< Over finite values. NaN if just one side is all zeros.

  bool agrees() const { return status == Status::equal || status == Status::close; }
};

/// "equal", "close" and so on.
std::string_view name_of(TensorDiff::Status status);

struct DiffReport {
  std::vector<TensorDiff> pairs;  ///< In the order of the first checkpoint.
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  std::vector<std::string> notes;

  bool same() const;
};

/// Compares values, across formats and dtypes. Metadata and `state` are not compared.
/// A Hugging Face model and a GGUF of a known architecture are paired by name, in GGUF's layouts.
DiffReport diff(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options = {});

}  // namespace anyweights
