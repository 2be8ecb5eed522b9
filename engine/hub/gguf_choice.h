// Which of a repository's GGUF files a tag means.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine::hub {

// Whether any of the files is a model in GGUF.
bool HasGgufModel(const std::set<std::string>& files);

// The files of one model: one, or all the parts of a split one, in order. A tag is a whole word of
// the path, in any case. With none, it is Q4_K_M, or else Q8_0, or else the first. The error for a
// tag that is not there lists those that are.
absl::StatusOr<std::vector<std::string>> ChooseGguf(const std::set<std::string>& files,
                                                    const std::string& tag);

}  // namespace sardine::hub
