// The processes that hold one model between them. Its layers are divided among stages, and the
// outputs of each stage's products among its shards. No sum is ever divided, so every division
// gives the bits of the whole.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"

namespace sardine::kernels {

// Which part of a model a process holds. By default all of it.
struct GroupPlace {
  int shard = 0;
  int shards = 1;
  int stage = 0;
  int stages = 1;

  int rank() const { return RankOf(stage, shard); }
  int ranks() const { return stages * shards; }
  int RankOf(int other_stage, int other_shard) const { return other_stage * shards + other_shard; }
  bool first_stage() const { return stage == 0; }
  bool last_stage() const { return stage == stages - 1; }
  bool operator==(const GroupPlace&) const = default;
};

// Carries the host's bytes between the ranks of a group. What one rank sends to another arrives in
// order. Once any rank is lost or late, every call fails with Unavailable, on all ranks, for ever.
class Link {
 public:
  virtual ~Link() = default;

  virtual GroupPlace place() const = 0;

  // One thread at a time may call these two. Send does not wait for the Receive that matches it,
  // which must ask for as many bytes.
  virtual absl::Status Send(int rank, std::span<const std::byte> bytes) = 0;
  virtual absl::Status Receive(int rank, std::span<std::byte> bytes) = 0;

  // These two are thread-safe. A device that waits for other ranks by its own means polls status(),
  // and the link keeps the deadline.
  virtual absl::Status status() const = 0;
  virtual void Fail(const absl::Status& why) = 0;
};

}  // namespace sardine::kernels
