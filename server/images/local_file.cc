#include "server/images/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/status.h"
#include "base/url.h"

namespace sardine::images {
namespace {

namespace fs = std::filesystem;

// Neither has a dot or two as a part.
bool IsWithin(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && path.native().starts_with((folder / "").native());
}

// By its real name, or by the one that it is listed under.
bool IsInListedFolder(const Policy& policy, const fs::path& path) {
  return std::ranges::any_of(policy.allowed_folders, [&](const fs::path& folder) {
    std::error_code error;
    return IsWithin(path, fs::canonical(folder, error)) ||
           IsWithin(path, fs::absolute(folder, error).lexically_normal());
  });
}

absl::Status NoListedFile() {
  return Invalid("names no file that can be read in a folder of --allowed-local-media-path");
}

}  // namespace

absl::StatusOr<fs::path> AllowedPath(const Policy& policy, std::string_view url) {
  if (policy.allowed_folders.empty()) {
    return Invalid(
        "names a file, and the server reads none without --allowed-local-media-path; send the "
        "image itself");
  }
  for (const absl::string_view start : {"file:///", "file://localhost/"}) {
    if (!absl::StartsWithIgnoreCase({url.data(), url.size()}, start)) continue;
    const std::string text = PercentDecoded(url.substr(start.size() - 1));
    if (text.find('\0') != std::string::npos) return NoListedFile();
    fs::path path = fs::path(text).lexically_normal();
    if (!IsInListedFolder(policy, path)) return NoListedFile();
    return path;
  }
  return Invalid(R"(must start with "file:///" to name a file, not )", Quote(url));
}

absl::StatusOr<std::string> ReadLocalFile(const Policy& policy, std::string_view url) {
  ASSIGN_OR_RETURN(const fs::path path, AllowedPath(policy, url));
  // This opens no device or pipe, and pins the file: what is checked is what is read, whatever
  // happens to the path meanwhile.
  const int pinned = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (pinned < 0) return NoListedFile();
  const absl::Cleanup unpin = [pinned] { close(pinned); };
  const fs::path handle = Cat("/proc/self/fd/", pinned);
  std::error_code error;
  const fs::path real = fs::read_symlink(handle, error);
  const bool listed = std::ranges::any_of(policy.allowed_folders, [&](const fs::path& folder) {
    return IsWithin(real, fs::canonical(folder, error));
  });
  struct stat info = {};
  if (!listed || fstat(pinned, &info) != 0 || !S_ISREG(info.st_mode)) return NoListedFile();
  if (info.st_size > policy.max_bytes) return TooManyBytes(policy);
  absl::StatusOr<std::string> file = ReadFile(handle, policy.max_bytes);
  return file.ok() ? std::move(file) : NoListedFile();
}

}  // namespace sardine::images
