// A file's content on its way into the cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <openssl/evp.h>

#include "absl/status/status.h"

namespace sardine::hub {

// What the hub says of a file's content.
struct BlobInfo {
  std::string hash;  // SHA-256 for a file in LFS, else git's SHA-1 of the blob.
  int64_t size = 0;
};

// The file `path`.incomplete, which becomes `path` once its hash is right. It is hashed as it
// grows, and outlives this object so that a later process can resume. The caller holds the blob's
// lock.
class PartialBlob {
 public:
  PartialBlob(std::filesystem::path path, BlobInfo info);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  // Takes up the bytes that are there, and checks that the disk has room for the rest. Call first.
  absl::Status Open();

  int64_t done() const { return done_; }
  int64_t total() const { return info_.size; }

  // DataLoss if that is more than the blob has.
  absl::Status Append(std::string_view bytes);
  absl::Status Clear();

  // Gives the file its final name. If the hash is wrong, clears it and fails with DataLoss.
  absl::Status Finish();

 private:
  absl::Status StartHash();
  absl::Status Hash(std::string_view bytes);

  const std::filesystem::path path_;
  const std::filesystem::path partial_path_;
  const BlobInfo info_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hasher_;
  int fd_ = -1;
  int64_t done_ = 0;
};

}  // namespace sardine::hub
