// The objects that meet some schemas and fail others.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/shape.h"

namespace sardine::grammar {

// Each of the schemas allows objects.
absl::StatusOr<std::vector<ObjectShape>> MergeObjects(Shapes& shapes, const Shapes::Sides& sides,
                                                      Shapes::Pass pass);

}  // namespace sardine::grammar
