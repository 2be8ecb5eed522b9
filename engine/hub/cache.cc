#include "engine/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::hub {
namespace {

namespace fs = std::filesystem;

// Readers see the old content or the new, never a part.
absl::Status WriteAtomically(const fs::path& path, const std::string& content) {
  RETURN_IF_ERROR(MakeParent(path));
  const std::string temporary = Cat(path.string(), ".", absl::Hex(std::random_device()()), ".tmp");
  std::FILE* file = std::fopen(temporary.c_str(), "wxe");
  if (file == nullptr) return WriteError(path, errno);
  const bool written = std::fputs(content.c_str(), file) >= 0;
  if (std::fclose(file) == 0 && written && std::rename(temporary.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  unlink(temporary.c_str());
  return WriteError(path, error);
}

bool IsStillAt(int fd, const fs::path& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(fd, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

// huggingface_hub's snapshot_download leaves a listing, and no markers. Null if there is none.
Json ListedFiles(const fs::path& folder, const std::string& commit) {
  const Json tree = Json::Load(folder / "trees" / Cat(commit, ".json")).value_or(Json());
  return tree["format_version"].Int(1, 1).ok() ? tree["files"] : Json();
}

}  // namespace

RepoCache::RepoCache(const fs::path& cache, const RepoId& id)
    : folder_(cache / Cat("models--", absl::StrReplaceAll(id.name, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()),
      revision_(id.revision) {}

std::string RepoCache::ReadRef() const {
  constexpr int64_t kMaxBytes = 64;
  if (IsSha1(revision_)) return revision_;
  std::string commit = ReadFile(folder_ / "refs" / revision_, kMaxBytes).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsSha1(commit) ? commit : "";
}

absl::Status RepoCache::WriteRef(const std::string& commit) const {
  if (ReadRef() == commit) return absl::OkStatus();
  return WriteAtomically(folder_ / "refs" / revision_, commit);
}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path RepoCache::Blob(const std::string& hash) const { return folder_ / "blobs" / hash; }

bool RepoCache::Has(const std::string& commit, const std::string& file) const {
  return IsFile(Snapshot(commit) / file);
}

std::set<std::string> RepoCache::Files(const std::string& commit) const {
  std::set<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(Snapshot(commit), error), end; !error && entry != end;
       entry.increment(error)) {
    if (IsFile(*entry)) files.insert(entry->path().lexically_relative(Snapshot(commit)).string());
  }
  return files;
}

bool RepoCache::KnownAbsent(const std::string& commit, const std::string& file) const {
  if (IsFile(folder_ / ".no_exist" / commit / file)) return true;
  const Json files = ListedFiles(folder_, commit);
  return files.IsObject() && !files.Has(file);
}

bool RepoCache::KnownPresent(const std::string& commit, const std::string& file) const {
  return ListedFiles(folder_, commit).Has(file);
}

absl::Status RepoCache::MarkAbsent(const std::string& commit, const std::string& file) const {
  return WriteAtomically(folder_ / ".no_exist" / commit / file, "");
}

std::optional<std::set<std::string>> RepoCache::Listed(const std::string& commit) const {
  Json listed = Json::Load(folder_ / ".listed" / Cat(commit, ".json")).value_or(Json());
  if (!listed.IsObject()) listed = ListedFiles(folder_, commit);
  if (!listed.IsObject()) return std::nullopt;
  std::set<std::string> files;
  listed
      .ForEachMember([&](const std::string& name, const Json& /*details*/) {
        files.insert(name);
        return absl::OkStatus();
      })
      .IgnoreError();
  return files;
}

absl::Status RepoCache::KeepListed(const std::string& commit,
                                   const std::set<std::string>& files) const {
  JsonWriter json;
  json.BeginObject();
  for (const std::string& file : files) json.Key(file).Raw("{}");
  return WriteAtomically(folder_ / ".listed" / Cat(commit, ".json"), json.EndObject().Take());
}

absl::Status RepoCache::WithLock(const std::string& hash, absl::FunctionRef<void()> on_wait,
                                 absl::FunctionRef<absl::Status()> work) const {
  const fs::path path = locks_ / Cat(hash, ".lock");
  while (true) {
    RETURN_IF_ERROR(MakeParent(path));
    const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
    if (fd < 0) return WriteError(path, errno);
    const absl::Cleanup unlock = [fd] { close(fd); };
    // Despite the umask, so that a group can share the cache. It fails on another user's file.
    fchmod(fd, 0664);
    int result = flock(fd, LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
      on_wait();
      do {
        result = flock(fd, LOCK_EX);
      } while (result != 0 && errno == EINTR);
    }
    if (result != 0) {
      return absl::FailedPreconditionError(
          Cat("cannot lock ", path.string(), ": ", ErrnoText(errno)));
    }
    // The last holder may have deleted the file, and a lock on that one would keep nobody out.
    if (IsStillAt(fd, path)) return work();
  }
}

absl::Status RepoCache::Link(const std::string& commit, const std::string& file,
                             const std::string& hash) const {
  if (Has(commit, file)) return absl::OkStatus();
  const fs::path link = Snapshot(commit) / file;
  RETURN_IF_ERROR(MakeParent(link));
  unlink(link.c_str());  // It may dangle.
  const fs::path target = Blob(hash).lexically_relative(link.parent_path());
  return symlink(target.c_str(), link.c_str()) == 0 ? absl::OkStatus() : WriteError(link, errno);
}

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

absl::Status MakeParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? WriteError(path.parent_path(), error.value()) : absl::OkStatus();
}

absl::Status WriteError(const fs::path& path, int error) {
  const std::string fault = Cat("cannot write ", path.string(), ": ", ErrnoText(error));
  if (error == ENOSPC || error == EDQUOT) return DiskFull(fault);
  return absl::FailedPreconditionError(Cat(fault, "; set HF_HUB_CACHE to move the cache"));
}

absl::Status DiskFull(std::string_view fault) {
  return Exhausted(fault, "; free some space, or set HF_HUB_CACHE to move the cache");
}

}  // namespace sardine::hub
