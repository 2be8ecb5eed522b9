#include "engine/vision/vector_cache.h"

#include <cstdlib>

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

bool VectorCache::MakeRoom(int64_t bytes) {
  const int64_t excess = this->bytes() + bytes - capacity_;
  int64_t idle = 0;
  auto end = order_.begin();
  for (; idle < excess && end != order_.end(); ++end) {
    if (IsIdle(**end)) idle += (*end)->bytes;
  }
  if (idle < excess) return false;
  for (auto entry = order_.begin(); entry != end;) {
    entry = IsIdle(**entry) ? Erase(entry) : std::next(entry);
  }
  return true;
}

// They have their own place in the memory plan, so they stay out of the heap that `new` counts.
bool VectorCache::Add(const std::shared_ptr<Encoding>& encoding) {
  const int64_t size = encoding->bytes;
  auto* const floats = static_cast<float*>(std::malloc(size));
  if (floats == nullptr) return false;
  *bytes_ += size;
  encoding->vectors.reset(floats, [bytes = bytes_, size](float* block) {
    std::free(block);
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
