// What `batch` and `verify` make of the settings.
#pragma once

#include <cstdint>

#include "server/batch/input_scan.h"
#include "server/cli/settings.h"

namespace sardine::cli {

// For a run in which nobody waits for a token.
Settings ForBatch(Settings settings);

batch::BatchModel NamesOf(const ModelSettings& model);

// The requests to keep in hand.
int64_t BatchWidth(const ModelSettings& model);

}  // namespace sardine::cli
