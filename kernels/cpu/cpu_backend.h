#pragma once

#include <deque>
#include <vector>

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
class CpuBackend : public HostBackend {
 public:
  CpuBackend(const KernelSet& kernels, ThreadPool& pool, plan::PlanCache& plans);

  std::string Name() const override;
  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source) override;
  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source) override;
  absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                 int max_rows) override;
  int64_t KvPageBytes(const KvShape& shape) const override;

  void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) override;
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
  void Sample(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results) override;

 private:
  void ForEachRow(int rows, absl::FunctionRef<void(int row, int thread)> body);

  const KernelSet kernels_;
  ThreadPool& pool_;
  plan::PlanCache& plans_;
  std::deque<AttentionRunner> runners_;  // By attention of the step.
  std::vector<Sampler> samplers_;        // By thread.
  ProductRunner products_;
  ExpertMixer mixer_;
  RecurrenceRunner recurrence_;
  Scratch table_rows_;  // By thread.
};

// One that has a pool of its own.
std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, int threads,
                                        plan::PlanCache& plans);

}  // namespace sardine::kernels::cpu
