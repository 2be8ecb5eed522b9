#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace sardine {

absl::StatusOr<File> File::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return absl::NotFoundError(Cat(path.string(), ": ", ErrnoText(errno)));
  File file(path, fd);
  struct stat info = {};
  if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) {
    return Invalid(path.string(), ": not a regular file");
  }
  file.size_ = info.st_size;
  file.stamp_ = Cat(info.st_dev, " ", info.st_ino, " ", info.st_size, " ", info.st_mtim.tv_sec, " ",
                    info.st_mtim.tv_nsec);
  return file;
}

File File::Remote(std::filesystem::path path, int64_t size, Fetch fetch) {
  File file(std::move(path), -1);
  file.size_ = size;
  file.fetch_ = std::move(fetch);
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      fd_(std::exchange(other.fd_, -1)),
      size_(other.size_),
      stamp_(std::move(other.stamp_)),
      fetch_(std::move(other.fetch_)) {}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::Status File::Read(int64_t offset, int64_t size, void* out) const {
  const auto cut_at = [this](int64_t end) {
    return absl::DataLossError(Cat(path_.string(), ": cut short at byte ", end));
  };
  if (remote()) return offset + size <= size_ ? fetch_(offset, size, out) : cut_at(size_);
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(fd_, static_cast<char*>(out) + done, size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::DataLossError(Cat(path_.string(), ": ", ErrnoText(errno)));
    if (count == 0) return cut_at(offset + done);
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  if (file.size() > max_bytes) {
    return Invalid(path.string(), ": has ", file.size(), " bytes; the limit is ", max_bytes);
  }
  std::string text(file.size(), '\0');
  RETURN_IF_ERROR(file.Read(0, file.size(), text.data()));
  return text;
}

bool Exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

std::string ErrnoText(int error) { return std::generic_category().message(error); }

}  // namespace sardine
