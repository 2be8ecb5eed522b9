// Decides which request gets room, which picture is decoded, and which views are packed. It has no
// thread, clock or tensor, and calls nothing of a request's.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/vision/encoder.h"
#include "engine/vision/pack.h"
#include "engine/vision/vector_cache.h"

namespace sardine::vision {

inline constexpr size_t kDigestBytes = 32;

struct QueuedRequest {
  EncodeRequest request;
  std::vector<std::string> keys;  // By picture: its file's digest, and then the cache scope.
  std::vector<std::shared_ptr<Encoding>> encodings;  // By picture, once it has room.
  std::vector<std::shared_ptr<const float>> loans;   // Of their vectors.
  bool started = false;
  absl::StatusOr<std::vector<kernels::Inset>> reply = absl::UnknownError("");
};

using QueuedRequests = std::vector<std::shared_ptr<QueuedRequest>>;

// The views of a pack, and the picture of each.
struct PackOrder {
  std::vector<PackedView> views;
  std::vector<std::shared_ptr<Encoding>> pictures;
};

// Not thread-safe. A lane runs one pack at a time, of pictures of about one size, so a small
// picture never waits for a much larger one to finish.
class PictureQueue {
 public:
  // `lanes` has the most patches of a view in each, rising. A tenant's requests wait while it
  // would have more than `tenant_bytes` of vectors in use, whatever other tenants have.
  PictureQueue(const TowerConfig& config, std::vector<int32_t> lanes, int64_t cache_bytes,
               int64_t tenant_bytes);

  // Its vectors must fit in `tenant_bytes`, and each of its views in a lane.
  void Add(std::shared_ptr<QueuedRequest> request);
  // Forgets one, if it is still here, and drops the work that only it wanted.
  void End(const std::shared_ptr<QueuedRequest>& request);
  // Gives room to those that can have it, and takes out those whose reply is set.
  QueuedRequests Settle();
  // Those on which work has begun since the last call.
  QueuedRequests TakeStarted();
  QueuedRequests Requests() const;
  bool empty() const { return waiting_.empty() && admitted_.empty(); }

  // Whether Settle will have something to evict once it is no longer in use.
  bool IsOverfull() const { return cache_.IsOverfull(); }

  // Null if none may be decoded now.
  std::shared_ptr<Encoding> TakeToDecode();
  void Decoded(Encoding& picture, std::vector<image::Rgb> pixels);
  // With no views if there are none.
  PackOrder TakePack(int lane);
  void ViewDone(Encoding& picture);
  // If it `follows_name`, each request's reply starts with its own name for the picture.
  void Fail(Encoding& picture, absl::Status error, bool follows_name);

  void ClearCache(std::optional<uint64_t> tenant) { cache_.Clear(tenant); }
  EncoderStats Stats() const {
    return {.encoded = encoded_, .hits = hits_, .cached_bytes = cache_.bytes()};
  }

 private:
  using RequestList = std::list<std::shared_ptr<QueuedRequest>>;

  // Tenants take turns in the order of their numbers.
  struct Rota {
    // The tenant with the least goes next.
    uint64_t Wait(uint64_t tenant) const { return tenant - last - 1; }

    uint64_t last = 0;
  };

  int64_t BytesOf(const Picture& picture) const;
  int64_t BytesToLend(const QueuedRequest& request) const;
  void Admit(RequestList::iterator place);
  std::shared_ptr<Encoding> Start(const QueuedRequest& request, size_t index);
  bool SetReply(QueuedRequest& request) const;
  void Release(QueuedRequest& request);
  void Retire(Encoding& picture, Encoding::State state);

  const TowerConfig& config_;
  const std::vector<int32_t> lanes_;
  const int64_t tenant_bytes_;
  VectorCache cache_;
  RequestList waiting_;  // For room. These three are in the order of arrival.
  RequestList admitted_;
  std::list<std::shared_ptr<Encoding>> unfinished_;
  Rota decoding_;
  std::vector<Rota> packing_;  // By lane.
  int64_t encoded_ = 0;
  int64_t hits_ = 0;
};

}  // namespace sardine::vision
