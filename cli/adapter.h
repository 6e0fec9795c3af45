// What `inspect` says of an adapter.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "anyweights/json_writer.h"
#include "anyweights/merge.h"

namespace anyweights::cli {

/// Labels, and their texts.
std::vector<std::pair<std::string_view, std::string>> lines_of(const AdapterInfo& adapter);

void write_adapter(JsonWriter& json, const AdapterInfo& adapter);

}  // namespace anyweights::cli
