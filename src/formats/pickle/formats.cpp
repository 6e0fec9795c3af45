#include "formats/pickle/formats.h"

#include <fmt/format.h>

#include <algorithm>

#include "codecs/pickle/pickle.h"
#include "core/text.h"
#include "formats/pickle/boosters.h"
#include "formats/pickle/estimators.h"
#include "formats/pickle/joblib.h"
#include "formats/pickle/paddle.h"
#include "formats/pickle/skops.h"
#include "formats/torch/objects.h"
#include "io/spool.h"

namespace anyweights::pickle {
namespace {

constexpr std::string_view kPlainName = "pickle";
constexpr std::string_view kJoblibName = "joblib";
constexpr std::string_view kSkopsName = "skops";

// Protocols 0 and 1 have no magic number. Such a file must end as a pickle does, and start as one.
bool is_old_pickle(const ModelFile& file) {
  constexpr std::size_t kConvincingObjects = 4;
  if (!starts_like_old_pickle(file.head)) return false;
  Arena arena(file.name, {});
  Cursor cursor({file.name, own_bytes(file.head)}, "its pickle");
  try {
    read(cursor, arena);
    if (cursor.remaining() == 0) return true;
  } catch (const Error&) {
    if (arena.nodes().size() < kConvincingObjects) return false;
  }
  return read_string(*file.bytes, file.bytes->size() - 1, 1) == ".";
}

bool is_pickle(const ModelFile& file) {
  return starts_with_protocol(file.head) || is_old_pickle(file);
}

bool is_at_pickle(const Source& source, const Cursor& cursor) {
  return starts_with_protocol(read_string(*source.bytes, cursor.position(), 2));
}

struct Contents {
  bool from_joblib = false;
  std::vector<std::string> sidecars;
};

Value* read_pickles(const ModelFile& file, torch::Rebuilder& rebuilder, Contents& contents) {
  const Source source = seekable(file);
  source.bytes->verify();
  Cursor cursor(source, "its pickle");
  JoblibArrays arrays(file, cursor, rebuilder);
  const Hooks hooks{.after_build = [&](Value& object) { arrays.unwrap(object); }};
  std::vector<Value*> roots = {rebuilder.unpickle(cursor, hooks)};
  while (is_at_pickle(source, cursor)) roots.push_back(rebuilder.unpickle(cursor, hooks));
  rebuilder.pass_over_rest(cursor, "the pickle");
  rebuilder.rebuild_from(0);
  follow_paddle(*roots.front(), rebuilder.arena());
  contents = {arrays.any(), arrays.sidecars()};
  if (roots.size() == 1) return roots.front();
  rebuilder.notes().emplace("several_objects",
                            "it holds " + counted(roots.size(), "pickle") +
                                ", one after the other. They are read as a list.");
  return rebuilder.arena().make(Value::List{.items = std::move(roots)});
}

// With what is known of the estimators among the objects.
Checkpoint read_estimators(const std::string& file, const OpenOptions& options,
                           const torch::ReadRoot& read_root) {
  std::vector<Located> models;
  Checkpoint checkpoint = torch::read_objects(file, options, [&](torch::Rebuilder& with) {
    Value* root = read_root(with);
    models = find_models(root, with.arena());
    return root;
  });
  if (!models.empty()) checkpoint.weights_root.reset();
  describe_estimators(models, checkpoint.metadata);
  attach_boosters(models, file, checkpoint);
  return checkpoint;
}

// Protocol 0 is text, so Windows and git may have changed its line ends.
void refuse_crlf(const ModelFile& file) {
  const std::size_t end = file.head.find('\n');
  if (end == 0 || end == std::string::npos || file.head[end - 1] != '\r' ||
      starts_with_protocol(file.head) ||
      std::ranges::any_of(file.head, [](char c) { return c == 0; })) {
    return;
  }
  throw damaged(file.name, "it is a text pickle whose line ends were changed to CRLF",
                {"crlf_line_ends",
                 "replace each CRLF by LF, as dos2unix does, and tell git that it is binary."});
}

Checkpoint open_pickle(const ModelFile& file, const OpenOptions& options) {
  Contents contents;
  Checkpoint checkpoint;
  try {
    checkpoint = read_estimators(file.name, options, [&](torch::Rebuilder& with) {
      return read_pickles(file, with, contents);
    });
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::corrupt) refuse_crlf(file);
    throw;
  }
  checkpoint.format = contents.from_joblib ? kJoblibName : kPlainName;
  checkpoint.layout = starts_with_protocol(file.head)
                          ? fmt::format("protocol {}", static_cast<int>(file.head[1]))
                          : "protocol 0 or 1";
  checkpoint.files = std::move(contents.sidecars);
  return checkpoint;
}

Checkpoint open_skops(const Directory& directory, const OpenOptions& options) {
  Checkpoint checkpoint = read_estimators(directory.name(), options, [&](torch::Rebuilder& with) {
    return read_skops(directory, options, with);
  });
  checkpoint.format = kSkopsName;
  return checkpoint;
}

}  // namespace

Format plain_format() {
  return {
      .info = {kPlainName,
               "pickle and dill: NumPy, JAX, Paddle, scikit-learn, XGBoost, LightGBM",
               {".pkl", ".pickle", ".sav", ".pdparams"}},
      .probe_file = is_pickle,
      .read_file = open_pickle,
  };
}

Format joblib_format() {
  return {
      .info = {kJoblibName, "joblib.dump, with any compressor", {".joblib", ".jbl"}},
      .read_file = open_pickle,
  };
}

Format skops_format() {
  return {
      .info = {kSkopsName, "skops.io.dump", {".skops"}},
      .probe_directory = is_skops,
      .read_directory = open_skops,
  };
}

}  // namespace anyweights::pickle
