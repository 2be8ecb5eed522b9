#include "server/api/responses/response_store.h"

#include <algorithm>
#include <utility>

#include "base/counted_heap.h"
#include "server/images/picture_prompt.h"
#include "server/service/checks.h"

namespace sardine::api::responses {
namespace {

// Of the store's own nodes and keys.
constexpr int64_t kEntryBytes = 512;

std::vector<const std::string*> FilesOf(const Conversation& conversation) {
  std::vector<const std::string*> files;
  for (const chat::ChatMessage& message : conversation.messages) {
    for (const chat::Seam& seam : message.seams) {
      if (seam.image && seam.image->file != nullptr) files.push_back(seam.image->file.get());
    }
  }
  return files;
}

int64_t FileBytes(const Conversation& conversation) {
  int64_t bytes = 0;
  for (const std::string* file : FilesOf(conversation)) bytes += std::ssize(*file);
  return bytes;
}

}  // namespace

int64_t Conversation::Bytes() const {
  const chat::Chat chat = {.messages = messages, .tools = loaded.Tools()};
  return service::BytesOf(chat) + images::ImageBytes(chat) - FileBytes(*this);
}

void ResponseStore::Put(const std::string& tenant, const std::string& id, StoredResponse response) {
  response.json.shrink_to_fit();
  int64_t bytes = kEntryBytes + std::ssize(response.json) + response.conversation.Bytes();
  for (const ReplyBlock& block : response.output) {
    bytes += int64_t{sizeof(block)} + std::ssize(block.text);
  }
  if (bytes + FileBytes(response.conversation) > limits_.bytes) return;
  auto shared = std::make_shared<const StoredResponse>(std::move(response));

  const MustAllocate must_allocate;
  const std::scoped_lock lock(mutex_);
  Shelf& own = shelves_[tenant];
  CountFiles(own, *shared, 1);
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
  auto& [entries, by_id, bytes, files] = shelf->second;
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

void ResponseStore::CountFiles(Shelf& shelf, const StoredResponse& response, int change) {
  for (const std::string* file : FilesOf(response.conversation)) {
    const int64_t before = std::exchange(shelf.files[file], shelf.files[file] + change);
    if (before + change == 0) shelf.files.erase(file);
    if (before != 0 && before + change != 0) continue;
    shelf.bytes += change * std::ssize(*file);
    bytes_ += change * std::ssize(*file);
  }
}

void ResponseStore::Remove(Shelves::iterator shelf, std::list<Entry>::iterator entry) {
  CountFiles(shelf->second, *entry->response, -1);
  bytes_ -= entry->bytes;
  --responses_;
  shelf->second.bytes -= entry->bytes;
  shelf->second.by_id.erase(entry->id);
  shelf->second.entries.erase(entry);
  if (shelf->second.entries.empty()) shelves_.erase(shelf);
}

}  // namespace sardine::api::responses
