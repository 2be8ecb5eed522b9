// Ways to go through a constraint, for tests and benchmarks.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/constraint.h"
#include "engine/text/tokenizer.h"

namespace sardine::grammar {

// It knows of the grammar library only what a constraint shows, and of the tokenizer what it
// decodes. The tokenizer must outlive it.
class Walker {
 public:
  struct Walk {
    std::vector<int32_t> ids;  // Without EOS.
    bool finished = false;
  };

  // In how many of the ways to write a text as ordinary tokens the constraint lets it through.
  enum class Verdict { kNever, kSometimes, kAlways };

  Walker(const text::Tokenizer& tokenizer, int32_t eos);

  // Draws allowed tokens until EOS, or `max_tokens`. It leans more and more to those that close
  // something. An error if a mask is empty, or if an allowed token is then refused.
  absl::StatusOr<Walk> Wander(engine::Constraint::Ptr start, int max_tokens,
                              std::mt19937& random) const;

  // Tries every token that fits at every byte of `text`, from within a text. At each byte, all the
  // ways to get there must have the same mask, or it is an error.
  absl::StatusOr<Verdict> Judge(const engine::Constraint::Ptr& start, std::string_view text) const;

 private:
  int32_t SamplingRequest(const kernels::TokenMask& mask, double haste, std::mt19937& random) const;

  int32_t eos_;
  size_t longest_ = 0;
  absl::flat_hash_map<std::string, std::vector<int32_t>> by_bytes_;
  kernels::TokenMask single_bytes_;
  kernels::TokenMask punctuated_;  // Those with a byte that matters to JSON.
  kernels::TokenMask closers_;
};

}  // namespace sardine::grammar
