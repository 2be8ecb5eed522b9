// A call gathers its keys and values into pages and its queries into rows, whatever their layout,
// so that the kernel reads them as it reads a model's. The output is scattered back.
#include "kernels/cuda/gpu_attention.h"

#include <deque>
#include <numeric>

#include "base/status.h"
#include "kernels/cuda/attention_general.h"
#include "kernels/cuda/staging.h"
#include "kernels/cuda/transfer.h"

namespace sardine::kernels::gpu {
namespace {

// Where each sequence's rows go.
struct Slots {
  std::vector<AttentionWork> sequences;
  std::vector<int32_t> query_rows;
  std::vector<int32_t> key_rows;  // Each sequence starts a page.
};

Slots SlotsOf(const plan::Job& job) {
  const plan::Problem& problem = job.problem;
  const int64_t places = std::ssize(job.plan.key_order);
  Slots slots;
  for (int32_t b = 0; b < problem.placement.count(); ++b) {
    const plan::SequenceRows& rows = problem.placement.sequences[b];
    const size_t first = slots.key_rows.size();
    slots.sequences.push_back({.row = rows.first_query,
                               .position = problem.OffsetOf(b),
                               .queries = rows.queries,
                               .key_length = problem.KeysOf(b),
                               .first_page = static_cast<int32_t>(first / kPageTokens)});
    if (rows.queries == 0) continue;
    for (int32_t place = 0; place < rows.queries; ++place) {
      slots.query_rows.push_back(rows.first_query + job.plan.QueryAt(place));
    }
    for (int32_t place = 0; place < std::max<int64_t>(places, problem.KeysOf(b)); ++place) {
      const int32_t key = job.plan.KeyAt(place);
      slots.key_rows.push_back(key < 0 ? -1 : problem.KeyRow(b, key));
    }
    slots.key_rows.resize(first + GpuKeySlots(problem, job.plan, b), -1);
  }
  return slots;
}

// One job. After a failure it does nothing more, and Run gives the first error.
class Call {
 public:
  Call(const plan::Job& job, Context& context, Transfer& transfer, std::deque<Buffer>& buffers)
      : job_(job),
        problem_(job.problem),
        in_(*problem_.inputs),
        dim_(KernelDim(std::max(problem_.head_dim, problem_.value_dim))),
        context_(context),
        transfer_(transfer),
        buffers_(buffers) {}

  absl::Status Run() {
    std::byte* output = Room(job_.output);
    float* lse = reinterpret_cast<float*>(Room(job_.lse));
    FillUnusedRows(output, lse);
    if (job_.grid.size() > 0) Attend(output, lse);
    Download(output, job_.output);
    Download(reinterpret_cast<std::byte*>(lse), job_.lse);
    status_.Update(context_.Wait());
    return status_;
  }

 private:
  // Device memory for this call. The buffers are kept for the next.
  std::byte* Take(int64_t bytes) {
    if (!status_.ok() || bytes == 0) return nullptr;
    if (taken_ == buffers_.size()) buffers_.emplace_back(Place::kDevice);
    Buffer& buffer = buffers_[taken_++];
    status_ = buffer.Reserve(context_, bytes);
    return buffer.data();
  }

  std::byte* Upload(std::span<const std::byte> bytes) {
    std::byte* copy = Take(std::ssize(bytes));
    if (status_.ok()) status_ = transfer_.SendBytes(bytes, copy);
    return copy;
  }

  template <typename T>
  const T* Upload(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(Upload(std::as_bytes(std::span(values))));
  }

  std::byte* OnDevice(const Tensor& tensor) {
    if (tensor.device == Device::kCuda) return const_cast<std::byte*>(tensor.data.data());
    return Upload(tensor.data);
  }

  std::byte* Room(const MutableTensor& result) {
    return result.device == Device::kCuda ? result.data.data() : Take(std::ssize(result.data));
  }

  void Download(const std::byte* from, const MutableTensor& result) {
    if (status_.ok() && result.device == Device::kCpu)
      status_ = transfer_.ReceiveBytes(from, result.data);
  }

