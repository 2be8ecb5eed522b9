#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "kernels/base/status.h"
#include "kernels/host_backend.h"
#include "kernels/reference/reference_sampler.h"

namespace sardine {
namespace {

struct PlainMatrix : Matrix {
  std::vector<float> weights;
  std::vector<float> bias;
  bool gated = false;

  const float* Row(int64_t row) const { return &weights[row * inputs]; }
};

// [page][layer][KV head][slot][key, value][head_dim], in f32 whatever the type that it rounds to.
struct PlainKv : KvCache {
  float* data = nullptr;

  float* Key(int64_t page, int layer, int head, int position) const {
    const int64_t block = (page * shape.layers + layer) * shape.kv_heads + head;
    return data + (block * kPageTokens + position % kPageTokens) * 2 * shape.head_dim;
  }
};

double Dot(const float* a, const float* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

void RmsNorm(const float* in, Rows weight, float epsilon, float* out) {
  const double rms = std::sqrt(Dot(in, in, weight.width) / weight.width + epsilon);
  for (int i = 0; i < weight.width; ++i) out[i] = in[i] / rms * weight[0][i];
}

void NormAndRotate(float* head, Rows norm, const RopeArgs& rope, int row) {
  if (!norm.empty()) RmsNorm(head, norm, rope.epsilon, head);
  const int half = rope.angles.width / 2;
  for (int j = 0; j < half; ++j) {
    const double cos = rope.angles[row][j];
    const double sin = rope.angles[row][half + j];
    const double x = head[j];
    const double y = head[half + j];
    head[j] = x * cos - y * sin;
    head[half + j] = y * cos + x * sin;
  }
}

void CopyRounded(const float* in, const KvShape& shape, float* out) {
  std::vector<float> stored(shape.head_dim);
  Narrow(in, shape.head_dim, shape.dtype, stored.data());
  Widen(shape.dtype, stored.data(), shape.head_dim, out);
}

// Each of `keys` is followed by its value.
void AttendOne(const float* query, const std::vector<const float*>& keys, const AttentionSpec& spec,
               float* out) {
  std::vector<double> scores;
  double best = -std::numeric_limits<double>::infinity();
  for (const float* key : keys) {
    best = std::max(best, scores.emplace_back(spec.scale * Dot(query, key, spec.head_dim)));
  }
  std::vector<double> sum(spec.head_dim);
  double total = 0;
  for (size_t j = 0; j < keys.size(); ++j) {
    const double weight = std::exp(scores[j] - best);
    total += weight;
    for (int d = 0; d < spec.head_dim; ++d) sum[d] += weight * keys[j][spec.head_dim + d];
  }
  for (int d = 0; d < spec.head_dim; ++d) out[d] = keys.empty() ? 0 : sum[d] / total;
}

class ReferenceBackend final : public HostBackend {
 public:
  std::string Name() const override { return "reference"; }

  absl::StatusOr<const Matrix*> LoadMatrix(const MatrixSource& source) override {
    const TensorSource& tensor = source.weights;
    std::vector<float> stored(tensor.rows * tensor.columns);
    RETURN_IF_ERROR(tensor.read(0, tensor.rows, stored.data()));
    PlainMatrix& matrix = matrices_.emplace_back();
    matrix.inputs = static_cast<int>(tensor.columns);
    matrix.outputs = source.outputs();
    matrix.weights.resize(stored.size());
    Widen(tensor.dtype, stored.data(), std::ssize(stored), matrix.weights.data());
    matrix.bias = source.bias;
    matrix.bias.resize(tensor.rows);
    matrix.gated = source.gated;
    return &matrix;
  }

  int64_t KvPageBytes(const KvShape& shape) const override {
    return sizeof(float) * shape.layers * shape.kv_heads * kPageTokens * 2 * shape.head_dim;
  }

  absl::StatusOr<const KvCache*> AllocateKv(const KvShape& shape, int32_t pages) override {
    ASSIGN_OR_RETURN(float* data,
                     arena().Allocate<float>(KvPageBytes(shape) / sizeof(float) * pages));
    return &caches_.emplace_back(PlainKv{{shape}, data});
  }

  void Embed(const Matrix& table, Rows out) override {
    for (int row = 0; row < out.count; ++row) {
      const float* embedding = static_cast<const PlainMatrix&>(table).Row(batch().tokens[row]);
      std::copy_n(embedding, out.width, out[row]);
    }
  }

  void AddNorm(Rows residual, Rows delta, Rows weight, float epsilon, Rows out) override {
    for (int64_t i = 0; i < delta.size(); ++i) residual[0][i] += delta[0][i];
    for (int row = 0; row < out.count; ++row) RmsNorm(residual[row], weight, epsilon, out[row]);
  }

  void Linear(Rows in, const Matrix& matrix, Rows out) override {
    const auto& plain = static_cast<const PlainMatrix&>(matrix);
    for (int row = 0; row < in.count; ++row) {
      const auto affine = [&](int n) {
        return Dot(in[row], plain.Row(n), plain.inputs) + plain.bias[n];
      };
      for (int n = 0; n < plain.outputs; ++n) {
        const double y = affine(n);
        out[row][n] = plain.gated ? y / (1 + std::exp(-y)) * affine(plain.outputs + n) : y;
      }
    }
  }

  void RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) override {
    const auto& cache = static_cast<const PlainKv&>(*kv.cache);
    const int dim = cache.shape.head_dim;
    const int kv_heads = cache.shape.kv_heads;
    const int heads = qkv.width / dim - 2 * kv_heads;
    for (int row = 0; row < qkv.count; ++row) {
      for (int h = 0; h < heads; ++h) NormAndRotate(qkv[row] + h * dim, rope.q_norm, rope, row);
      for (int h = 0; h < kv_heads; ++h) {
        float* key = qkv[row] + (heads + h) * dim;
        NormAndRotate(key, rope.k_norm, rope, row);
        float* slot = cache.Key(PageOfRow(row), kv.layer, h, batch().positions[row]);
        CopyRounded(key, cache.shape, slot);
        CopyRounded(key + kv_heads * dim, cache.shape, slot + dim);
      }
    }
  }

  void Attend(Rows qkv, int attention, KvLayer kv, Rows out) override {
    const auto& cache = static_cast<const PlainKv&>(*kv.cache);
    const AttentionSpec& kind = spec(attention);
    for (int sequence = 0; sequence < batch().sequences(); ++sequence) {
      const std::span<const int32_t> pages = batch().PageTable(sequence);
      for (int row = batch().cu_seqlens[sequence]; row < batch().cu_seqlens[sequence + 1]; ++row) {
        const int64_t position = batch().positions[row];
        for (int h = 0; h < kind.heads; ++h) {
          const int kv_head = h / (kind.heads / kind.kv_heads);
          std::vector<const float*> keys;
          for (int j = 0; j < batch().key_lengths[sequence]; ++j) {
            if (j < position - kind.mask.left || j > position + kind.mask.right) continue;
            keys.push_back(cache.Key(pages[j / kPageTokens], kv.layer, kv_head, j));
          }
          AttendOne(qkv[row] + h * kind.head_dim, keys, kind, out[row] + h * kind.head_dim);
        }
      }
    }
  }

  void Sample(Rows logits, std::span<const Draw> draws, std::span<Sampled> results) override {
    for (int row = 0; row < logits.count; ++row) {
      results[row] = ReferenceSample({logits[row], logits[row + 1]}, draws[row]);
    }
  }

 private:
  std::deque<PlainMatrix> matrices_;
  std::deque<PlainKv> caches_;
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace sardine
