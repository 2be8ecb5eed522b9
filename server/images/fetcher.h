#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/work_queue.h"
#include "server/images/policy.h"

namespace sardine::images {

// Its functions are called on the fetcher's threads, and must not block.
struct FetchRequest {
  std::string url;
  uint64_t tenant = 0;
  std::function<bool()> ended;  // Once it is true, the work may be dropped with no reply.
  std::function<void()> started;
  std::function<void(absl::StatusOr<std::string>)> done;
};

// Gets the files that URLs name, on threads of its own, of which one tenant can take only a few.
// Its errors go on from the name of a field. Thread-safe.
class Fetcher {
 public:
  // `policy` must outlive it. If that lists nothing, it has no thread.
  explicit Fetcher(const Policy& policy);
  // Breaks off what is being fetched, with no reply.
  ~Fetcher();

  // Whether the policy lets it try. It asks no host and opens no file.
  absl::Status Check(std::string_view url) const;
  // The URL must have passed Check.
  void Fetch(FetchRequest request);

 private:
  const Policy& policy_;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> last_id_ = 0;
  std::unique_ptr<WorkQueue> threads_;
};

}  // namespace sardine::images
