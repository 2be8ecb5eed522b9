#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/token_mask.h"

namespace sardine::engine {

// One point in an output that must have a certain format. It is immutable and thread-safe, so
// choices and drafts branch from it freely. What it allows follows from the tokens before it alone,
// and never from what a cache holds.
class Constraint {
 public:
  using Ptr = std::shared_ptr<const Constraint>;

  virtual ~Constraint() = default;

  // The tokens that may come next: at least one, and EOS only if the output is complete.
  virtual std::shared_ptr<const kernels::TokenMask> allowed() const = 0;

  // The point after a token that is allowed and is not EOS. It may be slow, and fails only past a
  // limit on its work or memory.
  virtual absl::StatusOr<Ptr> After(int32_t token) const = 0;
  // The same, or null if that would mean to wait, or to work for more than about 0.1 ms.
  virtual Ptr QuicklyAfter(int32_t token) const = 0;

  // Up to `most` tokens that are all but sure to come next, since they spell text that is forced.
  // They are only a draft, so they may be wrong. It is as quick as QuicklyAfter.
  virtual std::vector<int32_t> Forced(int32_t /*most*/) const { return {}; }
};

}  // namespace sardine::engine
