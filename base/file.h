// Reading files, with errors that name them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace sardine {

// An open regular file. Reads copy, and nothing is mapped, so a file that shrinks under us is an
// error and not a signal. Thread-safe.
class File {
 public:
  static absl::StatusOr<File> Open(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Reads exactly `size` bytes, or fails.
  absl::Status Read(int64_t offset, int64_t size, void* out) const;

 private:
  File(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::filesystem::path path_;
  int fd_;
  int64_t size_ = 0;
};

// The whole file. One of more than `max_bytes` is refused unread.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes);

// Whether there is an entry at `path`. A dangling symbolic link counts, so that it is reported as
// unreadable and not taken for an optional file that was left out.
bool Exists(const std::filesystem::path& path);

// The system's words for an errno value.
std::string ErrnoText(int error);

}  // namespace sardine
