#include "server/batch/repeat_finder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "server/batch/file_writes.h"
#include "server/net/api_keys.h"

namespace sardine::batch {

RepeatFinder::~RepeatFinder() {
  if (fd_ >= 0) close(fd_);
}

absl::Status RepeatFinder::Add(std::string_view text, int64_t place) {
  const std::string hash = net::Sha256(text);
  Bucket& bucket = buckets_[static_cast<unsigned char>(hash.back())];
  Record& record = bucket.rest.emplace_back(Record{.place = place});
  std::memcpy(record.hash.data(), hash.data(), sizeof(record.hash));
  return bucket.rest.size() == kBlockRecords ? Store(bucket) : absl::OkStatus();
}

absl::Status RepeatFinder::Store(Bucket& bucket) {
  if (!reader_) {
    std::string name = beside_.string() + ".XXXXXX";
    fd_ = mkostemp(name.data(), O_CLOEXEC);
    if (fd_ < 0) return FileFailure(beside_, "make a file beside");
    absl::StatusOr<File> file = File::Open(name);
    unlink(name.c_str());
    RETURN_IF_ERROR(file.status());
    reader_.emplace(*std::move(file));
  }
  const std::string_view bytes(reinterpret_cast<const char*>(bucket.rest.data()),
                               bucket.rest.size() * sizeof(Record));
  RETURN_IF_ERROR(WriteAll(fd_, bytes, reader_->path()));
  bucket.stored.push_back(stored_bytes_);
  bucket.rest.clear();
  stored_bytes_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<bool>> RepeatFinder::Repeats(int64_t places) const {
  std::vector<bool> repeats(places);
  std::vector<Record> block(kBlockRecords);
  for (const Bucket& bucket : buckets_) {
    absl::flat_hash_set<std::array<uint64_t, 2>> seen;
    const auto search = [&](const std::vector<Record>& records) {
      for (const Record& record : records) repeats[record.place] = !seen.insert(record.hash).second;
    };
    if (reader_) {
      for (const int64_t offset : bucket.stored) {
        RETURN_IF_ERROR(reader_->Read(offset, kBlockRecords * sizeof(Record), block.data()));
        search(block);
      }
    }
    search(bucket.rest);
  }
  return repeats;
}

}  // namespace sardine::batch
