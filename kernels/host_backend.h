#pragma once

#include <atomic>

#include "base/arena.h"
#include "kernels/backend.h"

namespace sardine::kernels {

// What the backends that work in host memory share: the operations that only move data, and those
// that run once a step.
class HostBackend : public Backend {
 public:
  DType OperandType() const override { return DType::kF32; }
  absl::StatusOr<Owned<Rows>> Allocate(int count, int width, DType dtype) override;
  absl::StatusOr<Owned<KvCache>> AllocateKv(const KvShape& shape, int32_t pages) override;
  void Write(std::span<const float> values, Rows to) override;
  std::vector<float> Read(Rows from) override;
  absl::Status Join(Link& link) override;
  void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) override;
  absl::Status EndStep() override;
  std::vector<int32_t> OverflowedRows() const override;
  void RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) override;
  void GatherOutputs(Rows in, int first, Rows out) override;
  void Pool(Rows in, Pooling pooling, Rows out) override;
  void Gather(Rows own, std::span<const Range> shares, Rows out) override;
  void SendOn(Rows rows) override;
  void ReceiveFromBefore(Rows rows) override;

 protected:
  Arena& arena() { return arena_; }
  const Batch& batch() const { return *batch_; }
  const AttentionSpec& spec(int attention) const { return attentions_[attention]; }

  // Stops the program if the source breaks its contract.
  static void CheckAdapter(const AdapterSource& source);

  // One row of RopeAngles, and one run of Pool.
  void AnglesOfRow(Rows frequencies, Rows axes, float scale, int row, float* out) const;
  void PoolRun(Rows in, Pooling pooling, int run, float* out) const;

  // The page that holds a row's key and value.
  int32_t PageOfRow(int row, KvLayer kv) const { return row_pages_[kv.table][row]; }
  float QueryGain(const RopeArgs& rope, int row) const {
    return rope.query_gains.empty()
               ? 1
               : rope.query_gains[0][batch_->positions[row] / rope.gain_period];
  }
  // Threads may call it at once.
  void NoteOverflow(int row) { std::atomic_ref(overflowed_[row]).store(1); }

 private:
  // To or from a shard, so many stages on. Once the link has failed, they do nothing.
  void Send(int stages_on, int shard, Rows rows);
  void Receive(int stages_on, int shard, Rows rows);

  Arena arena_;
  const Batch* batch_ = nullptr;
  std::vector<AttentionSpec> attentions_;
  std::vector<std::vector<int32_t>> row_pages_;  // By table.
  std::vector<uint8_t> overflowed_;              // By row.
  Link* link_ = nullptr;
  GroupPlace place_;
  absl::Status link_status_;
  std::vector<float> received_;  // Another shard's share.
};

}  // namespace sardine::kernels
