// Operations only record their launches. SendStep sends the step's data and runs them all.
#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/status.h"
#include "kernels/cuda/device_adapters.h"
#include "kernels/cuda/device_group.h"
#include "kernels/cuda/device_weights.h"
#include "kernels/cuda/path_names.h"
#include "kernels/cuda/recurrence.h"
#include "kernels/cuda/rowwise.h"
#include "kernels/cuda/step_attention.h"
#include "kernels/cuda/step_experts.h"
#include "kernels/cuda/step_products.h"
#include "kernels/cuda/step_samples.h"
#include "kernels/cuda/transfer.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::gpu {
namespace {

int64_t LayerSize(const KvShape& shape) {
  return int64_t{shape.kv_heads} *
         HeadPageSize(shape.dtype, KernelDim(shape.head_dim, shape.latent));
}

absl::Status CheckKvShape(const KvShape& shape) {
  if (shape.dtype == DType::kF32) {
    return Unsupported(
        "kv-dtype is f32, and a GPU holds keys and values in scaled16, f16, bf16 or int8");
  }
  if (shape.latent > 0 && shape.dtype == DType::kInt8) {
    return Unsupported("kv-dtype is int8, and a GPU holds latents in scaled16, f16 or bf16");
  }
  if (shape.latent > 0 && shape.head_dim - shape.latent != kLatentRope) {
    return Unsupported("a latent has ", shape.head_dim - shape.latent,
                       " rotated elements, and a GPU needs ", kLatentRope);
  }
  if (shape.value_dim() > kWideDim) {
    return Unsupported("the head size is ", shape.value_dim(), ", and the limit on a GPU is ",
                       kWideDim);
  }
  if (shape.head_dim % 2 == 0) return absl::OkStatus();
  return Unsupported("the head size is ", shape.head_dim, ", and a GPU needs an even one");
}

DeviceKv ViewKv(KvLayer kv) {
  const auto& [shape, data, page_bytes] = *kv.cache;
  return {reinterpret_cast<uint16_t*>(data) + kv.layer * LayerSize(shape),
          static_cast<int32_t>(page_bytes / 2),
          shape.kv_heads,
          shape.head_dim,
          shape.dtype,
          shape.latent};
}

DeviceStates StageStates(const Batch& batch, StepRunner& step) {
  std::vector<StateSequence> sequences;
  std::vector<int32_t> sequence_of_row;
  Range saves;
  for (int i = 0; i < batch.sequences(); ++i) {
    saves = {saves.end, saves.end + static_cast<int32_t>(batch.states.SavesOf(i).size())};
    sequences.push_back(
        {{batch.cu_seqlens[i], batch.cu_seqlens[i + 1]}, batch.states.SourceOf(i), saves});
    sequence_of_row.resize(batch.cu_seqlens[i + 1], i);
  }
  const std::vector<StateLists> lists = {
      {step.StageVarying(batch.states.saves), step.StageVarying(batch.states.blocks)}};
  return {step.StageFixed(sequences), step.StageFixed(sequence_of_row), step.StageFixed(lists),
          step.Count(batch.sequences())};
}

// Whether steps like this one come often enough to be worth a graph.
bool Recurs(const Batch& batch) {
  for (int i = 0; i < batch.sequences(); ++i) {
    if (IsPlanned(batch, i) || batch.IsOpen(i)) return false;
  }
  return batch.rows() > 0;
}

// Three for each row even where the batch has one, so that both kinds of step share a graph.
Fixed<int32_t> StageRopePositions(const Batch& batch, StepRunner& step) {
  if (!batch.rope_positions.empty()) return {step.StageFixed(batch.rope_positions).offset};
  std::vector<std::array<int32_t, 3>> thrice;
  thrice.reserve(batch.positions.size());
  for (const int32_t position : batch.positions) thrice.push_back({position, position, position});
  return {step.StageFixed(thrice).offset};
}

// In the step's results. Stores of one shape share them.
struct OverflowFlags {
  int64_t offset = 0;
  int rows = 0;
  int heads = 0;
};

std::vector<int32_t> ReadOverflows(std::span<const OverflowFlags> groups,
                                   const std::byte* results) {
  std::set<int32_t> rows;
  for (const OverflowFlags& flags : groups) {
    const std::byte* next = results + flags.offset;
    for (int row = 0; row < flags.rows; ++row, next += flags.heads) {
      if (std::memchr(next, 1, flags.heads) != nullptr) rows.insert(row);
    }
  }
  return {rows.begin(), rows.end()};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<Context> context, const CudaOptions& options, plan::PlanCache& plans)
      : context_(std::move(context)),
        operands_(options.operands),
        multiprocessors_(options.multiprocessors > 0 ? options.multiprocessors
                                                     : context_->multiprocessors()),
        transfer_(*context_),
        weights_(*context_, transfer_, operands_),
        group_(*context_),
        step_(*context_),
        attention_(*context_, step_, plans, multiprocessors_),
        products_(step_, operands_, multiprocessors_),
        experts_(group_, step_, operands_, multiprocessors_),
        samples_(*context_, step_) {}

