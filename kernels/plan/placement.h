#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/tensors.h"
#include "sardine/mask.h"

namespace sardine::kernels::plan {

struct SequenceRows {
  int32_t first_query = 0;
  int32_t queries = 0;
  int32_t first_key = 0;  // A row, or a place in the sequence's pages.
  int32_t keys = 0;
};

// A Layout that has been checked: every row that it gives is within its tensor.
struct Placement {
  std::vector<SequenceRows> sequences;
  int32_t query_rows = 0;
  int32_t key_rows = 0;
  int32_t longest_queries = 0;
  int32_t longest_keys = 0;
  int32_t key_slot = 0;                 // For padded keys, the rows that each sequence has.
  std::span<const int32_t> page_table;  // The layout's.
  int32_t page_size = 0;

  int32_t count() const { return static_cast<int32_t>(sequences.size()); }
  // The rows from here on are in no sequence.
  int32_t UsedQueryRows() const {
    return sequences.empty() ? 0 : sequences.back().first_query + sequences.back().queries;
  }

  int32_t KeyRow(int32_t sequence, int32_t key) const {
    const int32_t at = sequences[sequence].first_key + key;
    if (page_size == 0) return at;
    const size_t width = page_table.size() / sequences.size();
    return page_table[sequence * width + at / page_size] * page_size + at % page_size;
  }
};

// The shapes are those of q and k, of rank 3 or more, and have passed CheckShape.
absl::StatusOr<Placement> Place(const Layout& layout, const Shape& q, const Shape& k);

}  // namespace sardine::kernels::plan
