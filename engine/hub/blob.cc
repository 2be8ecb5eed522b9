#include "engine/hub/blob.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/hub/cache.h"
#include "engine/hub/repo_id.h"

namespace sardine::hub {
namespace {

absl::Status CheckHasher(int result) {
  return result == 1 ? absl::OkStatus() : absl::InternalError("OpenSSL cannot compute the hash");
}

absl::Status CheckRoom(const std::filesystem::path& folder, int64_t bytes) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some network file systems report no figures.
  if (error || space.capacity == 0 || std::cmp_less_equal(bytes, space.available)) {
    return absl::OkStatus();
  }
  return DiskFull(Cat("the disk is full: ", bytes, " more bytes are needed in ", folder.string(),
                      ", and ", space.available, " are free"));
}

}  // namespace

PartialBlob::PartialBlob(std::filesystem::path path, BlobInfo info)
    : path_(std::move(path)),
      partial_path_(Cat(path_.string(), ".incomplete")),
      info_(std::move(info)),
      hasher_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {}

PartialBlob::~PartialBlob() {
  if (fd_ < 0) return;
  close(fd_);
  if (done_ == 0) unlink(partial_path_.c_str());
}

absl::Status PartialBlob::Open() {
  RETURN_IF_ERROR(MakeParent(partial_path_));
  fd_ = open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (fd_ < 0) return WriteError(partial_path_, errno);
  ASSIGN_OR_RETURN(const File file, File::Open(partial_path_));
  const int64_t kept = file.size() <= total() ? file.size() : 0;
  RETURN_IF_ERROR(kept > 0 ? StartHash() : Clear());
  constexpr int64_t kChunkBytes = 1 << 20;
  for (std::string chunk; done_ < kept;) {
    chunk.resize(std::min(kChunkBytes, kept - done_));
    RETURN_IF_ERROR(file.Read(done_, chunk.size(), chunk.data()));
    RETURN_IF_ERROR(Hash(chunk));
  }
  return CheckRoom(path_.parent_path(), total() - done_);
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  if (std::cmp_greater(bytes.size(), total() - done_)) {
    RETURN_IF_ERROR(Clear());
    return absl::DataLossError(Cat("the hub sent more than the ", total(), " bytes it announced"));
  }
  while (!bytes.empty()) {
    const ssize_t count = write(fd_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return WriteError(partial_path_, errno);
    RETURN_IF_ERROR(Hash(bytes.substr(0, count)));
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status PartialBlob::Clear() {
  if (ftruncate(fd_, 0) != 0) return WriteError(partial_path_, errno);
  return StartHash();
}

absl::Status PartialBlob::Finish() {
  std::string digest(info_.hash.size() / 2, '\0');
  RETURN_IF_ERROR(CheckHasher(
      EVP_DigestFinal_ex(hasher_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr)));
  if (const std::string hash = absl::BytesToHexString(digest); hash != info_.hash) {
    RETURN_IF_ERROR(Clear());
    return absl::DataLossError(Cat("hash mismatch: expected ", info_.hash, ", got ", hash));
  }
  // A blob under its final name is trusted from then on, even after a power cut.
  if (fsync(fd_) != 0 || std::rename(partial_path_.c_str(), path_.c_str()) != 0) {
    return WriteError(path_, errno);
  }
  return absl::OkStatus();
}

absl::Status PartialBlob::StartHash() {
  done_ = 0;
  const bool git = IsSha1(info_.hash);
  SARDINE_CHECK(hasher_ != nullptr && (git || IsSha256(info_.hash)));
  RETURN_IF_ERROR(
      CheckHasher(EVP_DigestInit_ex(hasher_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr)));
  if (!git) return absl::OkStatus();
  const std::string header = Cat("blob ", total());  // Git hashes its closing NUL too.
  return CheckHasher(EVP_DigestUpdate(hasher_.get(), header.c_str(), header.size() + 1));
}

absl::Status PartialBlob::Hash(std::string_view bytes) {
  done_ += bytes.size();
  return CheckHasher(EVP_DigestUpdate(hasher_.get(), bytes.data(), bytes.size()));
}

}  // namespace sardine::hub
