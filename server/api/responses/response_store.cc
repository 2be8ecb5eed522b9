#include "server/api/responses/response_store.h"

#include <algorithm>
#include <utility>

#include "base/counted_heap.h"
#include "server/service/checks.h"

namespace sardine::api::responses {
namespace {

// Of the store's own nodes and keys.
constexpr int64_t kEntryBytes = 512;

}  // namespace

int64_t Conversation::Bytes() const {
  return service::BytesOf(chat::Chat{.messages = messages, .tools = loaded.Tools()});
}

void ResponseStore::Put(const std::string& tenant, const std::string& id, StoredResponse response) {
  response.json.shrink_to_fit();
  int64_t bytes = kEntryBytes + std::ssize(response.json) + response.conversation.Bytes();
  for (const ReplyBlock& block : response.output) {
    bytes += int64_t{sizeof(block)} + std::ssize(block.text);
  }
  if (bytes > limits_.bytes) return;
  auto shared = std::make_shared<const StoredResponse>(std::move(response));

  const MustAllocate must_allocate;
  const std::scoped_lock lock(mutex_);
  Shelf& own = shelves_[tenant];
  own.by_id[id] = own.entries.insert(own.entries.end(), {id, bytes, ++uses_, std::move(shared)});
  own.bytes += bytes;
  bytes_ += bytes;
  ++responses_;
  while (bytes_ > limits_.bytes || responses_ > limits_.responses) {
    const auto fullest = std::ranges::max_element(shelves_, {}, [&](const auto& named) {
      const Shelf& shelf = named.second;
      return std::pair(bytes_ > limits_.bytes ? shelf.bytes : std::ssize(shelf.entries),
                       uses_ - shelf.entries.front().used);
    });
    Remove(fullest, fullest->second.entries.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::Find(const std::string& tenant,
                                                          const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto shelf = shelves_.find(tenant);
  if (shelf == shelves_.end()) return nullptr;
  auto& [entries, by_id, bytes] = shelf->second;
  const auto found = by_id.find(id);
  if (found == by_id.end()) return nullptr;
  entries.splice(entries.end(), entries, found->second);
  entries.back().used = ++uses_;
  return entries.back().response;
}

bool ResponseStore::Erase(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto shelf = shelves_.find(tenant);
  if (shelf == shelves_.end() || !shelf->second.by_id.contains(id)) return false;
  Remove(shelf, shelf->second.by_id.at(id));
  return true;
}

void ResponseStore::Remove(Shelves::iterator shelf, std::list<Entry>::iterator entry) {
  bytes_ -= entry->bytes;
  --responses_;
  shelf->second.bytes -= entry->bytes;
  shelf->second.by_id.erase(entry->id);
  shelf->second.entries.erase(entry);
  if (shelf->second.entries.empty()) shelves_.erase(shelf);
}

}  // namespace sardine::api::responses
