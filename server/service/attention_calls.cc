#include "server/service/attention_calls.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/attention/mask_matrix.h"
#include "kernels/plan/problem.h"

namespace sardine::service {
namespace {

std::array<std::pair<const char*, Tensor*>, 3> OperandsOf(AttentionInputs& inputs) {
  return {{{"q", &inputs.q}, {"k", &inputs.k}, {"v", &inputs.v}}};
}

// The shape of a padded operand, with the rows that one row may leave out.
absl::StatusOr<kernels::plan::Shape> PaddedShape(const char* name, kernels::plan::Shape shape,
                                                 const Pack& pack) {
  RETURN_IF_ERROR(kernels::plan::CheckShape(name, shape));
  const std::string given = kernels::plan::ShapeText(shape);
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  if (shape.size() == 4 && shape[0] == pack.rows() && shape[1] == pack.width()) return shape;
  return Invalid(name, " has the shape ", given, ", and pack needs [", pack.rows(), ", ",
                 pack.width(), ", heads, size]");
}

// The inputs of the library's own call, with the memory that they need beyond the client's.
class PackedInputs {
 public:
  explicit PackedInputs(AttentionInputs inputs) : inputs_(std::move(inputs)) {}
  PackedInputs(const PackedInputs&) = delete;

  const AttentionInputs& get() const { return inputs_; }

  absl::Status Prepare(const AttendCall& call, kernels::plan::Check check) {
    if (call.pack) RETURN_IF_ERROR(Unpad(*call.pack, check));
    if (!call.alibi) return absl::OkStatus();
    if (!inputs_.alibi_slopes.absent()) return Invalid("alibi and alibi_slopes cannot both be set");
    const kernels::plan::Shape& q = inputs_.q.shape;
    const int64_t heads =
        q.size() < 2 ? 1 : std::clamp<int64_t>(q[q.size() - 2], 1, kernels::plan::kMaxHeads);
    slopes_ = AlibiSlopes(static_cast<int>(heads));
    inputs_.alibi_slopes = {DType::kF32, {heads}, std::as_bytes(std::span(slopes_))};
    return absl::OkStatus();
  }

 private:
  absl::Status Unpad(const Pack& pack, kernels::plan::Check check) {
    if (inputs_.layout != Layout() || !inputs_.additional_k.absent() || inputs_.mask.tiles) {
      return Invalid(
          "pack goes with no cu_seqlens, key_lengths, key_starts, pages, additional_k or "
          "mask.tiles");
    }
    inputs_.layout.cu_seqlens_q = pack.cu_seqlens();
    for (const auto& [name, tensor] : OperandsOf(inputs_)) {
      if (tensor->absent()) return Invalid(name, " is missing");
      if (check == kernels::plan::Check::kAll || !tensor->data.empty())
        RETURN_IF_ERROR(kernels::plan::CheckTensor(name, *tensor));
      ASSIGN_OR_RETURN(tensor->shape, PaddedShape(name, tensor->shape, pack));
      if (check == kernels::plan::Check::kShapesAndMask) {
        *tensor = {tensor->dtype, {pack.tokens(), tensor->shape[2], tensor->shape[3]}};
        continue;
      }
      ASSIGN_OR_RETURN(HostTensor packed, pack.Unpad(*tensor));
      *tensor = unpadded_.emplace_back(std::move(packed)).View();
    }
    return absl::OkStatus();
  }

