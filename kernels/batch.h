#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/integers.h"
#include "kernels/band.h"

namespace sardine::kernels {

struct Adapter;
struct Conditioning;

// The KV cache is handed out in pages of this many positions.
inline constexpr int kPageTokens = 16;

// A step may be planned while the one before it runs. A token that is still being drawn then stands
// as a placeholder for that step's output `index`.
constexpr int32_t PlaceholderFor(int index) { return ~index; }
constexpr bool IsPlaceholder(int32_t token) { return token < 0; }
constexpr int OutputOf(int32_t placeholder) { return ~placeholder; }

// Which of a row's ids picks its entry in a table.
enum class Lookup : uint8_t { kToken, kPosition, kSegment };

// A page table for each sequence of a batch. Entry i of one holds the positions from
// i * kPageTokens.
struct PageTables {
  std::vector<int32_t> origins;  // [sequences], where each table starts in `pages`.
  std::vector<int32_t> pages;

  // Starts the next sequence's table. The entries to be added to `pages` are those from `first` on.
  // The ones before overlap other tables, so they name pages that exist and may hold anything.
  void Begin(int32_t first) {
    if (std::ssize(pages) < first) pages.resize(first);
    origins.push_back(static_cast<int32_t>(pages.size()) - first);
  }
};

inline constexpr int32_t kZeroState = -1;

// The recurrent state that each sequence of a batch starts from, and those that it leaves. A state
// is named by where its blocks start in `blocks`. With no entries, all start from zero and leave
// nothing.
struct StateTables {
  struct Save {
    int32_t end = 0;  // The state is that after the row before this one.
    int32_t state = 0;
  };

  std::vector<int32_t> sources;         // [sequences]. Several may read one, if none writes it.
  std::vector<int32_t> cu_saves = {0};  // [sequences + 1]
  std::vector<Save> saves;              // A sequence's are in order, and may replace its source.
  std::vector<int32_t> blocks;

  int32_t SourceOf(int sequence) const { return sources.empty() ? kZeroState : sources[sequence]; }
  std::span<const Save> SavesOf(int sequence) const {
    if (sources.empty()) return {};
    return std::span(saves).first(cu_saves[sequence + 1]).subspan(cu_saves[sequence]);
  }

  // Starts the next sequence, from zero if there are no blocks.
  void Begin(std::span<const int32_t> source) {
    sources.push_back(source.empty() ? kZeroState : List(source));
    cu_saves.push_back(cu_saves.back());
  }
  void AddSave(int32_t end, std::span<const int32_t> state) {
    saves.push_back({end, List(state)});
    ++cu_saves.back();
  }
  int32_t List(std::span<const int32_t> state) {
    blocks.insert(blocks.end(), state.begin(), state.end());
    return static_cast<int32_t>(blocks.size() - state.size());
  }
};

// In place of a page, for a row whose key and value are in the cache already.
inline constexpr int32_t kStoredAlready = -1;

// The tokens of one step, packed end to end with no padding. A token is a row of the activations.
struct Batch {
  std::vector<int32_t> tokens;            // [rows]
  std::vector<int32_t> positions;         // [rows], each within its own sequence
  std::vector<int32_t> cu_seqlens = {0};  // [sequences + 1], offsets into the rows
  std::vector<int32_t> key_lengths;       // [sequences], counting this step's tokens
  std::vector<PageTables> tables = {{}};  // Layers that keep different pages have different ones.
  std::vector<int32_t> output_rows;       // The rows whose logits are wanted.
  std::vector<Range> pooled;              // Runs of rows, each of which gives one vector.
  std::vector<int32_t> segments;          // [rows] token types, for a model that has them.
  std::vector<int32_t> position_ids;      // [rows] for a table of positions, or empty.
  std::vector<int32_t> rope_sets;         // [rows], 1 for LongRoPE's long factors. Empty for all 0.
  StateTables states;
  // [sequences], or empty for none. The cache has the keys and values of the positions before
  // these. Their rows are computed again for the state alone, and store nothing.
  std::vector<int32_t> stored;
  // For the first sequences, how many of their last tokens are yet to be proposed by a drafter.
  std::vector<int32_t> proposed;
  // [sequences] with nulls, or empty. The model makes the next three from them.
  std::vector<std::shared_ptr<const Conditioning>> conditionings;
  std::vector<const Adapter*> adapters;                // [sequences] with nulls, or empty.
  std::vector<std::array<int32_t, 3>> rope_positions;  // [rows], or empty: see RopeAngles.
  std::vector<uint8_t> open;                           // [sequences], or empty: see AttentionSpec.

  const Adapter* AdapterOf(int sequence) const {
    return adapters.empty() ? nullptr : adapters[sequence];
  }
  bool IsOpen(int sequence) const { return !open.empty() && open[sequence] != 0; }
  int32_t ProposedOf(int sequence) const {
    return sequence < std::ssize(proposed) ? proposed[sequence] : 0;
  }

  const std::vector<int32_t>& Ids(Lookup by) const {
    if (by == Lookup::kToken) return tokens;
    if (by == Lookup::kSegment) return segments;
    return position_ids.empty() ? positions : position_ids;
  }

  int rows() const { return static_cast<int>(tokens.size()); }
  int sequences() const { return static_cast<int>(key_lengths.size()); }
  int QueryLength(int sequence) const { return cu_seqlens[sequence + 1] - cu_seqlens[sequence]; }

  std::span<const int32_t> PageTable(int sequence, int table = 0) const {
    return std::span(tables[table].pages)
        .subspan(tables[table].origins[sequence], CeilDiv(key_lengths[sequence], kPageTokens));
  }

  // For each row, the page that takes its key and value.
  std::vector<int32_t> PagesOfRows(int table) const {
    std::vector<int32_t> found(rows());
    for (int sequence = 0; sequence < sequences(); ++sequence) {
      for (int row = cu_seqlens[sequence]; row < cu_seqlens[sequence + 1]; ++row) {
        const bool stores = stored.empty() || positions[row] >= stored[sequence];
        found[row] =
            stores ? PageTable(sequence, table)[positions[row] / kPageTokens] : kStoredAlready;
      }
    }
    return found;
  }

  // Adds a sequence whose first `start` positions are in the cache already, but not its pages.
  void AppendRows(std::span<const int32_t> chunk, int32_t start) {
    tokens.insert(tokens.end(), chunk.begin(), chunk.end());
    for (int32_t i = 0; i < std::ssize(chunk); ++i) positions.push_back(start + i);
    cu_seqlens.push_back(rows());
    key_lengths.push_back(start + static_cast<int32_t>(chunk.size()));
  }

  // The same with its pages, in a batch that has one table for all layers.
  void Append(std::span<const int32_t> chunk, int32_t start, std::span<const int32_t> page_table) {
    AppendRows(chunk, start);
    tables[0].Begin(0);
    tables[0].pages.insert(tables[0].pages.end(), page_table.begin(), page_table.end());
  }
};

}  // namespace sardine::kernels
