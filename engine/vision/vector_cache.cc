#include "engine/vision/vector_cache.h"

#include <utility>

#include "base/out_of_memory.h"

namespace sardine::vision {
namespace {

// Only a request that wants it can get new references, so this stays true once it is.
bool IsIdle(const Encoding& encoding) {
  return encoding.wanted == 0 && encoding.vectors.use_count() == 1;
}

}  // namespace

std::shared_ptr<Encoding> VectorCache::Find(const std::string& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : *found->second;
}

void VectorCache::Touch(const std::string& key) {
  order_.splice(order_.end(), order_, index_.at(key));
}

std::shared_ptr<const float> VectorCache::Lend(Encoding& encoding, uint64_t tenant) {
  std::weak_ptr<const float>& known = encoding.loans[tenant];
  if (std::shared_ptr<const float> loan = known.lock()) return loan;
  std::shared_ptr<std::atomic<int64_t>>& lent = lent_[tenant];
  if (lent == nullptr) lent = std::make_shared<std::atomic<int64_t>>(0);
  *lent += encoding.bytes;
  // A deleter lasts as long as the weak pointer does, so it lets go by itself.
  std::shared_ptr<const float> loan(
      encoding.vectors.get(),
      [vectors = encoding.vectors, lent, size = encoding.bytes](const float* /*first*/) mutable {
        vectors.reset();
        *lent -= size;
      });
  known = loan;
  return loan;
}

bool VectorCache::IsLent(const Encoding& encoding, uint64_t tenant) {
  const auto found = encoding.loans.find(tenant);
  return found != encoding.loans.end() && !found->second.expired();
}

int64_t VectorCache::LentBytes(uint64_t tenant) const {
  const auto found = lent_.find(tenant);
  return found == lent_.end() ? 0 : found->second->load();
}

void VectorCache::Trim(int64_t bytes) {
  for (auto entry = order_.begin(); entry != order_.end() && this->bytes() + bytes > capacity_;) {
    entry = IsIdle(**entry) ? Erase(entry) : std::next(entry);
  }
  std::erase_if(lent_, [](const auto& entry) { return entry.second.use_count() == 1; });
}

// No memory plan counts them, so they are refused at the heap's limit like any request's memory.
bool VectorCache::Add(const std::shared_ptr<Encoding>& encoding) {
  const int64_t size = encoding->bytes;
  const absl::StatusOr<void*> block = CatchOutOfMemory(
      [size]() -> absl::StatusOr<void*> { return ::operator new(static_cast<size_t>(size)); });
  if (!block.ok()) return false;
  *bytes_ += size;
  encoding->vectors.reset(static_cast<float*>(*block), [bytes = bytes_, size](float* floats) {
    ::operator delete(floats);
    *bytes -= size;
  });
  index_[encoding->key] = order_.insert(order_.end(), encoding);
  return true;
}

void VectorCache::Remove(const Encoding& encoding) {
  const auto found = index_.find(encoding.key);
  if (found != index_.end() && found->second->get() == &encoding) Erase(found->second);
}

void VectorCache::Clear(std::optional<uint64_t> tenant) {
  for (auto entry = order_.begin(); entry != order_.end();) {
    entry = !tenant || (*entry)->tenant == *tenant ? Erase(entry) : std::next(entry);
  }
}

VectorCache::Order::iterator VectorCache::Erase(Order::iterator entry) {
  index_.erase((*entry)->key);
  return order_.erase(entry);
}

}  // namespace sardine::vision
