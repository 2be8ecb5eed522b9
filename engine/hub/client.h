// The hub's protocol for one model: list a commit, describe a file, download it.
#pragma once

#include <chrono>
#include <filesystem>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/hub/blob.h"
#include "engine/hub/http.h"
#include "engine/hub/hub.h"

namespace sardine::hub {

struct Listing {
  std::string commit;           // Satisfies IsSha1.
  std::set<std::string> files;  // As the hub gave them: to look names up in, never to make paths.
};

// Requests are retried as the options say. Not thread-safe.
class Client {
 public:
  // `repo` is the model's id. `options` must outlive this object.
  Client(std::string repo, const HubOptions& options);

  absl::StatusOr<Listing> List(const std::string& revision);
  // As List, with one try and the quick timeout.
  absl::StatusOr<Listing> ListQuickly(const std::string& revision);

  // The hash in the result is hexadecimal.
  absl::StatusOr<BlobInfo> Describe(const std::string& commit, const std::string& file);

  // Brings the file's content to `path`, whole and checked, or leaves nothing under that name. The
  // caller holds the blob's lock.
  absl::Status Download(const std::string& commit, const std::string& file, const BlobInfo& info,
                        const std::filesystem::path& path);

  // Makes `start`, which holds the file's first bytes, `size` long. Nothing checks them.
  absl::Status ReadStart(const std::string& commit, const std::string& file, int64_t size,
                         std::string& start);

 private:
  absl::StatusOr<Listing> ListOnce(const std::string& revision, std::chrono::milliseconds timeout);
  absl::StatusOr<BlobInfo> DescribeOnce(const std::string& commit, const std::string& file);
  absl::Status DownloadOnce(const std::string& url, PartialBlob& blob,
                            absl::FunctionRef<void()> on_bytes);

  // Repeats `attempt` while it is Unavailable. Progress in `blob`, if given, earns new retries.
  absl::Status Retry(const std::string& subject, absl::FunctionRef<absl::Status()> attempt,
                     const PartialBlob* blob = nullptr);

  absl::StatusOr<std::string> FileUrl(const std::string& commit, const std::string& file) const;
  // OK for a 2xx response. `missing` says what a plain 404 means.
  absl::Status Check(const HttpResponse& response, const std::string& missing);

  const std::string repo_;
  const HubOptions& options_;
  std::string endpoint_;
  Http http_;
  std::chrono::seconds asked_wait_{0};  // By the response that failed the current attempt.
};

}  // namespace sardine::hub
