#include "ops/attachments.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/output.h"

namespace anyweights {
namespace {

// No format that we write has one of these, so they can only ask for an attachment.
constexpr auto kExtensions = std::to_array<std::string_view>(
    {".ubj", ".json", ".txt", ".model", ".engine", ".plan", ".trt"});

}  // namespace

std::optional<ConvertReport> extract_attachment(const std::string& input, const std::string& output,
                                                const ConvertOptions& options) {
  const std::string extension = extension_of(output);
  if (std::ranges::count(kExtensions, extension) == 0 || !options.save.format.empty() ||
      options.save.max_shard_size != 0 || is_folder(output)) {
    return std::nullopt;
  }
  std::vector<Attachment> attachments = open(input, options.open).attachments;
  std::erase_if(attachments, [&](const Attachment& attachment) {
    return std::ranges::count(attachment.extensions, extension) == 0;
  });
  if (attachments.empty()) return std::nullopt;
  if (attachments.size() > 1) {
    throw unsupported(input, fmt::format("holds {} {} models", attachments.size(), extension));
  }
  ConvertReport report;
  report.files = write_output({{{output, {{0, attachments.front().data}}}}, {}}, options.save);
  report.notes.push_back("this is " + attachments.front().description + ".");
  return report;
}

}  // namespace anyweights
