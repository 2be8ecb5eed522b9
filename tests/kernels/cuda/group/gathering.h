#pragma once

#include <algorithm>
#include <vector>

#include "kernels/synthetic.h"
#include "tests/kernels/cuda/group/process_group.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::gpu {

// A step of so many streams, which is a graph. With none it is launched plainly.
inline Batch Decodes(int streams) {
  Batch batch;
  for (int i = 0; i < streams; ++i) batch.Append({{0}}, 0, {{i}});
  return batch;
}

inline std::vector<Range> SharesOf(const std::vector<int>& widths) {
  std::vector<Range> shares;
  for (const int width : widths) {
    const int begin = shares.empty() ? 0 : shares.back().end;
    shares.push_back({begin, begin + width});
  }
  return shares;
}

// One shard's side of gathers, of rows that all shards know.
class Gathering {
 public:
  Gathering(Backend& backend, int shard, const std::vector<int>& widths, int rows,
            DType dtype = DType::kBf16)
      : backend_(backend), shares_(SharesOf(widths)) {
    const int width = shares_.back().end;
    whole_ = Rounded(RandomFloats(int64_t{rows} * width, rows), dtype);
    std::vector<float> own;
    for (int64_t row = 0; row < rows; ++row) {
      const auto start = whole_.begin() + row * width;
      own.insert(own.end(), start + shares_[shard].begin, start + shares_[shard].end);
    }
    own_ = backend.Allocate(rows, widths[shard], dtype).value();
    out_ = backend.Allocate(rows, width, dtype).value();
    backend.Write(own, own_);
  }

  // Within a step.
  void Record(Range rows) {
    backend_.Gather(own_->Slice(rows.begin, rows.size()), shares_,
                    out_->Slice(rows.begin, rows.size()));
  }

  absl::Status Step(Range rows, bool decodes) {
    const Batch batch = Decodes(decodes ? rows.size() : 0);
    backend_.BeginStep(batch, {});
    Record(rows);
    return backend_.EndStep();
  }

  // Whether those rows have been gathered since the last call, and no others.
  bool TakeExactly(Range rows) {
    std::vector<float> wanted(whole_.size());
    const int64_t first = int64_t{rows.begin} * out_->width;
    std::copy_n(whole_.begin() + first, int64_t{rows.size()} * out_->width, wanted.begin() + first);
    const bool same = backend_.Read(out_) == wanted;
    backend_.Write(std::vector<float>(whole_.size()), out_);
    return same;
  }

  void Expect(Range rows, bool decodes) {
    EXPECT_OK(Step(rows, decodes));
    EXPECT_TRUE(TakeExactly(rows)) << "rows " << rows.begin << " to " << rows.end;
  }

 private:
  Backend& backend_;
  std::vector<Range> shares_;
  std::vector<float> whole_;
  Owned<Rows> own_;
  Owned<Rows> out_;
};

// Calls `body` in each rank, with a backend that has joined the group.
inline void RunJoined(GroupPlace size, const std::function<void(Backend&, Link&)>& body) {
  RunInProcesses(size, [&](Link& link) {
    const std::unique_ptr<Backend> backend = OpenShard(link.place());
    ASSERT_OK(backend->Join(link));
    body(*backend, link);
  });
}

// Returns when all ranks have called it.
inline void Meet(Link& link) {
  std::byte word = {};
  for (int rank = 0; rank < link.place().ranks(); ++rank) link.Send(rank, {&word, 1}).IgnoreError();
  for (int rank = 0; rank < link.place().ranks(); ++rank) {
    link.Receive(rank, {&word, 1}).IgnoreError();
  }
}

}  // namespace sardine::kernels::gpu
