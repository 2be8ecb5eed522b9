#include "kernels/plan/problem.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/dtype.h"

namespace sardine::kernels::plan {
namespace {

constexpr std::array kInputTypes = {DType::kF32, DType::kF16, DType::kBf16, DType::kF8E4M3,
                                    DType::kF8E5M2};

// Explain takes a tensor without its data.
absl::Status CheckArgument(const char* name, const Tensor& tensor, Check check) {
  return check == Check::kShapesAndMask && tensor.data.empty() ? CheckShape(name, tensor.shape)
                                                               : CheckTensor(name, tensor);
}

int64_t HeadsOf(const Tensor& tensor) { return tensor.shape[tensor.shape.size() - 2]; }

absl::StatusOr<Operand> ReadOperand(const char* name, const Tensor& tensor, DType dtype,
                                    Check check) {
  if (tensor.absent()) return Invalid(name, " is missing");
  RETURN_IF_ERROR(CheckType(name, tensor.dtype, kInputTypes));
  if (tensor.dtype != dtype) {
    return Invalid(name, " is ", NameOf(tensor.dtype), ", and q is ", NameOf(dtype));
  }
  RETURN_IF_ERROR(CheckShape(name, tensor.shape));
  const Shape& shape = tensor.shape;
  if (shape.size() < 3 || HeadsOf(tensor) < 1 || HeadsOf(tensor) > kMaxHeads || shape.back() < 1 ||
      shape.back() > kMaxHeadSize) {
    return Invalid(name, " has the shape ", ShapeText(shape),
                   ", and must be [tokens, heads, size] or [batch, ..., heads, size], with 1 to ",
                   kMaxHeads, " heads of size 1 to ", kMaxHeadSize);
  }
  if (check == Check::kShapesAndMask && tensor.data.empty()) return Operand();
  ASSIGN_OR_RETURN(const HeadStrides strides, CheckHeads(name, tensor));
  return Operand{tensor.data.data(), strides};
}

absl::Status ExpectShape(const char* name, const Tensor& tensor, const Shape& wanted,
                         const char* why) {
  if (tensor.shape == wanted) return absl::OkStatus();
  return Invalid(name, " has the shape ", ShapeText(tensor.shape), ", and must be ",
                 ShapeText(wanted), " to agree with ", why);
}

Shape WithLast(Shape shape, int64_t size) {
  shape.back() = size;
  return shape;
}

absl::Status ReadOperands(const AttentionInputs& in, Check check, Problem& problem) {
  ASSIGN_OR_RETURN(problem.q, ReadOperand("q", in.q, in.q.dtype, check));
  ASSIGN_OR_RETURN(problem.k, ReadOperand("k", in.k, in.q.dtype, check));
  ASSIGN_OR_RETURN(problem.v, ReadOperand("v", in.v, in.q.dtype, check));
  problem.heads = static_cast<int32_t>(HeadsOf(in.q));
  problem.kv_heads = static_cast<int32_t>(HeadsOf(in.k));
  problem.head_dim = static_cast<int32_t>(in.q.shape.back());
  problem.value_dim = static_cast<int32_t>(in.v.shape.back());
  RETURN_IF_ERROR(ExpectShape("k", in.k, WithLast(in.k.shape, problem.head_dim), "q's head size"));
  RETURN_IF_ERROR(ExpectShape("v", in.v, WithLast(in.k.shape, problem.value_dim), "k"));
  if (problem.heads % problem.kv_heads != 0) {
    return Invalid("k has ", problem.kv_heads, " heads, which does not divide q's ", problem.heads);
  }
  problem.output_dtype = in.output_dtype.value_or(IsFp8(in.q.dtype) ? DType::kBf16 : in.q.dtype);
  return CheckType("output_dtype", problem.output_dtype, kFloatTypes);
}

absl::Status ReadAdditionalKeys(const AttentionInputs& in, Check check, Problem& problem) {
  if (in.additional_k.absent() && in.additional_v.absent()) return absl::OkStatus();
  if (in.mask.neighborhood.empty()) return Invalid("additional_k needs mask.neighborhood");
  ASSIGN_OR_RETURN(problem.additional_k,
                   ReadOperand("additional_k", in.additional_k, in.q.dtype, check));
  ASSIGN_OR_RETURN(problem.additional_v,
                   ReadOperand("additional_v", in.additional_v, in.q.dtype, check));
  const int64_t batch = problem.placement.count();
  const int64_t count = in.additional_k.shape[1];
  const Shape shape = {batch, count, problem.kv_heads, problem.head_dim};
  RETURN_IF_ERROR(ExpectShape("additional_k", in.additional_k, shape, "k"));
  RETURN_IF_ERROR(ExpectShape("additional_v", in.additional_v, WithLast(shape, problem.value_dim),
                              "v and additional_k"));
  if (problem.placement.key_rows + batch * count > kMaxLength) {
    return Invalid("additional_k and k together overflow the limit of ", kMaxLength, " rows");
  }
  problem.key.pattern.additional_keys = static_cast<int32_t>(count);
  return absl::OkStatus();
}

absl::Status ReadPerHead(const char* name, const Tensor& tensor, const Shape& wanted, Check check,
                         PerHead& out) {
  if (tensor.absent()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckType(name, tensor.dtype, std::array{DType::kF32}));
  if (tensor.device != Device::kCpu) return Invalid(name, " must be in host memory");
  RETURN_IF_ERROR(CheckArgument(name, tensor, check));
  ASSIGN_OR_RETURN(const Shape strides,
                   BroadcastStrides(name, tensor.shape, wanted, "[sequences, heads]"));
  const std::span values(reinterpret_cast<const float*>(tensor.data.data()),
                         tensor.data.size() / sizeof(float));
  // A sink of -inf is no sink.
  const bool is_sink = std::string_view(name) == "sinks";
  for (const float value : values) {
    if (std::isfinite(value) || (is_sink && value < 0)) continue;
    return Invalid(name, " must be finite, and holds ", value);
  }
  out = {values.data(), strides[0], strides[1]};
  return absl::OkStatus();
}

absl::Status ReadBias(const Tensor& bias, Check check, Problem& problem) {
  if (bias.absent()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckType("bias", bias.dtype, kFloatTypes));
  RETURN_IF_ERROR(CheckArgument("bias", bias, check));
  ASSIGN_OR_RETURN(const Shape strides, ScoreStrides("bias", bias.shape, problem));
  const int size = SizeOf(bias.dtype);
  problem.terms.bias = {bias.data.data(),  bias.dtype,        strides[0] * size,
                        strides[1] * size, strides[2] * size, strides[3] * size};
  return absl::OkStatus();
}

absl::Status ReadTerms(const AttentionInputs& in, Check check, Problem& problem) {
  Terms& terms = problem.terms;
  terms.scale = in.scale.value_or(static_cast<float>(1 / std::sqrt(problem.head_dim)));
  if (!std::isfinite(terms.scale)) return Invalid("scale must be finite, not ", terms.scale);
  terms.softcap = in.softcap;
  if (in.softcap != 0 && !(in.softcap >= 1e-6F && in.softcap <= 1e6F)) {
    return Invalid("softcap must be 0 for none, or from 1e-6 to 1e6, not ", in.softcap);
  }
  const float rate = in.dropout.rate;
  if (!(rate >= 0 && rate < 1)) {
    return Invalid("dropout.rate must be at least 0 and below 1, not ", rate);
  }
  terms.dropout = {in.dropout.seed, in.dropout.offset,
                   static_cast<uint32_t>(std::lround(rate * 65536))};
  terms.kept_scale = 1 / (1 - rate);

  const Shape by_head = {problem.placement.count(), problem.heads};
  const Shape by_kv_head = {problem.placement.count(), problem.kv_heads};
  RETURN_IF_ERROR(ReadPerHead("alibi_slopes", in.alibi_slopes, by_head, check, terms.slopes));
  RETURN_IF_ERROR(ReadPerHead("sinks", in.sinks, by_head, check, terms.sinks));
  RETURN_IF_ERROR(ReadPerHead("q_scale", in.q_scale, by_kv_head, check, terms.q_scale));
  RETURN_IF_ERROR(ReadPerHead("k_scale", in.k_scale, by_kv_head, check, terms.k_scale));
  RETURN_IF_ERROR(ReadPerHead("v_scale", in.v_scale, by_kv_head, check, terms.v_scale));
  return ReadBias(in.bias, check, problem);
}

}  // namespace

Shape Problem::OutputShape() const { return WithLast(inputs->q.shape, value_dim); }

Shape Problem::LseShape() const { return {inputs->q.shape.begin(), inputs->q.shape.end() - 1}; }

absl::StatusOr<Shape> ScoreStrides(std::string_view name, const Shape& shape,
                                   const Problem& problem) {
  const Placement& placement = problem.placement;
  int64_t keys = placement.longest_keys + problem.key.pattern.additional_keys;
  // Padded keys may have a column for each row of their slot.
  if (!shape.empty() && shape.back() == placement.key_slot) keys = std::max(keys, shape.back());
  return BroadcastStrides(name, shape,
                          {placement.count(), problem.heads, placement.longest_queries, keys},
                          "[sequences, heads, longest queries, longest keys]");
}

absl::StatusOr<Problem> MakeProblem(const AttentionInputs& inputs, Check check) {
  Problem problem = {.inputs = &inputs};
  RETURN_IF_ERROR(ReadOperands(inputs, check, problem));
  ASSIGN_OR_RETURN(problem.placement, Place(inputs.layout, inputs.q.shape, inputs.k.shape));
  RETURN_IF_ERROR(ReadMask(inputs.mask, problem));
  RETURN_IF_ERROR(ReadAdditionalKeys(inputs, check, problem));
  RETURN_IF_ERROR(ReadTerms(inputs, check, problem));
  return problem;
}

}  // namespace sardine::kernels::plan
