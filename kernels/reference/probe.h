// Small cases of each operation, with made-up inputs, for comparing one backend with another.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/backend.h"

namespace sardine::kernels::reference {

struct Result {
  std::string operation;
  std::vector<float> values;
  // A value may be this far from the exact one, and `relative` of its size more.
  float tolerance = 0;
  float relative = 0;
  std::vector<std::vector<float>> last_rows;  // Again, each in a smaller batch.

  std::vector<float>& Next() { return values.empty() ? values : last_rows.emplace_back(); }
};

// Holds `got` to `slack` times the tolerance, and its last rows to their bits in the whole batch.
// `peer` is what the error calls the source of `want`.
absl::Status Compare(const Result& got, const Result& want, float slack, std::string_view peer);

struct LinearCase {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int> rows;  // The most first. One row is tried too.
  int inputs = 0;
  Quantization quantization = Quantization::kNone;
  std::optional<Coding> coding;  // Gated weights in one have an order, where they may.
  bool gated = false;
  bool narrow = false;        // Whether the outputs have the operand type.
  bool fp8_products = false;  // Whether a backend may use that arithmetic for it.
};

struct AttentionCase {
  DType kv_type = DType::kF32;
  int group = 0;  // Query heads to a KV head.
  int head_dim = 0;
  int latent = 0;
  int queries = 0;
  int window = 0;
  float softcap = 0;
  bool sinks = false;
  bool picture = false;
};

// Runs cases on one backend. Inputs are rounded to `operands`, the type of the backend on trial, so
// that it and its peer start from the same numbers if they are given the same cases in order.
class Probe {
 public:
  Probe(Backend& backend, DType operands)
      : backend_(backend), own_(backend.OperandType()), operands_(operands) {}

  const std::vector<Result>& results() const { return results_; }

  absl::StatusOr<Owned<Matrix>> Linear(const LinearCase& linear);
  // That with a gate and without, and then the matrix as a table of embeddings.
  absl::Status Products(LinearCase linear);
  // Two adapters in their two forms, with a row of the base between them.
  absl::Status Adapters();
  absl::Status ProductsByHead();
  // Caches more keys than a split has, and attends from the last few as a chunk and from the last
  // as a decode.
  absl::Status Attention(const AttentionCase& attention);
  absl::Status NormAndSample(int least_width);
  // Embeds the draws of the step before, which a backend that runs ahead has not given out yet.
  absl::Status EmbedDraws();
  absl::Status ActivationsAndLayerNorm();
  // `counts` are as a LinearCase's rows.
  absl::Status MixtureOfExperts(const Routing& routing, const std::vector<int>& counts);
  absl::Status Gates();
  // A chunk from zero, and then its last row again, from the state that was saved before that.
  absl::Status Recurrence(const ScanShape& shape);
  // Operations that each read and overwrite what the last ones used, in a plain step and in two
  // decodes. Errors grow along it, so only its bits can be compared.
  absl::Status Chain();

 private:
  absl::StatusOr<Owned<Rows>> Random(int count, int width, DType dtype, float scale = 1);
  absl::Status Step(const Batch& batch, const std::function<void()>& operations,
                    std::span<const AttentionSpec> attentions = {});

  Backend& backend_;
  const DType own_;
  const DType operands_;
  uint64_t seed_ = 0;
  std::vector<Result> results_;
};

}  // namespace sardine::kernels::reference
