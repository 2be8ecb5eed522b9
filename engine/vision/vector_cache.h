// The vectors of pictures, and how many bytes of them each tenant has in use.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "engine/vision/processor.h"

namespace sardine::vision {

// A picture, from when there is room for its vectors.
struct Encoding {
  enum class State : uint8_t { kWaiting, kDecoding, kDecoded, kReady, kFailed };

  std::string key;
  uint64_t tenant = 0;  // The first to ask for it.
  std::vector<View> views;
  std::shared_ptr<float> vectors;                        // View after view.
  std::map<uint64_t, std::weak_ptr<const float>> loans;  // By tenant.
  int64_t bytes = 0;
  State state = State::kWaiting;
  int wanted = 0;  // By so many pictures of requests that have had no reply.

  // Until it is ready.
  std::shared_ptr<const std::string> file;
  int lane = 0;
  std::vector<image::Rgb> pixels;
  size_t packed = 0;  // Its views that have gone into packs, and those that have come out.
  size_t finished = 0;
  int64_t packed_floats = 0;
  int64_t unpacked_rows = 0;

  absl::Status error;
  bool error_follows_name = false;  // Whether its message goes on from the picture's name.
};

// Not thread-safe, but vectors may be released on any thread, even once it is gone.
class VectorCache {
 public:
  explicit VectorCache(int64_t capacity) : capacity_(capacity) {}

  bool IsOverfull() const { return bytes() > capacity_; }
  // Of all vectors that exist, listed or not.
  int64_t bytes() const { return bytes_->load(); }

  // Null if there is none.
  std::shared_ptr<Encoding> Find(const std::string& key) const;
  // Makes it the last to be evicted.
  void Touch(const std::string& key);

  // Its vectors, which count as the tenant's until the last copy of any of its loans is gone.
  std::shared_ptr<const float> Lend(Encoding& encoding, uint64_t tenant);
  static bool IsLent(const Encoding& encoding, uint64_t tenant);
  int64_t LentBytes(uint64_t tenant) const;

  // Evicts what nobody wants or holds, until so many more bytes would fit or there is no more such.
  void Trim(int64_t bytes);
  // Gives it its `bytes` of vectors, and lists it. False if the heap has no room.
  bool Add(const std::shared_ptr<Encoding>& encoding);
  // These only unlist.
  void Remove(const Encoding& encoding);
  void Clear(std::optional<uint64_t> tenant);

 private:
  using Order = std::list<std::shared_ptr<Encoding>>;

  Order::iterator Erase(Order::iterator entry);

  const int64_t capacity_;
  const std::shared_ptr<std::atomic<int64_t>> bytes_ = std::make_shared<std::atomic<int64_t>>(0);
  std::map<uint64_t, std::shared_ptr<std::atomic<int64_t>>> lent_;  // Bytes, by tenant.
  Order order_;  // The least recently used first.
  std::unordered_map<std::string, Order::iterator> index_;
};

}  // namespace sardine::vision
