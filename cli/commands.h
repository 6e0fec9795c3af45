// Each command as its options, and a function that runs it and returns the exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/anyweights.h"

namespace anyweights::cli {

/// As for diff(1).
constexpr int kFine = 0;
constexpr int kFound = 1;
constexpr int kError = 2;

struct Common {
  /// All that the library's table of options sets. Each command takes the flags of some of it.
  ConvertOptions options;
  bool json = false;

  const OpenOptions& opening() const { return options.open; }
  const Limits& limits() const { return options.open.limits; }
  unsigned threads() const { return options.save.execution.threads; }
};

/// A web page that a command is to write as well.
struct Page {
  std::optional<std::string> path;
  bool force = false;

  /// Throws now, before any work, if the file may not be replaced.
  std::optional<ReportFile> claim() const {
    return path ? std::optional(ReportFile(*path, force)) : std::nullopt;
  }
};

struct Inspect {
  std::string path;
  bool hash = false;
  bool all = false;
  bool stats = false;
  bool no_stats = false;
  bool dequantize = false;
  Page page;
};

struct Convert {
  std::string input;
  std::string output;
};

struct Merge {
  std::vector<std::string> inputs;
  std::string output;
  MergeOptions how;
};

struct Verify {
  std::vector<std::string> paths;
  bool finite = false;
};

struct Scan {
  std::vector<std::string> paths;
  ScanOptions options;
  std::optional<std::string> sarif;
};

struct Diff {
  std::string a;
  std::string b;
  DiffOptions options;
  bool dequantize = false;
  bool all = false;
  Page page;
};

struct Edit {
  std::string path;
  EditOptions options;
  std::vector<Setting> from_files;  ///< Each value is a path.
};

struct Formats {};

int run(const Inspect& command, const Common& common);
int run(const Convert& command, const Common& common);
int run(const Merge& command, const Common& common);
int run(const Verify& command, const Common& common);
int run(const Scan& command, const Common& common);
int run(const Diff& command, const Common& common);
int run(const Edit& command, const Common& common);
int run(const Formats& command, const Common& common);

/// Parses the command line and runs the command that it names.
int parse_and_run(int argc, const char* const* argv);

}  // namespace anyweights::cli
