#include "server/batch/results_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"
#include "server/batch/file_writes.h"

namespace sardine::batch {
namespace {

absl::Status OutputChanged(const std::filesystem::path& path) {
  return Invalid(path.string(), " was changed during the batch");
}

// Lines that follow each other both in the file and by their places.
struct Stretch {
  int64_t end_place = 0;
  int64_t offset = 0;
  int64_t size = 0;
};

absl::Status Copy(const File& from, Stretch stretch, int fd, const std::filesystem::path& path) {
  for (std::string block; stretch.size > 0; stretch.size -= std::ssize(block)) {
    block.resize(std::min<int64_t>(stretch.size, 1 << 16));
    RETURN_IF_ERROR(from.Read(stretch.offset, std::ssize(block), block.data()));
    RETURN_IF_ERROR(WriteAll(fd, block, path));
    stretch.offset += std::ssize(block);
  }
  return absl::OkStatus();
}

// Only the lines that came early are remembered, and no line comes much earlier than its place.
absl::Status CopyInOrder(const File& from, int64_t count, uint64_t digest_sum, int fd,
                         const std::filesystem::path& path) {
  std::map<int64_t, Stretch> early;  // By first place.
  auto last = early.end();
  int64_t next = 1;
  ResultReader reader(from);
  for (StoredResult result;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(result));
    if (!more) break;
    digest_sum -= result.id.digest;
    const int64_t place = result.id.place;
    if (last == early.end() || last->second.end_place != place ||
        last->second.offset + last->second.size != result.offset) {
      bool added = false;
      std::tie(last, added) = early.try_emplace(place, Stretch{.offset = result.offset});
      if (!added) return OutputChanged(from.path());
    }
    last->second.end_place = place + 1;
    last->second.size += result.size;
    while (!early.empty() && early.begin()->first == next) {
      RETURN_IF_ERROR(Copy(from, early.begin()->second, fd, path));
      next = early.begin()->second.end_place;
      early.erase(early.begin());
      last = early.end();
    }
  }
  if (!early.empty() || next != count + 1 || digest_sum != 0) return OutputChanged(from.path());
  return fsync(fd) == 0 ? absl::OkStatus() : FileFailure(path, "write");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ResultsFile>> ResultsFile::Open(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error)) {
    return Invalid(path.string(), " must be a regular file, for the batch to resume from");
  }
  const int fd = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (fd < 0) return FileFailure(path, "open");
  std::unique_ptr<ResultsFile> file(new ResultsFile(path, fd));
  if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::UnavailableError(Cat("another batch is writing ", path.string()));
  }
  return file;
}

ResultsFile::~ResultsFile() { close(fd_); }

absl::Status ResultsFile::Scan(absl::FunctionRef<absl::Status(const StoredResult&)> visit) {
  ASSIGN_OR_RETURN(const File file, File::Open(path_));
  ResultReader reader(file);
  for (StoredResult result;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(result));
    if (!more) return absl::OkStatus();
    if (Has(result.id.place)) {
      return Invalid(path_.string(), ": line ", result.number,
                     " repeats an earlier result; remove that line, or name another file");
    }
    RETURN_IF_ERROR(visit(result));
    Note(result.id.place);
    whole_bytes_ = result.offset + result.size;
  }
}

bool ResultsFile::Has(int64_t place) const {
  const auto after = runs_.upper_bound(place);
  return after != runs_.begin() && std::prev(after)->second >= place;
}

void ResultsFile::Note(int64_t place) {
  const auto run =
      Has(place - 1) ? std::prev(runs_.upper_bound(place)) : runs_.emplace(place, place).first;
  run->second = place;
  const auto after = std::next(run);
  if (after == runs_.end() || after->first - 1 != place) return;
  run->second = after->second;
  runs_.erase(after);
}

absl::Status ResultsFile::Mend() {
  return ftruncate(fd_, whole_bytes_) == 0 ? absl::OkStatus() : FileFailure(path_, "write");
}

absl::Status ResultsFile::Append(std::string result) {
  return WriteAll(fd_, result.append("\n"), path_);
}

absl::Status ResultsFile::Sort(int64_t count, uint64_t digest_sum) {
  struct stat written = {};
  struct stat named = {};
  if (fstat(fd_, &written) != 0 || stat(path_.c_str(), &named) != 0 ||
      written.st_dev != named.st_dev || written.st_ino != named.st_ino) {
    return OutputChanged(path_);
  }
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(path_, error);
  ASSIGN_OR_RETURN(const File file, File::Open(error ? path_ : real));
  const std::filesystem::path sorted = file.path().string() + ".sorting";
  const int fd = open(sorted.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (fd < 0) return FileFailure(sorted, "open");
  std::filesystem::permissions(sorted, std::filesystem::status(path_, error).permissions(), error);
  absl::Status status = CopyInOrder(file, count, digest_sum, fd, sorted);
  close(fd);
  if (status.ok() && rename(sorted.c_str(), file.path().c_str()) != 0) {
    status = FileFailure(file.path(), "replace");
  }
  if (!status.ok()) unlink(sorted.c_str());
  return status;
}

}  // namespace sardine::batch
