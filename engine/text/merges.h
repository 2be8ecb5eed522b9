// The merge rules of a BPE model, and the loop that applies them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/encoding.h"
#include "engine/text/vocabulary.h"

namespace sardine::text {

// Immutable and thread-safe.
class Merges {
 public:
  // From an array, best rule first, of "left right" or of ["left", "right"].
  static absl::StatusOr<Merges> FromJson(const Json& json, const Vocabulary& vocabulary);

  // As in SentencePiece: any two tokens join if together they spell one that has a score, and the
  // highest score is best. `scores` are by id.
  static absl::StatusOr<Merges> FromScores(std::span<const std::optional<float>> scores,
                                           const Vocabulary& vocabulary);

  // Whether any rule joins a token that ends as `left` does to one that starts as `right` does. If
  // none does, the two sides can be merged apart with the same result.
  bool MayJoin(std::string_view left, std::string_view right) const;

  // Applies the best rule, leftmost first, until none applies, and appends the ids that remain.
  // Takes O(n log n) time.
  absl::Status Apply(std::span<const int32_t> symbols, Encoding& encoding) const;

 private:
  struct Rule {
    int32_t rank;
    int32_t merged;
  };

  absl::Status Add(const Json& json, int32_t rank, const Vocabulary& vocabulary);
  const Rule* Find(int32_t left, int32_t right) const;

  absl::flat_hash_map<uint64_t, Rule> rules_;  // By pair of ids.
  absl::flat_hash_set<uint64_t> seams_;        // The pairs of characters that rules bring together.
};

}  // namespace sardine::text
