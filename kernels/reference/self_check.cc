#include "kernels/reference/self_check.h"

#include "base/status.h"
#include "kernels/reference/probe.h"
#include "kernels/reference/reference_backend.h"

namespace sardine::kernels::reference {
namespace {

absl::Status ProbeProducts(Probe& probe, DType operands, const SelfCheckSizes& sizes) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    if (operands != DType::kF32 && dtype != operands) continue;
    RETURN_IF_ERROR(probe.Products({std::string(NameOf(dtype)), dtype, sizes.rows, sizes.inputs}));
  }
  // Only a CPU has int16 products, and only a CPU has f32 operands.
  if (operands == DType::kF32) {
    RETURN_IF_ERROR(
        probe.Products({"int16", DType::kBf16, sizes.rows, sizes.inputs, Quantization::kInt16}));
  }
  for (const Coding& coding : sizes.codings) {
    RETURN_IF_ERROR(
        probe.Products({.name = Cat("codes of ", coding.bits, " bits"),
                        .dtype = operands,
                        .rows = sizes.rows,
                        .inputs = sizes.inputs,
                        .coding = coding,
                        .fp8_products = sizes.fp8_products && coding.takes_fp8_products()}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Result>> ProbeAll(Backend& backend, DType operands,
                                             const SelfCheckSizes& sizes) {
  Probe probe(backend, operands);
  RETURN_IF_ERROR(ProbeProducts(probe, operands, sizes));
  AttentionCase attention = {{}, sizes.group, sizes.head_dim, sizes.latent, sizes.queries, 150};
  for (const DType dtype : sizes.kv_types) {
    attention.kv_type = dtype;
    RETURN_IF_ERROR(probe.Attention(attention));
  }
  if (!sizes.kv_types.empty()) {
    attention.queries = 3;
    attention.window = 20;
    attention.picture = true;
    RETURN_IF_ERROR(probe.Attention(attention));
  }
  RETURN_IF_ERROR(probe.Adapters());
  if (sizes.latent > 0) RETURN_IF_ERROR(probe.ProductsByHead());
  RETURN_IF_ERROR(probe.NormAndSample(sizes.inputs));
  RETURN_IF_ERROR(probe.ActivationsAndLayerNorm());
  RETURN_IF_ERROR(probe.MixtureOfExperts({.chosen = 2}, {5}));
  RETURN_IF_ERROR(probe.Gates());
  for (const ScanShape& shape : sizes.scans) RETURN_IF_ERROR(probe.Recurrence(shape));
  RETURN_IF_ERROR(probe.MixtureOfExperts({.chosen = 2, .sigmoid = true, .groups = 2}, {5}));
  RETURN_IF_ERROR(probe.EmbedDraws());
  return probe.results();
}

absl::Status CheckAgainstReference(Backend& backend, const SelfCheckSizes& sizes) {
  const DType operands = backend.OperandType();
  ASSIGN_OR_RETURN(const std::vector<Result> got, ProbeAll(backend, operands, sizes));
  SelfCheckSizes once = sizes;
  once.rows.resize(1);
  ASSIGN_OR_RETURN(const auto want, ProbeAll(*MakeReferenceBackend(), operands, once));
  for (size_t i = 0; i < want.size(); ++i) {
    RETURN_IF_ERROR(Compare(got[i], want[i], 1, "the reference"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfCheck(Backend& backend, const SelfCheckSizes& sizes) {
  absl::Status status = CheckAgainstReference(backend, sizes);
  if (absl::IsUnimplemented(status)) return status;
  return Annotate(status, Cat("self-check of ", backend.Name()));
}

}  // namespace sardine::kernels::reference
