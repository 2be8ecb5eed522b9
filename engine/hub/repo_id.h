// The names that the hub gives to models, commits and file contents.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine::hub {

// The first two parts are safe to use in a path.
struct RepoId {
  std::string name;      // org/name, or a name alone as the oldest models have.
  std::string revision;  // A branch, a tag, a commit or refs/pr/N.
  std::string tag;       // Of a GGUF file, such as Q4_K_M. It may be empty, and is for no path.
};

// Reads `[org/]name[:tag][@revision]`, for a MODEL that is known not to be on disk. Text that has
// the shape of a path is NotFound.
absl::StatusOr<RepoId> ParseRepoId(std::string_view model);

// Whether `text` is such a hash in lower-case hexadecimal. A commit is a SHA-1.
bool IsSha1(std::string_view text);
bool IsSha256(std::string_view text);

}  // namespace sardine::hub
