// What `batch` and `verify` make of the settings.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "server/batch/input_scan.h"
#include "server/cli/settings.h"
#include "server/service/served_model.h"
#include "server/verify/verify_run.h"

namespace sardine::cli {

// For a run in which nobody waits for a token.
Settings ForBatch(Settings settings);

batch::BatchModel NamesOf(const ModelSettings& model);
// By the adapter that a line chooses, or an empty name for a line that chooses none.
std::map<std::string, verify::ModelFacts::Variant> VariantsOf(const service::ServedModel& model);

// The requests to keep in hand.
int64_t BatchWidth(const ModelSettings& model);

}  // namespace sardine::cli
