// How a JSON document is stored. Only json.cc uses this.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine {

// The values in the order of the text, 16 bytes each: node 0 is the root, and a container's
// contents follow it. Deques grow without copying, which keeps the peak of memory low.
class JsonTree {
 public:
  enum class Kind : uint8_t {
    kNull,
    kBool,
    kNegative,
    kUnsigned,
    kFloat,
    kNotFinite,
    kString,
    kArray,
    kObject
  };

  struct Extent {
    uint32_t start;  // Of a string's bytes, or of an object's links.
    uint32_t end;    // The node after a container's contents.
  };

  struct Node {
    Kind kind;
    uint32_t size;  // Bytes, elements or members.
    union {
      uint64_t natural;  // A bool, an integer's bits, or which word is not finite.
      double real;
      Extent extent;
    };
  };

  // Python's has NaN, Infinity and -Infinity too.
  enum class Dialect : uint8_t { kStrict, kPython };

  static absl::StatusOr<std::shared_ptr<const JsonTree>> Parse(std::string_view text,
                                                               std::string name,
                                                               Dialect dialect = Dialect::kStrict);

  // A tree whose root is a copy of `node`.
  std::shared_ptr<const JsonTree> Copy(uint32_t node) const;
  // About the memory that it takes.
  int64_t Bytes() const;

  const std::string& name() const { return name_; }
  const Node& operator[](uint32_t node) const { return nodes_[node]; }

  // The node after `node` and all within it.
  uint32_t End(uint32_t node) const {
    return nodes_[node].kind >= Kind::kArray ? nodes_[node].extent.end : node + 1;
  }

  std::string_view String(uint32_t node) const {
    return std::string_view(bytes_).substr(nodes_[node].extent.start, nodes_[node].size);
  }

  const std::string& MemberKey(uint32_t object, size_t i) const {
    return keys_[links_[nodes_[object].extent.start + 2 * i]];
  }
  uint32_t MemberValue(uint32_t object, size_t i) const {
    return links_[nodes_[object].extent.start + 2 * i + 1];
  }
  std::optional<uint32_t> Find(uint32_t object, std::string_view key) const;

  // Appends compact JSON in ASCII. It is right as far as `limit` bytes, and stops soon after.
  void Dump(uint32_t node, size_t limit, std::string& out) const;

 private:
  class Builder;

  std::string name_;
  std::deque<Node> nodes_;
  std::string bytes_;
  std::deque<std::string> keys_;
  size_t key_bytes_ = 0;
  // For each object, its members as (key, node), then for a large one a hash table of their places.
  std::deque<uint32_t> links_;
};

}  // namespace sardine
