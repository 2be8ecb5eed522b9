// Views that go through the tower together, end to end, a chunk of rows at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/vision/patches.h"
#include "engine/vision/tower.h"

namespace sardine::vision {

// A pack of several views has no more.
inline constexpr int kPackRows = 2 * kChunkRows;

// Where one pack at a time keeps what lasts between its steps.
class PackMemory {
 public:
  // For views of up to so many patches.
  PackMemory(const TowerConfig& config, int32_t most_patches, DType kv_dtype);

  int64_t Bytes(const kernels::Backend& backend);
  // Does nothing the second time.
  absl::Status Allocate(kernels::Backend& backend);

  const kernels::KvShape& shape() const { return shape_; }
  // `first` is the first row of those that attend together.
  ChunkRows Chunk(kernels::Range rows, int32_t first) const {
    return {residual_->Slice(rows.begin, rows.size()),
            queries_->Slice(rows.begin - first, rows.size()), keys_.get()};
  }
  kernels::Rows Residual(kernels::Range rows) const {
    return residual_->Slice(rows.begin, rows.size());
  }

 private:
  std::vector<Buffer> Buffers(DType operands);
  int32_t Pages() const;

  const TowerConfig& config_;
  int32_t most_patches_;
  kernels::KvShape shape_;
  kernels::Owned<kernels::Rows> residual_;
  kernels::Owned<kernels::Rows> queries_;
  kernels::Owned<kernels::KvCache> keys_;
};

struct PackedView {
  View view;
  image::Rgb pixels;
  float* vectors = nullptr;  // Where they go, as in an Inset.
};

// What all packs of a tower read.
struct PackInputs {
  const TowerConfig& config;
  const PositionTable& positions;
  std::span<const float> levels;
};

class Pack {
 public:
  enum class Stage : uint8_t { kEmbed, kStore, kAttend, kMerge };
  static constexpr int kStages = 4;

  // What comes next.
  struct Work {
    Stage stage = Stage::kEmbed;
    int32_t rows = 0;     // That are left of its kind.
    double row_cost = 1;  // Only those of one stage compare.
  };

  Pack(const PackInputs& inputs, std::vector<PackedView> views);

  bool done() const { return pass_ == passes_.size(); }
  Work Next() const;
  // Runs up to so many rows, or one token's. Gives how many it ran.
  absl::StatusOr<int32_t> Step(Tower& tower, const PackMemory& memory, int32_t most_rows);

  // No more is done for that view.
  void Drop(size_t view);
  // Whether numbers that are not finite have turned up in it, which drops it.
  bool Overflowed(size_t view) const { return members_[view].overflowed; }

 private:
  struct Member : PackedView {
    kernels::Range rows;
    bool dropped = false;
    bool overflowed = false;
  };

  // Rows that see each other: a view, or a window.
  struct Sequence {
    kernels::Range rows;
    int32_t first_page = 0;
  };

  // Sequences, and the runs of them whose keys are in the pages together.
  struct Grouping {
    void Add(int32_t rows);

    std::vector<Sequence> sequences;
    std::vector<kernels::Range> runs;  // Of rows.
  };

  struct Pass {
    Stage stage = Stage::kEmbed;
    int index = 0;  // Of a layer or a merger.
    kernels::Range rows;
  };

  const Grouping& GroupingOf(int layer) const;
  std::span<const Sequence> SequencesFrom(int32_t row) const;
  Member& MemberAt(int32_t row);
  void SkipDropped();
  kernels::Batch BatchOf(kernels::Range rows) const;
  absl::Status Embed(Tower& tower, const PackMemory& memory, kernels::Range rows);
  absl::Status Store(Tower& tower, const PackMemory& memory, kernels::Range rows);
  absl::Status Merge(Tower& tower, const PackMemory& memory, kernels::Range rows);

  PackInputs inputs_;
  std::vector<Member> members_;
  std::vector<Place> places_;  // By row.
  Grouping views_;
  Grouping windows_;
  std::vector<Pass> passes_;
  size_t pass_ = 0;
  int32_t row_ = 0;  // The next of that pass.
};

}  // namespace sardine::vision
