#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/band.h"

namespace sardine::kernels {

// The KV cache is handed out in pages of this many positions.
inline constexpr int kPageTokens = 16;

// Which of a row's ids picks its entry in a table.
enum class Lookup : uint8_t { kToken, kPosition, kSegment };

// The tokens of one step, packed end to end with no padding. A token is a row of the activations.
struct Batch {
  std::vector<int32_t> tokens;            // [rows]
  std::vector<int32_t> positions;         // [rows], each within its own sequence
  std::vector<int32_t> cu_seqlens = {0};  // [sequences + 1], offsets into the rows
  std::vector<int32_t> key_lengths;       // [sequences], counting this step's tokens
  std::vector<int32_t> cu_pages = {0};    // [sequences + 1], offsets into `pages`
  std::vector<int32_t> pages;             // The page tables, end to end.
  std::vector<int32_t> output_rows;       // The rows whose logits are wanted.
  std::vector<Range> pooled;              // Runs of rows, each of which gives one vector.
  std::vector<int32_t> segments;          // [rows] token types, for a model that has them.
  std::vector<int32_t> position_ids;      // [rows] for a table of positions, or empty.
  std::vector<int32_t> rope_sets;         // [rows], 1 for LongRoPE's long factors. Empty for all 0.

  const std::vector<int32_t>& Ids(Lookup by) const {
    if (by == Lookup::kToken) return tokens;
    if (by == Lookup::kSegment) return segments;
    return position_ids.empty() ? positions : position_ids;
  }

  int rows() const { return static_cast<int>(tokens.size()); }
  int sequences() const { return static_cast<int>(key_lengths.size()); }
  int QueryLength(int sequence) const { return cu_seqlens[sequence + 1] - cu_seqlens[sequence]; }

  // Entry i holds the positions from i * kPageTokens.
  std::span<const int32_t> PageTable(int sequence) const {
    return {pages.begin() + cu_pages[sequence], pages.begin() + cu_pages[sequence + 1]};
  }

  // For each row, the page that takes its key and value.
  std::vector<int32_t> PagesOfRows() const {
    std::vector<int32_t> found(rows());
    for (int sequence = 0; sequence < sequences(); ++sequence) {
      for (int row = cu_seqlens[sequence]; row < cu_seqlens[sequence + 1]; ++row) {
        found[row] = PageTable(sequence)[positions[row] / kPageTokens];
      }
    }
    return found;
  }

  // Adds a sequence whose first `start` positions are in the cache already.
  void Append(std::span<const int32_t> chunk, int32_t start, std::span<const int32_t> page_table) {
    tokens.insert(tokens.end(), chunk.begin(), chunk.end());
    for (int32_t i = 0; i < std::ssize(chunk); ++i) positions.push_back(start + i);
    cu_seqlens.push_back(rows());
    key_lengths.push_back(start + static_cast<int32_t>(chunk.size()));
    pages.insert(pages.end(), page_table.begin(), page_table.end());
    cu_pages.push_back(static_cast<int32_t>(pages.size()));
  }
};

}  // namespace sardine::kernels
