// A tree of byte strings.
#pragma once

#include <array>
#include <cstdint>

#include "absl/container/flat_hash_map.h"

namespace sardine::text {

// Nodes are numbered in order of creation, so callers keep what they know of them in a vector.
class ByteTrie {
 public:
  // The root is nobody's child, so it also stands for "none".
  static constexpr int32_t kRoot = 0;

  int32_t size() const { return size_; }

  int32_t Child(int32_t node, char byte) const {
    if (node == kRoot) return root_children_[static_cast<uint8_t>(byte)];
    const auto found = children_.find(Key(node, byte));
    return found == children_.end() ? kRoot : found->second;
  }

  // As Child, but makes the node if there is none.
  int32_t Extend(int32_t node, char byte) {
    int32_t& child =
        node == kRoot ? root_children_[static_cast<uint8_t>(byte)] : children_[Key(node, byte)];
    if (child == kRoot) child = size_++;
    return child;
  }

 private:
  static int64_t Key(int32_t node, char byte) {
    return int64_t{node} << 8 | static_cast<uint8_t>(byte);
  }

  std::array<int32_t, 256> root_children_{};  // Most bytes of a text get no further.
  absl::flat_hash_map<int64_t, int32_t> children_;
  int32_t size_ = 1;
};

}  // namespace sardine::text
