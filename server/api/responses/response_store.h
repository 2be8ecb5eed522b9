#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/api/block_writer.h"
#include "server/api/responses/tool_set.h"

namespace sardine::api::responses {

// What a response was asked, with all that came before it. Its instructions are no part of it.
struct Conversation {
  std::vector<chat::ChatMessage> messages;
  ToolSet loaded;  // The tools that its items brought.

  // About its memory, without its pictures' files.
  int64_t Bytes() const;
};

struct StoredResponse {
  std::string json;
  Conversation conversation;
  std::vector<ReplyBlock> output;  // Without tokens.
};

// The latest responses, in memory. Each is visible only to its tenant. When the store is full, the
// tenant that holds the most loses the response that it used longest ago, so none can push out
// those of a tenant that holds less. Thread-safe.
class ResponseStore {
 public:
  struct Limits {
    int64_t bytes = int64_t{64} << 20;
    int64_t responses = 10'000;
  };

  explicit ResponseStore(Limits limits) : limits_(limits) {}

  // One that is larger than the whole store is not kept.
  void Put(const std::string& tenant, const std::string& id, StoredResponse response);
  // Null if there is none. It counts as a use.
  std::shared_ptr<const StoredResponse> Find(const std::string& tenant, const std::string& id);
  // Whether there was one.
  bool Erase(const std::string& tenant, const std::string& id);

 private:
  struct Entry {
    std::string id;
    int64_t bytes = 0;
    uint64_t used = 0;  // When it last was, by `uses_`.
    std::shared_ptr<const StoredResponse> response;
  };
  struct Shelf {
    std::list<Entry> entries;  // The one used longest ago is first.
    std::map<std::string, std::list<Entry>::iterator> by_id;
    int64_t bytes = 0;
    // How often its entries hold each picture's file. The turns of a conversation share theirs.
    std::map<const std::string*, int64_t> files;
  };
  using Shelves = std::map<std::string, Shelf>;

  // Counts a response's pictures in, with a `change` of 1, or out with -1.
  void CountFiles(Shelf& shelf, const StoredResponse& response, int change);
  void Remove(Shelves::iterator shelf, std::list<Entry>::iterator entry);

  const Limits limits_;
  std::mutex mutex_;  // Guards the rest.
  Shelves shelves_;   // By tenant. None is empty.
  int64_t bytes_ = 0;
  int64_t responses_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace sardine::api::responses