  AttentionInputs inputs_;
  std::vector<HostTensor> unpadded_;
  std::vector<float> slopes_;
};

// Padding sees nothing, so its lse is -inf.
absl::Status PadBack(const Pack& pack, const kernels::plan::Shape& q, AttentionResult& result) {
  const int64_t heads = result.output.shape[1];
  const int64_t head_bytes =
      std::max<int64_t>(result.output.shape[2] * SizeOf(result.output.dtype), sizeof(float));
  const int64_t bytes = int64_t{pack.rows()} * pack.width() * heads * head_bytes;
  if (bytes > kServedAttentionLimits.result_bytes) {
    return Exhausted("the padded output or lse would take ", bytes, " bytes, and the limit is ",
                     kServedAttentionLimits.result_bytes);
  }
  ASSIGN_OR_RETURN(result.output, pack.Pad(result.output.View()));
  ASSIGN_OR_RETURN(result.lse, pack.Pad(result.lse.View()));
  auto* lse = reinterpret_cast<float*>(result.lse.data.data());
  int64_t next = 0;
  for (const int64_t index : pack.Indices()) {
    std::fill(lse + next * heads, lse + index * heads, -INFINITY);
    next = index + 1;
  }
  std::fill(lse + next * heads, lse + kernels::plan::ElementsOf(result.lse.shape), -INFINITY);
  for (kernels::plan::Shape* shape : {&result.output.shape, &result.lse.shape}) {
    if (q.size() == 3) shape->erase(shape->begin());
  }
  return absl::OkStatus();
}

// The rows that the call speaks of, when its tensors do not say.
std::pair<kernels::plan::Shape, kernels::plan::Shape> RowsOf(const AttendCall& call) {
  if (call.pack) {
    const kernels::plan::Shape rows = {call.pack->rows(), call.pack->width()};
    return {rows, rows};
  }
  const Layout& layout = call.inputs.layout;
  kernels::plan::Shape queries = {
      layout.cu_seqlens_q.empty() ? 1 : std::max(0, layout.cu_seqlens_q.back())};
  if (layout.cu_seqlens_q.empty()) {
    for (const NeighborhoodAxis& axis : call.inputs.mask.neighborhood)
      queries.push_back(axis.extent);
  }
  return {queries, layout.cu_seqlens_k.empty()
                       ? queries
                       : kernels::plan::Shape{std::max(0, layout.cu_seqlens_k.back())}};
}

absl::StatusOr<AttentionInputs> WithShapes(const AttendCall& call) {
  AttentionInputs inputs = call.inputs;
  auto [queries, keys] = RowsOf(call);
  if (inputs.q.absent()) {
    if (!call.pack && inputs.layout.cu_seqlens_q.empty() && inputs.mask.neighborhood.empty()) {
      return Invalid(
          "q has no shape, and there is no pack, cu_seqlens_q or neighborhood to give one");
    }
    queries.insert(queries.end(), {1, 64});
    inputs.q.shape = queries;
  }
  if (inputs.k.absent()) {
    inputs.k = {inputs.q.dtype, inputs.q.shape};
    if (!inputs.layout.cu_seqlens_k.empty() && inputs.q.shape.size() >= 2) {
      keys.insert(keys.end(), inputs.q.shape.end() - 2, inputs.q.shape.end());
      inputs.k.shape = keys;
    }
  }
  if (inputs.v.absent()) inputs.v = {inputs.k.dtype, inputs.k.shape};

  const kernels::plan::Shape& q = inputs.q.shape;
  RETURN_IF_ERROR(kernels::plan::CheckShape("q", q));
  const int64_t tokens =
      q.size() < 2 ? 0 : kernels::plan::ElementsOf(std::span(q).first(q.size() - 2));
  if (tokens <= kMaxExplainedTokens) return inputs;
  return Exhausted("there are ", tokens, " queries to explain, and the limit is ",
                   kMaxExplainedTokens);
}

}  // namespace

absl::StatusOr<AttentionResult> Answer(Attention& attention, const AttendCall& call,
                                       const Proceed& proceed) {
  std::vector<PartialResult> parts = call.merge_with;
  const AttentionInputs& given = call.inputs;
  AttentionResult own;
  if (parts.empty() || !given.q.absent() || !given.k.absent() || !given.v.absent()) {
    PackedInputs inputs(given);
    RETURN_IF_ERROR(inputs.Prepare(call, kernels::plan::Check::kAll));
    ASSIGN_OR_RETURN(own, attention.Attend(inputs.get(), proceed));
    if (call.pack) RETURN_IF_ERROR(PadBack(*call.pack, given.q.shape, own));
    if (parts.empty()) return own;
    parts.push_back({own.output.View(), own.lse.View()});
  }
  const std::optional<DType> dtype =
      own.output.shape.empty() ? given.output_dtype : own.output.dtype;
  absl::StatusOr<AttentionResult> merged = Merge(parts, dtype);
  return merged.ok() ? std::move(merged)
                     : Annotate(merged.status(), "merge_with, and then this call's own result");
}

absl::StatusOr<ExplainResult> Answer(Attention& attention, const ExplainCall& question) {
  const AttendCall& call = question.call;
  ASSIGN_OR_RETURN(AttentionInputs shaped, WithShapes(call));
  PackedInputs inputs(std::move(shaped));
  RETURN_IF_ERROR(inputs.Prepare(call, kernels::plan::Check::kShapesAndMask));
  ExplainResult result;
  ASSIGN_OR_RETURN(result.explanation, attention.Explain(inputs.get(), question.gpu));
  const kernels::attention::MaskMatrix matrix = {inputs.get(), call.pack ? &*call.pack : nullptr,
                                                 kServedAttentionLimits};
  if (question.dense) {
    ASSIGN_OR_RETURN(result.dense, ExportDense(matrix, *question.dense));
  }
  if (question.tiles) {
    ASSIGN_OR_RETURN(result.tiles, ExportTiles(matrix, *question.tiles));
  }
  return result;
}

}  // namespace sardine::service