  // Gives the bytes that are free afterwards.
  absl::StatusOr<int64_t> AllocateScratch() {
    RETURN_IF_ERROR(attention_.AllocateScratch());
    RETURN_IF_ERROR(transfer_.Reserve());
    return context_->FreeBytes();
  }

  std::string Name() const override {
    FastPaths arithmetic = context_->paths();
    arithmetic.dependent_launch = false;
    return Cat("cuda/", context_->name(), SuffixOf(arithmetic));
  }
  DType OperandType() const override { return operands_; }

  absl::StatusOr<Owned<Rows>> Allocate(int count, int width, DType dtype) override {
    const int pitch = PitchOf(width);
    const int64_t bytes = int64_t{count} * pitch * SizeOf(dtype);
    Lease memory(*context_);
    ASSIGN_OR_RETURN(std::byte * data, memory.AllocateZeros(bytes));
    return Owned<Rows>(Rows{data, count, width, dtype, pitch},
                       std::pair(std::move(memory), group_.List(data, bytes)));
  }

  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source) override {
    return weights_.LoadMatrix(source);
  }

  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source) override {
    return weights_.LoadExperts(source);
  }

  absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                 int max_rows) override {
    return weights_.LoadByHead(sources, max_rows);
  }

  absl::StatusOr<Owned<Adapter>> LoadAdapter(const AdapterSource& source) override {
    return LoadDeviceAdapter(source, operands_, *context_, transfer_);
  }

  absl::Status Join(Link& link) override {
    step_.Join(link);
    return group_.Join(link);
  }

  int64_t KvPageBytes(const KvShape& shape) const override {
    return shape.layers * LayerSize(shape) * int64_t{sizeof(uint16_t)};
  }

  absl::StatusOr<Owned<KvCache>> AllocateKv(const KvShape& shape, int32_t pages) override {
    RETURN_IF_ERROR(CheckKvShape(shape));
    if (KvPageBytes(shape) > INT32_MAX)
      return Unsupported("a KV page is past a GPU's limit of 2 GiB");
    Lease memory(*context_);
    ASSIGN_OR_RETURN(std::byte * data, memory.Allocate(KvPageBytes(shape) * pages));
    return Owned<KvCache>(KvCache{shape, data, KvPageBytes(shape)}, std::move(memory));
  }

  void Write(std::span<const float> values, Rows to) override {
    SARDINE_CHECK(batch_ == nullptr && std::ssize(values) == to.size());
    failure_.Update(transfer_.Send(TensorOf(values, to.width, to.dtype), 0, to.count, View(to)));
  }

  std::vector<float> Read(Rows from) override {
    SARDINE_CHECK(batch_ == nullptr);
    std::vector<float> values(from.size(), NAN);
    failure_.Update(transfer_.Receive(View(from), values));
    return values;
  }

  void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) override {
    batch_ = &batch;
    step_.Begin(Recurs(batch));
    positions_ = step_.StageFixed(batch.positions);
    output_rows_ = step_.StageFixed(batch.output_rows);
    row_pages_.clear();
    states_.reset();
    overflow_flags_.clear();
    samples_.Begin();
    for (int table = 0; table < std::ssize(batch.tables); ++table) {
      row_pages_.push_back(step_.StageFixed(batch.PagesOfRows(table)));
    }
    attention_.Begin(batch, attentions);
    products_.Begin(batch);
  }

  absl::Status EndStep() override {
    overflowed_.clear();
    ASSIGN_OR_RETURN(overflowed_, SendStep()());
    return absl::OkStatus();
  }

  std::vector<int32_t> OverflowedRows() const override { return overflowed_; }

  bool RunsAhead() const override { return true; }

  PendingStep SendStep() override {
    batch_ = nullptr;
    failure_.Update(samples_.Close());
    const absl::StatusOr<StepRunner::Sent*> sent =
        step_.Send(std::exchange(failure_, absl::OkStatus()));
    attention_.End(/*failed=*/!sent.ok());
    return [this, sent, draws = samples_.End(/*failed=*/!sent.ok()),
            flags = std::exchange(overflow_flags_, {})]() -> absl::StatusOr<std::vector<int32_t>> {
      RETURN_IF_ERROR(sent.status());
      std::vector<int32_t> overflowed;
      const absl::Status status = (*sent)->Wait([&](const std::byte* results) {
        draws.Read(results);
        overflowed = ReadOverflows(flags, results);
      });
      if (!status.ok()) return group_.Lose(status);
      return overflowed;
    };
  }

  void Embed(const Matrix& table, const EmbedArgs& args, Rows out) override {
    const std::vector<int32_t>& ids = batch_->Ids(args.by);
    SARDINE_CHECK(out.count <= std::ssize(ids));
    const MatmulArgs& from = static_cast<const DeviceMatrix&>(table).pieces.front();
    Record(CopyRows,
           {from.weights, samples_.StageTokens(ids), Floats(out), args.scale, args.add, from.bands,
            from.order},
           out);
  }

  void RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) override {
    const Fixed<int32_t> sets =
        batch_->rope_sets.empty() ? Fixed<int32_t>() : step_.StageFixed(batch_->rope_sets);
    const Fixed<int32_t> positions = axes.empty() ? positions_ : StageRopePositions(*batch_, step_);
    Record(gpu::RopeAngles, {Floats(frequencies), axes[0], scale, positions, sets, Floats(out)},
           out);
  }

  void AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) override {
    Record(gpu::AddNorm,
           {Floats(residual), View(delta), Floats(norm.weight), Floats(norm.bias), norm.epsilon,
            norm.centered, norm.into_residual, View(out)},
           out);
  }

  void Linear(Rows in, const Matrix& matrix, Rows out) override {
    products_.Linear(in, matrix, out);
  }

  void LinearByHead(Rows in, const HeadMatrices& matrices, int passed, const HeadRows& work,
                    Rows out) override {
    experts_.LinearByHead(in, matrices, passed, work, out);
  }

  void MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                  Rows out) override {
    experts_.MixExperts(in, scores, experts, work, out);
  }

  void RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) override {
    if (qkv.count == 0) return;
    RopeStoreArgs args = {Operands(qkv), Floats(rope.angles), rope.q_norm[0],       rope.k_norm[0],
                          rope.epsilon,  positions_,          row_pages_[kv.table], ViewKv(kv)};
    args.query_gains = rope.query_gains[0];
    args.gain_period = rope.gain_period;
    const KvShape& shape = kv.cache->shape;
    failure_.Update(CheckKvShape(shape));
    args.query_heads = rope.QueryHeads(qkv, shape);
    args.heads = args.query_heads + (rope.only_queries ? 0 : shape.kv_heads);
    const auto flags = std::ranges::find_if(overflow_flags_, [&](const OverflowFlags& known) {
      return known.rows == qkv.count && known.heads == args.heads;
    });
    args.first = flags == overflow_flags_.end();
    const int64_t bytes = int64_t{step_.Count(qkv.count).most} * args.heads;
    args.overflows = args.first ? step_.ReserveResults(bytes) : flags->offset;
    if (args.first) overflow_flags_.push_back({args.overflows, qkv.count, args.heads});
    Record(gpu::RopeStore, args, qkv);
  }

  void Attend(Rows qkv, int attention, KvLayer kv, Rows out) override {
    failure_.Update(attention_.Record(attention, kv.table,
                                      {.queries = Operands(qkv),
                                       .out = Operands(out),
                                       .kv = ViewKv(kv),
                                       .sinks = kv.sinks[0],
                                       .distance_bias = Floats(kv.distance_bias)}));
  }

  void Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state, Rows out) override {
    if (in.count == 0) return;
    const ConvolveArgs all = {
        Floats(in), Floats(args.weights), args.weights.count, args.bias[0],
        args.silu,  StatesOf(state),      Floats(out),        step_.Count(in.count)};
    step_.Add(gpu::Convolve(all));
    step_.Add(SaveLastInputs(all));
  }

  void Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state, Rows out) override {
    if (in.count == 0) return;
    SARDINE_CHECK(args.shape.key_dim <= kMaxScanKeyDim);
    step_.Add(gpu::Scan({Floats(in), Floats(gates), args.shape, args.rate[0], args.bias[0],
                         args.skip[0], StatesOf(state), Floats(out)}));
  }

  void Gate(Rows in, Rows gates, const GateArgs& args, Rows out) override {
    const Range columns = args.ColumnsOf(in);
    Record(gpu::Gate,
           {View(in), View(gates), args.kind, args.norm[0], columns, args.shift, args.scale,
            args.low, args.high, args.norm.empty() ? columns.size() : args.group, args.epsilon,
            args.norm_first, args.add, View(out)},
           out);
  }

  void GatherOutputs(Rows in, int first, Rows out) override {
    const Fixed<int32_t> indices = {output_rows_.offset + first * int64_t{sizeof(int32_t)}};
    Record(CopyRows, {View(in), indices, View(out)}, out);
  }

  void Pool(Rows in, Pooling pooling, Rows out) override {
    SARDINE_CHECK(out.count <= std::ssize(batch_->pooled));
    const Fixed<Range> runs = step_.StageFixed(batch_->pooled);
    Record(gpu::Pool, {View(in), runs, pooling == Pooling::kMax, View(out)}, out);
  }

  void Sample(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results) override {
    samples_.Record(logits, requests, results);
  }

  void Gather(Rows own, std::span<const Range> shares, Rows out) override {
    if (out.count > 0) group_.Gather({View(own), shares, View(out), step_.Count(out.count)}, step_);
  }

  void SendOn(Rows rows) override { group_.SendOn(View(rows), rows.count, step_); }

  void ReceiveFromBefore(Rows rows) override {
    group_.ReceiveFromBefore(View(rows), rows.count, step_);
  }

 private:
  // The batch's tables are staged for the first operation that needs them.
  DeviceStates StatesOf(const StateLayer& layer) {
    if (!states_) states_ = StageStates(*batch_, step_);
    DeviceStates states = *states_;
    states.pool = layer.cache->data;
    states.block_bytes = static_cast<int32_t>(layer.cache->page_bytes);
    states.tiles = layer.tiles;
    return states;
  }

  DeviceRows Operands(Rows rows) const { return ViewAs(operands_, rows); }

  template <typename Args>
  void Record(LaunchPtr (*operation)(const Args&), Args args, Rows rows) {
    if (rows.count == 0) return;
    args.rows = step_.Count(rows.count);
    step_.Add(operation(args));
  }

  const std::unique_ptr<Context> context_;
  const DType operands_;
  const int multiprocessors_;
  Transfer transfer_;
  DeviceWeights weights_;
  DeviceGroup group_;
  StepRunner step_;
  StepAttention attention_;
  StepProducts products_;
  StepExperts experts_;
  StepSamples samples_;
  absl::Status failure_;             // For the next step.
  std::vector<int32_t> overflowed_;  // At the last EndStep.

  // The step in hand.
  const Batch* batch_ = nullptr;
  Fixed<int32_t> positions_;
  std::vector<Fixed<int32_t>> row_pages_;  // By table.
  Fixed<int32_t> output_rows_;
  std::optional<DeviceStates> states_;
  std::vector<OverflowFlags> overflow_flags_;
};

}  // namespace

absl::StatusOr<OpenedGpu> OpenCuda(const CudaOptions& options, plan::PlanCache& plans) {
  if (options.operands == DType::kF32) {
    return Unsupported("dtype is f32, and a GPU holds weights in bf16 or f16");
  }
  ASSIGN_OR_RETURN(auto context, Context::Open(options.device, options.paths));
  const FastPaths paths = context->paths();
  auto backend = std::make_unique<CudaBackend>(std::move(context), options, plans);
  ASSIGN_OR_RETURN(const int64_t free_bytes, backend->AllocateScratch());
  return OpenedGpu{std::move(backend), free_bytes, paths};
}

}  // namespace sardine::kernels::gpu
