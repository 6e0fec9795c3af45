#include "jobs/attachments.h"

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
      options.save.max_shard_size != 0 || !options.into.model.empty() || is_folder(output)) {
    return std::nullopt;
  }
  Checkpoint checkpoint = open(input, options.open);
  std::vector<Attachment> attachments = checkpoint.attachments;
  if (attachments.empty()) return std::nullopt;
  std::erase_if(attachments, [&](const Attachment& attachment) {
    return std::ranges::count(attachment.extensions, extension) == 0;
  });
  if (attachments.empty()) {
    const Attachment& held = checkpoint.attachments.front();
    throw misuse(fmt::format("{} holds {}, which is not a {} file", printable(checkpoint.path),
                             held.description, extension),
                 fmt::format("give the output a name that ends in {}.", held.extensions.front()));
  }

  ConvertReport report;
  Output files;
  const std::string stem = output.substr(0, output.size() - extension.size());
  for (const Attachment& attachment : attachments) {
    const std::string path = attachments.size() == 1
                                 ? output
                                 : fmt::format("{}-{}{}", stem, files.files.size() + 1, extension);
    files.files.push_back({path, {{0, attachment.data}}});
    report.notes.add("attachment",
                     fmt::format("{} is {}.", printable(path), attachment.description));
  }
  report.files = write_output(files, options.save);
  report.notes.append(checkpoint.notes);
  return report;
}

}  // namespace anyweights
