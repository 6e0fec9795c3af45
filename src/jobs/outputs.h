// The kinds of output that `write` chooses among, and the options that each can follow.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "io/team/sync.h"

namespace anyweights {

enum class OutputKind : std::uint8_t {
  weights,        ///< Tensors in a format that we write.
  into,           ///< A copy of an existing model, with other weights.
  other_storage,  ///< A copy of the input, with its weights stored otherwise.
  attachment,     ///< A file that the input holds whole.
};

/// Whether the options move an ONNX model's weights into or out of its file.
inline bool moves_data(const IntoOptions& into) {
  return into.inline_data || !into.external_data.empty();
}

/// Throws if an option is given that can do nothing for `kind`.
void require_options_apply(const ConvertOptions& options, OutputKind kind);

/// A fingerprint of the options that decide the output's values.
std::string choices_of(const ConvertOptions& options);

/// The type that the output will be cast or quantized from, if the options choose its types.
std::optional<DType> working_dtype(const ConvertOptions& options);

/// A fingerprint of the versions of all input files, so that a team resumes only with the same
/// inputs. Empty if the version of one cannot be told. `adapters` are any beyond those of
/// `options`.
std::string resume_key_for(std::span<const Checkpoint> models, std::vector<Lora> adapters,
                           const ConvertOptions& options, std::timespec opened);

/// `team` is null for a process that works alone.
ConvertReport write_weights(Checkpoint model, const std::string& path,
                            const ConvertOptions& options, TeamSync* team);

ConvertReport write_into(Checkpoint weights, const std::string& path,
                         const ConvertOptions& options);

/// Whether the output is of the model's own format, and that can store its weights in several ways.
bool asks_for_other_storage(const Checkpoint& model, const std::string& path,
                            const ConvertOptions& options);
ConvertReport write_with_other_storage(const Checkpoint& model, const std::string& path,
                                       const ConvertOptions& options);

/// Whether `path` is named like a file that a model may hold whole, and this one holds some.
bool asks_for_attachment(const Checkpoint& model, const std::string& path,
                         const ConvertOptions& options);
/// Several are numbered: model-1.ubj, model-2.ubj.
ConvertReport write_attachments(const Checkpoint& model, const std::string& path,
                                const ConvertOptions& options);

}  // namespace anyweights
