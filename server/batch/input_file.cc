#include "server/batch/input_file.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::batch {

LineReader InputFile::Lines(size_t max_bytes) {
  return {file_, max_bytes,
          [this](int64_t offset, std::string& block) { return ReadBlock(file_, offset, block); }};
}

absl::Status InputFile::ReadBlock(const File& file, int64_t offset, std::string& block) {
  const absl::Status status = file.Read(offset, std::ssize(block), block.data());
  if (!status.ok()) return Annotate(status, Cat(Changed().message(), ", or it is damaged"));
  const size_t index = offset / LineReader::kBlockBytes;
  const size_t hash = std::hash<std::string>()(block);
  if (index == hashes_.size()) hashes_.push_back(hash);
  return hashes_[index] == hash ? absl::OkStatus() : Changed();
}

absl::Status InputFile::CheckUnchanged() {
  // One that was moved away or removed has not become another.
  if (!Exists(path())) return absl::OkStatus();
  ASSIGN_OR_RETURN(const File now, File::Open(path()));
  if (now.size() != file_.size()) return Changed();
  std::string block;
  for (int64_t offset = 0; offset < now.size(); offset += LineReader::kBlockBytes) {
    block.resize(std::min(LineReader::kBlockBytes, now.size() - offset));
    RETURN_IF_ERROR(ReadBlock(now, offset, block));
  }
  return absl::OkStatus();
}

absl::Status InputFile::Changed() const { return Invalid(path().string(), " ", changed_); }

}  // namespace sardine::batch
