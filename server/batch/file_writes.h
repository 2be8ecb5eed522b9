// Writing to the files of a batch, with errors that name them.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string_view>

#include "base/file.h"
#include "base/status.h"

namespace sardine::batch {

// For a system call that has just failed. The cause may pass, as a full disk does.
inline absl::Status FileFailure(const std::filesystem::path& path, const char* action) {
  return absl::UnavailableError(Cat("cannot ", action, " ", path.string(), ": ", ErrnoText(errno)));
}

inline absl::Status WriteAll(int fd, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return FileFailure(path, "write");
    bytes.remove_prefix(std::max<ssize_t>(0, written));
  }
  return absl::OkStatus();
}

}  // namespace sardine::batch
