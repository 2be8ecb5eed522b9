// One model's part of the cache, laid out as huggingface_hub does it:
//
//   models--org--name/blobs/HASH              a file's content
//                     snapshots/COMMIT/FILE   a relative link to its blob
//                     refs/REVISION           the commit that a branch or tag stood at
//                     .no_exist/COMMIT/FILE   empty; the commit has no such file
//                     trees/COMMIT.json       all of the commit's files; we only read it
//                     .listed/COMMIT.json     ours alone: the same names, for choosing a GGUF file
//   .locks/models--org--name/HASH.lock        under flock while the blob is written or linked
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/hub/repo_id.h"

namespace sardine::hub {

// Callers pass only hashes and commits in hexadecimal, and file names that satisfy StaysInFolder.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const RepoId& id);

  // The commit that the revision is, or last stood at. Empty if unknown.
  std::string ReadRef() const;
  absl::Status WriteRef(const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  std::filesystem::path Blob(const std::string& hash) const;

  // Whether the snapshot has the file. A link whose blob is gone does not count.
  bool Has(const std::string& commit, const std::string& file) const;

  // All that it has.
  std::set<std::string> Files(const std::string& commit) const;

  // Whether the commit is known to have no such file. If neither this nor Has, only the hub knows.
  bool KnownAbsent(const std::string& commit, const std::string& file) const;
  // Whether the commit is known to have the file, be it in the snapshot or not.
  bool KnownPresent(const std::string& commit, const std::string& file) const;
  absl::Status MarkAbsent(const std::string& commit, const std::string& file) const;

  // The names of all the commit's files, if they are known.
  std::optional<std::set<std::string>> Listed(const std::string& commit) const;
  absl::Status KeepListed(const std::string& commit, const std::set<std::string>& files) const;

  // Runs `work` under the blob's lock, which the kernel releases if we die. If another process has
  // it, calls `on_wait` and waits.
  absl::Status WithLock(const std::string& hash, absl::FunctionRef<void()> on_wait,
                        absl::FunctionRef<absl::Status()> work) const;

  // Puts the blob into the snapshot as `file`. The caller holds its lock.
  absl::Status Link(const std::string& commit, const std::string& file,
                    const std::string& hash) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
  std::string revision_;
};

// Whether `path` is, or leads to, a regular file.
bool IsFile(const std::filesystem::path& path);

// Makes the folders above `path`.
absl::Status MakeParent(const std::filesystem::path& path);

// The error for a write to the cache that failed with that errno value.
absl::Status WriteError(const std::filesystem::path& path, int error);

// The error for a lack of room in the cache: `fault`, and what to do about it.
absl::Status DiskFull(std::string_view fault);

}  // namespace sardine::hub
