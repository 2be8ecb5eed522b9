#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/node_memory.h"
#include "base/thread_pool.h"
#include "kernels/cpu/attention_runner.h"
#include "kernels/cpu/expert_mixer.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/recurrence_runner.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/host_backend.h"
#include "kernels/plan/plan_cache.h"

namespace sardine::kernels::cpu {

// Cuts each operation into tasks for a set of SIMD kernels. The pool and the cache of plans must
// outlive it.
//
// Each loop ends in a barrier, so there are as few as can be. AddNorm, RopeStore and Attend are put
// off until the next operation, which does them within its own loop if it takes their result.
class CpuBackend : public HostBackend {
 public:
  CpuBackend(const KernelSet& kernels, ThreadPool& pool, plan::PlanCache& plans);

  std::string Name() const override;
  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source) override;
  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source) override;
  absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                 int max_rows) override;
  absl::StatusOr<Owned<Adapter>> LoadAdapter(const AdapterSource& source) override;
  int64_t KvPageBytes(const KvShape& shape) const override;
  absl::StatusOr<Owned<KvCache>> AllocateKv(const KvShape& shape, int32_t pages) override;

  void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) override;
  absl::Status EndStep() override;
  void RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) override;
  void Embed(const Matrix& table, const EmbedArgs& args, Rows out) override;
  void AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) override;
  void Linear(Rows in, const Matrix& matrix, Rows out) override;
  void LinearByHead(Rows in, const HeadMatrices& matrices, int passed, const HeadRows& work,
                    Rows out) override;
  void MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                  Rows out) override;
  void RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) override;
  void Attend(Rows qkv, int attention, KvLayer kv, Rows out) override;
  void Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state, Rows out) override;
  void Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state, Rows out) override;
  void Gate(Rows in, Rows gates, const GateArgs& args, Rows out) override;
  void GatherOutputs(Rows in, int first, Rows out) override;
  void Pool(Rows in, Pooling pooling, Rows out) override;
  void Sample(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results) override;
  void Gather(Rows own, std::span<const Range> shares, Rows out) override;
  void SendOn(Rows rows) override;
  void ReceiveFromBefore(Rows rows) override;

 private:
  struct NormCall {
    Rows residual;
    Rows delta;
    Norm norm;
    Rows out;
  };
  struct StoreCall {
    Rows qkv;
    RopeArgs rope;
    KvLayer kv;
  };
  struct AttendCall {
    Rows qkv;
    AttentionRunner* runner = nullptr;
    KvLayer kv;
    Rows out;
  };

  // Does what was put off. Every operation starts with this, unless it takes that work over.
  void Settle();
  void ForEachRow(Rows rows, absl::FunctionRef<void(int row, int thread)> body);
  void NormRow(const NormCall& call, int row) const;
  void StoreHead(const StoreCall& call, int row, int kv_head);
  void StoreAll(const StoreCall& call);
  void RunAttention(const AttendCall& call, AttentionRunner::Errands errands);

  const KernelSet kernels_;
  ThreadPool& pool_;
  plan::PlanCache& plans_;
  NodeMemory weights_;
  std::optional<ThreadPool::Seat> seat_;  // During a step.
  // What is put off: a norm, or else either of the others or both.
  std::optional<NormCall> norm_;
  std::optional<StoreCall> store_;
  std::optional<AttendCall> attend_;
  std::deque<AttentionRunner> runners_;  // By attention of the step.
  std::vector<Sampler> samplers_;        // By thread.
  ProductRunner products_;
  ExpertMixer mixer_;
  RecurrenceRunner recurrence_;
  Scratch maxima_;      // By row of logits.
  Scratch table_rows_;  // By thread.
};

// Each has a pool of its own.
std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, int threads,
                                        plan::PlanCache& plans);
std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, std::vector<Team> teams,
                                        plan::PlanCache& plans);

}  // namespace sardine::kernels::cpu
