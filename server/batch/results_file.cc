#include "server/batch/results_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <charconv>
#include <optional>

#include "kernels/base/status.h"
#include "server/batch/line_reader.h"
#include "server/net/api_keys.h"

namespace sardine {
namespace {

constexpr std::string_view kLineStart = R"({"id":"batch_req_)";
constexpr size_t kEnoughForId = 80;

std::optional<ResultId> IdOf(std::string_view line) {
  if (!line.starts_with(kLineStart)) return std::nullopt;
  ResultId id;
  const char* end = line.data() + line.size();
  const char* next = std::from_chars(&line[kLineStart.size() - 1] + 1, end, id.place).ptr;
  if (next != end) std::from_chars(next + 1, end, id.digest, 16);
  const bool exact = line.starts_with(Cat(R"({"id":")", id.ToString(), "\""));
  return exact && id.place > 0 ? std::optional(id) : std::nullopt;
}

absl::Status Failure(const std::filesystem::path& path, const char* action) {
  return absl::UnavailableError(Cat("cannot ", action, " ", path.string(), ": ", ErrnoText(errno)));
}

absl::Status WriteAll(int fd, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return Failure(path, "write");
    bytes.remove_prefix(std::max<ssize_t>(0, written));
  }
  return absl::OkStatus();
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
absl::Status CopyInOrder(const File& from, int fd, const std::filesystem::path& path) {
  std::map<int64_t, Stretch> early;  // By first place.
  auto last = early.end();
  int64_t next = 1;
  LineReader reader(from, kEnoughForId);
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    const int64_t place = IdOf(line.text).value_or(ResultId()).place;
    if (last == early.end() || last->second.end_place != place ||
        last->second.offset + last->second.size != line.offset) {
      bool added = false;
      std::tie(last, added) = early.try_emplace(place, Stretch{.offset = line.offset});
      if (!added) return Invalid(from.path().string(), " was changed during the batch");
    }
    last->second.end_place = place + 1;
    last->second.size += line.size;
    while (!early.empty() && early.begin()->first == next) {
      RETURN_IF_ERROR(Copy(from, early.begin()->second, fd, path));
      next = early.begin()->second.end_place;
      early.erase(early.begin());
      last = early.end();
    }
  }
  if (!early.empty()) return Invalid(from.path().string(), " was changed during the batch");
  return fsync(fd) == 0 ? absl::OkStatus() : Failure(path, "write");
}

}  // namespace

ResultId ResultId::Of(int64_t place, std::string_view model, std::string_view text) {
  ResultId id = {place};
  for (const char byte : Sha256(Cat(place, "\n", model, "\n", text)).substr(0, 8)) {
    id.digest = id.digest << 8 | static_cast<unsigned char>(byte);
  }
  return id;
}

std::string ResultId::ToString() const {
  return Cat("batch_req_", place, "_", absl::Hex(digest, absl::kZeroPad16));
}

absl::StatusOr<std::unique_ptr<ResultsFile>> ResultsFile::Open(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error)) {
    return Invalid(path.string(), " must be a regular file, for the batch to resume from");
  }
  const int fd = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (fd < 0) return Failure(path, "open");
  std::unique_ptr<ResultsFile> file(new ResultsFile(path, fd));
  if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::UnavailableError(Cat("another batch is writing ", path.string()));
  }
  RETURN_IF_ERROR(file->Scan());
  return file;
}

ResultsFile::~ResultsFile() { close(fd_); }

absl::Status ResultsFile::Scan() {
  ASSIGN_OR_RETURN(const File file, File::Open(path_));
  LineReader reader(file, kEnoughForId);
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    const bool ours = line.text.starts_with(kLineStart) || kLineStart.starts_with(line.text);
    if (!more || (ours && !line.ended)) return absl::OkStatus();
    const std::optional<ResultId> id = IdOf(line.text);
    if (!id || Has(id->place)) {
      return Invalid(path_.string(), ": line ", line.number,
                     id ? " repeats an earlier result" : " is no result of sardine batch",
                     "; remove that file, or name another");
    }
    Note(id->place);
    ++count_;
    digest_sum_ += id->digest;
    whole_bytes_ = line.offset + line.size;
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
  return ftruncate(fd_, whole_bytes_) == 0 ? absl::OkStatus() : Failure(path_, "write");
}

absl::Status ResultsFile::Append(std::string result) {
  return WriteAll(fd_, result.append("\n"), path_);
}

absl::Status ResultsFile::Sort() {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(path_, error);
  ASSIGN_OR_RETURN(const File file, File::Open(error ? path_ : real));
  const std::filesystem::path sorted = file.path().string() + ".sorting";
  const int fd = open(sorted.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (fd < 0) return Failure(sorted, "open");
  std::filesystem::permissions(sorted, std::filesystem::status(path_, error).permissions(), error);
  absl::Status status = CopyInOrder(file, fd, sorted);
  close(fd);
  if (status.ok() && rename(sorted.c_str(), file.path().c_str()) != 0) {
    status = Failure(file.path(), "replace");
  }
  if (!status.ok()) unlink(sorted.c_str());
  return status;
}

}  // namespace sardine
