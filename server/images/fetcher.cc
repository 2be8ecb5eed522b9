#include "server/images/fetcher.h"

#include <chrono>
#include <utility>

#include "absl/strings/match.h"
#include "base/out_of_memory.h"
#include "base/status.h"
#include "server/images/download.h"
#include "server/images/local_file.h"

namespace sardine::images {
namespace {

constexpr int kThreads = 16;
constexpr int kThreadsPerTenant = 4;
constexpr std::chrono::seconds kDownloadTimeout(15);

bool HasScheme(std::string_view url, const char* scheme) {
  return absl::StartsWithIgnoreCase({url.data(), url.size()}, scheme);
}

}  // namespace

Fetcher::Fetcher(const Policy& policy) : policy_(policy) {
  if (policy.allowed_domains.empty() && policy.allowed_folders.empty()) return;
  threads_ = std::make_unique<WorkQueue>(WorkQueueOptions{kThreads, kThreadsPerTenant});
}

Fetcher::~Fetcher() { stopping_ = true; }

absl::Status Fetcher::Check(std::string_view url) const {
  if (HasScheme(url, "file:")) return AllowedPath(policy_, url).status();
  if (HasScheme(url, "http:") || HasScheme(url, "https:")) return AllowedUrl(policy_, url).status();
  return Invalid("must be a data:, http:, https: or file: URL, not ", Quote(url));
}

void Fetcher::Fetch(FetchRequest request) {
  const MustAllocate must_allocate;
  const TaskOwner owner = {request.tenant, ++last_id_};
  auto task = [this, request = std::move(request)] {
    const auto ended = [&] { return stopping_ || request.ended(); };
    if (ended()) return;
    request.started();
    absl::StatusOr<std::string> file = CatchOutOfMemory([&] {
      return HasScheme(request.url, "file:")
                 ? ReadLocalFile(policy_, request.url)
                 : Download(policy_, request.url, kDownloadTimeout, ended);
    });
    if (!ended()) request.done(std::move(file));
  };
  threads_->Post(std::move(task), owner);
}

}  // namespace sardine::images