  void Enqueue(const LaunchPtr& launch, const StepData& step = {}) {
    if (status_.ok())
      status_ =
          context_.Call("attending", [&] { return launch->Enqueue(step, context_.stream()); });
  }

  void FillUnusedRows(std::byte* output, float* lse) {
    const int64_t used = int64_t{problem_.placement.UsedQueryRows()} * problem_.heads;
    const int64_t unused = int64_t{problem_.placement.query_rows} * problem_.heads - used;
    if (!status_.ok() || unused == 0) return;
    const int64_t bytes = problem_.value_dim * sizeof(uint16_t);
    status_ = context_.Call("clearing memory", [&] {
      return cudaMemsetAsync(output + used * bytes, 0, unused * bytes, context_.stream());
    });
    if (lse == nullptr) return;
    const std::vector<float> empty(unused, -INFINITY);
    status_.Update(transfer_.SendBytes(std::as_bytes(std::span(empty)),
                                       reinterpret_cast<std::byte*>(lse + used)));
  }

  static uint16_t* Halves(std::byte* data) { return reinterpret_cast<uint16_t*>(data); }

  // With no tensor yet.
  StagingArgs QueryStaging(const Slots& slots) {
    const int64_t pitch = int64_t{problem_.heads} * dim_;
    return {.tensor_rows = problem_.placement.query_rows,
            .heads = problem_.heads,
            .page_stride = kPageTokens * pitch,
            .head_stride = dim_,
            .slot_stride = pitch,
            .dim = dim_,
            .rows = Upload(slots.query_rows),
            .slots = std::ssize(slots.query_rows)};
  }

  DeviceRows StagedRows(DType dtype) {
    const int32_t width = problem_.heads * dim_;
    return {Take(int64_t{problem_.placement.UsedQueryRows()} * width * sizeof(uint16_t)), width,
            dtype};
  }

  DeviceKv StageKeysAndValues(const Slots& slots) {
    const int32_t page_size = problem_.kv_heads * 2 * kPageTokens * dim_;
    const int64_t pages = std::ssize(slots.key_rows) / kPageTokens;
    // Even with no key there is a page, since a copy that is switched off still names an address.
    uint16_t* pool = Halves(Take(std::max<int64_t>(pages, 1) * page_size * sizeof(uint16_t)));
    const int32_t* rows = Upload(slots.key_rows);
    for (const bool values : {false, true}) {
      const StagingArgs args = {
          .tensor = Halves(OnDevice(values ? in_.v : in_.k)),
          .additional = Halves(OnDevice(values ? in_.additional_v : in_.additional_k)),
          .strides = (values ? problem_.v : problem_.k).strides,
          .additional_strides = (values ? problem_.additional_v : problem_.additional_k).strides,
          .tensor_rows = problem_.placement.key_rows,
          .heads = problem_.kv_heads,
          .size = values ? problem_.value_dim : problem_.head_dim,
          .staged = values && pool != nullptr ? pool + kPageTokens * dim_ : pool,
          .page_stride = page_size,
          .head_stride = 2 * kPageTokens * dim_,
          .slot_stride = dim_,
          .dim = dim_,
          .rows = rows,
          .slots = pages * kPageTokens};
      Enqueue(Stage(args, context_.multiprocessors()));
    }
    return {pool, page_size, problem_.kv_heads, dim_, in_.q.dtype};
  }

