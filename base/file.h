// Reading files, with errors that name them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace sardine {

// An open regular file. Reads copy, and nothing is mapped, so a file that shrinks under us is an
// error and not a signal. Thread-safe.
class File {
 public:
  static absl::StatusOr<File> Open(const std::filesystem::path& path);

  // One that is not on this machine yet, of which only the header is worth fetching. It is as
  // thread-safe as `fetch`, which is asked only for bytes within the size.
  using Fetch = std::function<absl::Status(int64_t offset, int64_t size, void* out)>;
  static File Remote(std::filesystem::path path, int64_t size, Fetch fetch);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }
  // Equal for two on one machine only if they are the same file, and it was not written in between.
  const std::string& stamp() const { return stamp_; }
  bool remote() const { return fetch_ != nullptr; }

  // Reads exactly `size` bytes, or fails.
  absl::Status Read(int64_t offset, int64_t size, void* out) const;

 private:
  File(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::filesystem::path path_;
  int fd_;
  int64_t size_ = 0;
  std::string stamp_;
  Fetch fetch_;
};

// File::Open, or what stands in for it.
using FileOpener = std::function<absl::StatusOr<File>(const std::filesystem::path& path)>;

// The whole file. One of more than `max_bytes` is refused unread.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes);

// Whether there is an entry at `path`. A dangling symbolic link counts, so that it is reported as
// unreadable and not taken for an optional file that was left out.
bool Exists(const std::filesystem::path& path);

// The system's words for an errno value.
std::string ErrnoText(int error);

}  // namespace sardine
