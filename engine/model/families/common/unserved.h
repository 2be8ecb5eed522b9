#pragma once

#include <string>

#include "base/json.h"

namespace sardine::model {

// For a config.json of a type that no family reads: what its keys show that it needs and no layer
// of ours does, as a clause to follow the refusal.
std::string WhatIsLacking(const Json& json);

}  // namespace sardine::model
