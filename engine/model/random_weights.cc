#include "engine/model/random_weights.h"

#include "kernels/base/status.h"
#include "kernels/synthetic.h"

namespace sardine {

absl::StatusOr<ModelWeights> RandomWeights(const ModelConfig& config, DType dtype,
                                                    Backend& backend) {
  const ModelConfig& c = config;
  uint64_t seed = 0;
  absl::Status status;
  const auto matrix = [&](int outputs, int inputs, bool biased,
                          bool gated = false) -> const Matrix* {
    const auto loaded =
        backend.LoadMatrix(RandomMatrix(outputs, inputs, dtype, biased, gated, ++seed));
    status.Update(loaded.status());
    return loaded.value_or(nullptr);
  };
  const auto norm = [&](int size) {
    const auto loaded = Upload(backend, RandomFloats(size, ++seed, 2));
    status.Update(loaded.status());
    return loaded.value_or(Rows());
  };
  ModelWeights weights = {.embedding = matrix(c.vocabulary, c.hidden, false),
                            .final_norm = norm(c.hidden)};
  weights.head = c.tied_head ? weights.embedding : matrix(c.vocabulary, c.hidden, false);
  while (status.ok() && std::ssize(weights.layers) < c.layers) {
    weights.layers.push_back(
        {norm(c.hidden), matrix((c.heads + 2 * c.kv_heads) * c.head_dim, c.hidden, c.qkv_bias),
         c.qk_norm ? norm(c.head_dim) : Rows(), c.qk_norm ? norm(c.head_dim) : Rows(),
         matrix(c.hidden, c.heads * c.head_dim, c.output_bias), norm(c.hidden),
         matrix(c.intermediate, c.hidden, c.mlp_bias, /*gated=*/true),
         matrix(c.hidden, c.intermediate, c.mlp_bias)});
  }
  RETURN_IF_ERROR(status);
  return weights;
}

}  // namespace sardine