  void Attend(std::byte* output, float* lse) {
    const Slots slots = SlotsOf(job_);
    const AttentionArgs args = {
        .queries = StagedRows(in_.q.dtype),
        .out = StagedRows(problem_.output_dtype),
        .kv = StageKeysAndValues(slots),
        .group = job_.grid.group,
        .mask = problem_.key.mask,
        .plan = {Upload(job_.plan.tiles), Upload(job_.plan.runs), job_.grid.tiles},
        .lse = lse};
    StagingArgs staging = QueryStaging(slots);
    staging.tensor = Halves(OnDevice(in_.q));
    staging.strides = problem_.q.strides;
    staging.size = problem_.head_dim;
    staging.staged = Halves(args.queries.data);
    Enqueue(Stage(staging, context_.multiprocessors()));

    std::vector<int32_t> pages(slots.key_rows.size() / kPageTokens);
    std::iota(pages.begin(), pages.end(), 0);
    job_.variant == plan::Variant::kPlain ? RunPlain(args, slots, pages)
                                          : RunGeneral(args, slots, pages);

    staging.tensor = Halves(output);
    const int64_t head_bytes = problem_.value_dim * sizeof(uint16_t);
    staging.strides = {.head = head_bytes, .row = problem_.heads * head_bytes};
    staging.size = problem_.value_dim;
    staging.staged = Halves(args.out.data);
    Enqueue(Unstage(staging, context_.multiprocessors()));
  }

  // As a step of a model that has only prefill.
  void RunPlain(AttentionArgs args, const Slots& slots, const std::vector<int32_t>& pages) {
    const AttentionStep lists = {.pages = {BytesIn(slots.sequences)}};
    std::vector<std::byte> varying;
    for (const auto bytes :
         {std::as_bytes(std::span(slots.sequences)), std::as_bytes(std::span(pages))}) {
      varying.insert(varying.end(), bytes.begin(), bytes.end());
    }
    const int multiprocessors = context_.multiprocessors();
    args.scale = problem_.terms.scale * std::numbers::log2e_v<float>;
    args.step = {0};
    args.totals =
        reinterpret_cast<float*>(Take(kTotalsPerMultiprocessor * multiprocessors * sizeof(float)));
    const StepData step = {Upload(std::as_bytes(std::span(&lists, 1))), Upload(varying)};
    Enqueue(gpu::Attend(args, multiprocessors), step);
  }

  void RunGeneral(const AttentionArgs& common, const Slots& slots,
                  const std::vector<int32_t>& pages) {
    plan::Terms terms = problem_.terms;
    terms.bias.data = OnDevice(in_.bias);
    for (const auto& [term, tensor] :
         {std::pair(&terms.slopes, &in_.alibi_slopes), std::pair(&terms.sinks, &in_.sinks),
          std::pair(&terms.q_scale, &in_.q_scale), std::pair(&terms.k_scale, &in_.k_scale),
          std::pair(&terms.v_scale, &in_.v_scale)}) {
      term->data = reinterpret_cast<const float*>(OnDevice(*tensor));
    }
    const plan::Plan& plan = job_.plan;
    Enqueue(gpu::AttendGeneral({common, job_.grid, problem_.heads, terms, Upload(slots.sequences),
                                Upload(pages), Upload(plan.cells), Upload(plan.query_order),
                                Upload(plan.key_order)}));
  }

  const plan::Job& job_;
  const plan::Problem& problem_;
  const AttentionInputs& in_;
  const int32_t dim_;
  Context& context_;
  Transfer& transfer_;
  std::deque<Buffer>& buffers_;
  size_t taken_ = 0;
  absl::Status status_;
};

class CudaAttention final : public GpuAttention {
 public:
  explicit CudaAttention(std::unique_ptr<Context> context)
      : context_(std::move(context)), transfer_(*context_) {}

  int architecture() const override { return context_->architecture(); }

  absl::Status Run(const plan::Job& job) override {
    if (job.proceed && !job.proceed()) return absl::CancelledError();
    if (const std::optional<void*> stream = job.problem.inputs->stream) {
      context_->Borrow(static_cast<cudaStream_t>(*stream));
    }
    const absl::Status status = Call(job, *context_, transfer_, buffers_).Run();
    context_->GiveBack();
    if (!status.ok()) buffers_.clear();  // Memory may be what is short.
    return status;
  }

 private:
  const std::unique_ptr<Context> context_;
  Transfer transfer_;
  std::deque<Buffer> buffers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GpuAttention>> OpenGpuAttention() {
  ASSIGN_OR_RETURN(auto context, Context::Open());
  return std::make_unique<CudaAttention>(std::move(context));
}

}  // namespace sardine::kernels::gpu
