#pragma once

#include <cstdint>
#include <limits>
#include <optional>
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
    Note hint;  ///< Its code tells what is wrong.
    /// If either is not 0, that is all that is wrong with the tensor.
    std::uint64_t nans = 0;
    std::uint64_t infinities = 0;
  };

  std::string format;  ///< Empty if the file is too damaged to open.
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  /// How many tensors the file has a checksum for. A changed value in another cannot be seen.
  std::uint64_t checksummed = 0;
  std::vector<Problem> problems;
  Notes notes;
  /// Whether it has any checksum at all, of a tensor or of anything else.
  bool has_checksums = false;

  bool ok() const { return problems.empty(); }
};

/// Checks the structure, reads every tensor and compares every checksum. Damage goes into the
/// report; only a failure to check at all, such as a missing file, throws.
/// With `finite`, a tensor that holds a NaN or an infinity is a problem too.
VerifyReport verify(const std::string& path, const Limits& limits = {},
                    const Execution& execution = {}, bool finite = false,
                    const std::shared_ptr<RemoteSession>& session = {});

/// Reads the tensors that have checksums, and throws if one does not match. Returns how many
/// tensors have values and no checksum.
std::size_t compare_checksums(std::span<const Tensor> tensors, const Execution& execution = {});

/// Bin `i` counts the values from `start + i * width` up to, but not including, the next bin.
/// `width` is the smallest power of two at whose multiples 32 bins can hold every finite value.
struct Histogram {
  double start = 0;
  double width = 0;
  std::vector<std::uint64_t> counts{};  ///< From the bin of the minimum to that of the maximum.
};

struct Statistics {
  std::uint64_t count = 0;  ///< Of all values. A complex element is two.
  std::uint64_t zeros = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  /// These describe the finite values, and are NaN if there are none.
  double minimum = std::numeric_limits<double>::quiet_NaN();
  double maximum = minimum;
  double mean = minimum;
  double deviation = minimum;  ///< Of the population, as `numpy.std` gives it.
  Histogram histogram{};
};

/// Describes each tensor's `data` in one pass, with block types as the floats that they stand for.
/// Empty for a tensor whose values cannot be had. No bit of the result depends on `execution`.
std::vector<std::optional<Statistics>> statistics(std::span<const Tensor> tensors,
                                                  const Execution& execution = {});

struct ScanReport {
  enum class Verdict : std::uint8_t {
    data_only,
    would_run_code,
    not_read_in_full,
    allowed,  ///< All its findings were let pass.
  };

  std::string path;
  std::string format;             ///< Empty if the file could not be opened.
  std::vector<Finding> findings;  ///< Sorted, and distinct.
  /// What `ScanOptions` let pass. It is not in `findings`.
  std::vector<Finding> allowed{};

  /// A file that would run code and was not read in full counts as the latter.
  Verdict verdict() const;

  bool passes() const { return findings.empty(); }
};

/// "code", "framework_code" or "unread".
std::string_view name_of(Finding::Kind kind);

/// "data only", "would run code", "could not be read in full" or "allowed".
std::string_view name_of(ScanReport::Verdict verdict);

/// Says what would happen if each model at or under `path` were loaded with its own framework.
/// Only a failure to look at all, such as a missing path, throws.
std::vector<ScanReport> scan(const std::string& path, const Limits& limits = {},
                             const Execution& execution = {},
                             const std::shared_ptr<RemoteSession>& session = {});

struct ScanOptions {
  /// Globs for the names of findings to let pass. One that has a slash, or ends as a model's file
  /// does, is for paths, and lets all of a file pass.
  std::vector<std::string> allow{};
  /// Let every `Finding::Kind::framework_code` pass.
  bool allow_frameworks = false;
  /// A path that holds no model is no error.
  bool allow_empty = false;
  Limits limits{};
  Execution execution{};
  std::shared_ptr<RemoteSession> session{};
};

/// What deserves a look, and fails no scan: code that runs only if the user agrees or a sandbox
/// fails, and files that are in no known format.
struct ScanWarning {
  std::string path;
  Note note;  ///< "remote_code", "template_reaches_python" or "files_not_read".
};

struct ScanResults {
  std::vector<ScanReport> reports;
  std::vector<ScanWarning> warnings;
};

/// `scan`, as a gate.
ScanResults scan_with(const std::string& path, const ScanOptions& options);

/// A note on each glob of `options` that let nothing in `reports` pass.
Notes unused_allowances(std::span<const ScanReport> reports, const ScanOptions& options);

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
  /// For each of the two that was decoded from a scheme, the bits of its codes, and else 0.
  std::pair<unsigned, unsigned> code_bits{};

  bool agrees() const { return status == Status::equal || status == Status::close; }
};

/// "equal", "close" and so on.
std::string_view name_of(TensorDiff::Status status);

struct DiffReport {
  std::vector<TensorDiff> pairs;  ///< In the order of the first checkpoint.
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  Notes notes;
  /// What is no tensor and differs all the same: bytes of `Checkpoint::unread` or an adapter that
  /// the other side lacks, and files of `Checkpoint::passed_over` that both have, with other bytes.
  std::vector<std::string> other_bytes{};
  /// The other paths in `Checkpoint::passed_over`. `same` says nothing of these.
  std::vector<std::string> not_compared{};
  /// Of all the tensors of each side, as they are stored.
  std::uint64_t bytes_of_a = 0;
  std::uint64_t bytes_of_b = 0;
  /// |a - b| / |a| over all the pairs that could be measured, as if they were one tensor.
  double relative_error = 0;
  /// One side is a TensorRT engine, in which the other's weights were looked for. The pairs are
  /// those that were found. The others are not known to differ, though `same` is false with any.
  bool is_search = false;

  bool same() const;
};

/// Compares values, across formats and dtypes, and `Checkpoint::unread` byte for byte. Metadata and
/// the rest of `state` are not compared.
/// A Hugging Face model and a GGUF of a known architecture are paired by name, in GGUF's layouts.
DiffReport diff(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options = {});

}  // namespace anyweights
