#include "kernels/reference/reference_recurrence.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace sardine::kernels::reference {
namespace {

// A matrix that lies in the tiles from `first_tile` on.
struct HeldMatrix {
  int first_tile = 0;
  int lines = 0;
  int columns = 0;
};

// Calls advance(row, matrix) for each row of the batch, with its sequence's matrix so far.
void Recur(const Batch& batch, const HeldMatrix& held, const FindTile& find,
           const std::function<void(int row, std::vector<float>& matrix)>& advance) {
  const auto stored = [&](int32_t state, int i) -> float& {
    const int column = i % held.columns;
    float* tile = find(state, held.first_tile + column / kStateColumns);
    return tile[i / held.columns * kStateColumns + column % kStateColumns];
  };
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    std::vector<float> matrix(int64_t{held.lines} * held.columns);
    const int32_t source = batch.states.SourceOf(sequence);
    for (int i = 0; source != kZeroState && i < std::ssize(matrix); ++i) {
      matrix[i] = stored(source, i);
    }
    for (int row = batch.cu_seqlens[sequence]; row < batch.cu_seqlens[sequence + 1]; ++row) {
      advance(row, matrix);
      for (const auto& [end, state] : batch.states.SavesOf(sequence)) {
        for (int i = 0; end == row + 1 && i < std::ssize(matrix); ++i) stored(state, i) = matrix[i];
      }
    }
  }
}

double SumOfSquares(std::span<const double> x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
}

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

void ScanRow(const float* row, const float* gates, const ScanArgs& args, int head,
             std::vector<float>& state, float* out) {
  const ScanShape& shape = args.shape;
  const auto part = [&](int at, double divisor) {
    std::vector<double> x(row + at, row + at + shape.key_dim);
    const double length = std::sqrt(SumOfSquares(x) + kScanEpsilon) * divisor;
    for (double& element : x) element /= shape.delta() ? length : 1;
    return x;
  };
  const std::vector<double> key = part(shape.KeyAt(shape.KeyHeadOf(head)), 1);
  const std::vector<double> query =
      part(shape.QueryAt(shape.KeyHeadOf(head)), std::sqrt(shape.key_dim));
  const double gate = gates[shape.delta() ? shape.heads + head : head];
  const double step = Softplus(gate + args.bias[0][head]);
  const double decay = std::exp(args.rate[0][head] * step);
  const double strength = shape.delta() ? Sigmoid(gates[head]) : step;
  for (int column = 0; column < shape.value_dim; ++column) {
    const auto at = [&](int line) -> float& { return state[line * shape.value_dim + column]; };
    const double value = row[shape.ValueAt(head) + column];
    double written = value;
    for (int i = 0; shape.delta() && i < shape.key_dim; ++i) written -= decay * at(i) * key[i];
    double sum = shape.delta() ? 0 : args.skip[0][head] * value;
    for (int i = 0; i < shape.key_dim; ++i) {
      at(i) = decay * at(i) + key[i] * strength * written;
      sum += at(i) * query[i];
    }
    out[column] = sum;
  }
}

void NormGroups(const GateArgs& args, std::span<double> x) {
  for (size_t first = 0; first < x.size(); first += args.group) {
    const double mean = SumOfSquares(x.subspan(first, args.group)) / args.group;
    for (size_t i = first; i < first + args.group; ++i) {
      x[i] *= args.norm[0][i] / std::sqrt(mean + args.epsilon);
    }
  }
}

}  // namespace

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void Convolve(const Batch& batch, Rows in, const ConvolutionArgs& args, const FindTile& find,
              Rows out) {
  const int taps = args.weights.count;
  Recur(batch, {0, taps - 1, in.width}, find, [&](int row, std::vector<float>& inputs) {
    inputs.insert(inputs.end(), in[row], in[row] + in.width);
    for (int i = 0; i < in.width; ++i) {
      double sum = args.bias.empty() ? 0 : args.bias[0][i];
      for (int tap = 0; tap < taps; ++tap) {
        sum += static_cast<double>(args.weights[tap][i]) * inputs[tap * in.width + i];
      }
      out[row][i] = args.silu ? sum * Sigmoid(sum) : sum;
    }
    inputs.erase(inputs.begin(), inputs.begin() + in.width);
  });
}

void Scan(const Batch& batch, Rows in, Rows gates, const ScanArgs& args, const FindTile& find,
          Rows out) {
  const ScanShape& shape = args.shape;
  for (int head = 0; head < shape.heads; ++head) {
    Recur(batch, {head * shape.TilesPerHead(), shape.key_dim, shape.value_dim}, find,
          [&](int row, std::vector<float>& state) {
            ScanRow(in[row], gates[row], args, head, state, out[row] + head * shape.value_dim);
          });
  }
}

double GeluTanhFactor(double x) {
  return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

void Gate(Rows in, Rows gates, const GateArgs& args, Rows out) {
  const auto [begin, end] = args.ColumnsOf(in);
  for (int row = 0; row < in.count; ++row) {
    std::vector<double> x(in[row] + begin, in[row] + end);
    for (double& one : x) one = std::clamp<double>(one, args.low, args.high);
    if (!args.norm.empty() && args.norm_first) NormGroups(args, x);
    for (int i = 0; !gates.empty() && i < end - begin; ++i) {
      const double gate = gates[row][gates.width == 1 ? 0 : i];
      if (args.kind != GateKind::kSigmoid) x[i] *= gate;
      if (args.kind == GateKind::kGeluTanh) {
        x[i] *= GeluTanhFactor(gate);
      } else if (args.kind != GateKind::kPlain) {
        x[i] *= Sigmoid(gate);
      }
    }
    if (!args.norm.empty() && !args.norm_first) NormGroups(args, x);
    float* to = out[row] + begin + args.shift;
    for (size_t i = 0; i < x.size(); ++i) to[i] = (args.add ? to[i] : 0) + x[i] * args.scale;
  }
}

}  // namespace sardine::kernels::reference
