#include "formats/pickle/boosters.h"

#include <fmt/format.h>

#include <set>

#include "codecs/members.h"
#include "codecs/pickle/pickle.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "io/cursor.h"

namespace anyweights::pickle {
namespace {

constexpr std::string_view kOffsetMarker = "CONFIG-offset:";

// A booster pickles a snapshot: its model, and the settings of its training. XGBoost loads only the
// model as a file. The snapshot has been UBJSON since 1.6, and JSON or binary before that.
Attachment xgboost_model(const Source& snapshot) {
  const std::string head = read_string(*snapshot.bytes, 0, kOffsetMarker.size());
  Attachment model{"the XGBoost model", {".model"}, snapshot.bytes};
  if (head == kOffsetMarker) {
    Cursor cursor(snapshot, "its XGBoost model");
    cursor.skip(kOffsetMarker.size());
    model.data = cursor.lazy(cursor.number<std::uint64_t>());
  } else if (head.starts_with("{\"")) {
    model.extensions = {".json"};
    model.data = json_member(snapshot, "Model");
  } else if (head.starts_with("{L")) {
    model.extensions = {".ubj"};
    model.data = ubjson_member(snapshot, "Model");
  }
  if (!model.data) throw damaged(snapshot.name, "its XGBoost booster has no model");
  return model;
}

std::string_view handle_key(const Value::Record& booster) {
  return member(booster.state, "_handle") != nullptr ? "_handle" : "handle";
}

// LightGBM's handle is text, which stays in the file if it is long.
BytesPtr handle_of(const Value::Record& booster) {
  const Value* handle = member(booster.state, handle_key(booster));
  const auto* blob = as<Value::Blob>(handle);
  return blob != nullptr ? blob->data : bytes_in(handle);
}

// What the Python object knows of its predictions, and the native model does not.
std::optional<std::string> caveat_of(const Value::Record& model) {
  const std::string_view type = model.type();
  if (type == "lightgbm.sklearn.LGBMClassifier") {
    return "a native LightGBM model numbers its classes from 0. Their labels are in '_classes'.";
  }
  const std::uint64_t best = count_of(member(model.state, "best_iteration")).value_or(0);
  if (type == "lightgbm.basic.Booster" && best > 0) {
    return fmt::format("LightGBM stopped early: predict with num_iteration={}, as it did.", best);
  }
  const Value* patience = member(model.state, "early_stopping_rounds");
  if (type.starts_with("xgboost.sklearn.") && count_of(patience)) {
    return "XGBoost stopped early: a bare Booster needs iteration_range=(0, best_iteration + 1).";
  }
  return std::nullopt;
}

}  // namespace

void attach_boosters(std::span<const Located> models, const std::string& file,
                     Checkpoint& checkpoint) {
  std::set<std::string> caveats;
  std::set<const Value*> states;
  for (const auto& [path, record, outermost] : models) {
    if (auto caveat = caveat_of(*record)) caveats.insert(std::move(*caveat));
    const bool xgboost = record->type() == "xgboost.core.Booster";
    if (!xgboost && record->type() != "lightgbm.basic.Booster") continue;
    const BytesPtr handle = handle_of(*record);
    if (!handle || !states.insert(record->state).second) continue;
    Attachment model = xgboost ? xgboost_model({file, handle})
                               : Attachment{"the LightGBM model", {".txt", ".model"}, handle};
    if (!path.empty()) model.description += " at " + quote(path);
    checkpoint.attachments.push_back(std::move(model));
    checkpoint.unread.push_back(
        {join_name(path, handle_key(*record)), handle, UnreadBytes::Kind::attachment});
  }
  for (const std::string& caveat : caveats) checkpoint.notes.add("booster_differs", caveat);
}

}  // namespace anyweights::pickle
