// Files that a model holds whole, such as the XGBoost model in a pickle.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/output.h"
#include "jobs/outputs.h"

namespace anyweights {
namespace {

// No format that we write has one of these, so they can only ask for an attachment.
constexpr auto kExtensions = std::to_array<std::string_view>(
    {".ubj", ".json", ".txt", ".model", ".engine", ".plan", ".trt"});

}  // namespace

bool asks_for_attachment(const Checkpoint& model, const std::string& path,
                         const ConvertOptions& options) {
  return !model.attachments.empty() && std::ranges::count(kExtensions, extension_of(path)) > 0 &&
         options.save.format.empty() && options.save.max_shard_size == 0 && !is_folder(path);
}

ConvertReport write_attachments(const Checkpoint& model, const std::string& path,
                                const ConvertOptions& options) {
  require_options_apply(options, OutputKind::attachment);
  const std::string extension = extension_of(path);
  std::vector<Attachment> attachments = model.attachments;
  std::erase_if(attachments, [&](const Attachment& attachment) {
    return std::ranges::count(attachment.extensions, extension) == 0;
  });
  if (attachments.empty()) {
    const Attachment& held = model.attachments.front();
    throw misuse(fmt::format("{} holds {}, which is not a {} file", printable(model.path),
                             held.description, extension),
                 fmt::format("give the output a name that ends in {}.", held.extensions.front()));
  }

  ConvertReport report;
  Output files{.files = {}, .named = path};
  const std::string stem = path.substr(0, path.size() - extension.size());
  for (const Attachment& attachment : attachments) {
    const std::string file = attachments.size() == 1
                                 ? path
                                 : fmt::format("{}-{}{}", stem, files.files.size() + 1, extension);
    files.files.push_back({file, {{0, attachment.data}}});
    report.notes.add("attachment",
                     fmt::format("{} is {}.", printable(file), attachment.description));
  }
  report.files = write_output(files, options.save).files;
  report.notes.append(model.notes);
  return report;
}

}  // namespace anyweights
