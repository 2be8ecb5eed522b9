// How a product is split, and which tile it takes.
#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <typeinfo>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/matmul_tiles.h"

namespace sardine::kernels::gpu {
namespace matmul {
namespace {

constexpr int64_t kMostPartialsBytes = 32 << 20;

// The kernels of one product.
class KernelChain final : public Launch {
 public:
  explicit KernelChain(std::vector<LaunchPtr> kernels) : kernels_(std::move(kernels)) {}

  Kind kind() const override { return Kind::kKernel; }

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return Each(&Launch::Enqueue, step, stream);
  }

  cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const override {
    return Each(&Launch::EnqueueDependent, step, stream);
  }

  bool SameAs(const Launch& other) const override {
    const auto same = [](const LaunchPtr& a, const LaunchPtr& b) { return a->SameAs(*b); };
    return typeid(other) == typeid(KernelChain) &&
           std::ranges::equal(kernels_, static_cast<const KernelChain&>(other).kernels_, same);
  }

  uint64_t Key() const override { return kernels_.front()->Key() + kernels_.back()->Key(); }

 private:
  cudaError_t Each(decltype(&Launch::Enqueue) enqueue, const StepData& step,
                   cudaStream_t stream) const {
    for (const LaunchPtr& kernel : kernels_) {
      if (const cudaError_t error = (*kernel.*enqueue)(step, stream)) return error;
    }
    return cudaSuccess;
  }

  std::vector<LaunchPtr> kernels_;
};

// Of the scratch, for inputs that are rounded or put in order.
int64_t InputsBytes(const MatmulArgs& args, int64_t rows) {
  if (args.fp8) return rows * Fp8Rows{args.weights.width}.Pitch();
  return args.order == nullptr ? 0 : rows * PitchOf(args.weights.width) * 2;
}

int64_t PartialsBytes(const MatmulArgs& args, int64_t rows) {
  return args.split.segments * rows * PitchOf(args.weight_rows) * int64_t{sizeof(float)};
}

std::span<const Tile> FamilyOf(const MatmulArgs& args) {
  if (args.fp8) return args.hopper ? HopperFp8Tiles() : Fp8Tiles();
  if (args.quantized()) return QuantizedTiles(args.in.dtype);
  return args.hopper ? HopperTiles(args.in.dtype) : PlainTiles(args.in.dtype);
}

}  // namespace

bool CanSpread(const MatmulArgs& args, int64_t rows) {
  return args.split.segments > 1 && args.tiles.data == nullptr &&
         PartialsBytes(args, rows) <= kMostPartialsBytes;
}

LaunchPtr MatmulWith(const Tile& tile, bool spread, MatmulArgs args, int multiprocessors) {
  SARDINE_CHECK(spread ? CanSpread(args, args.rows.most) : tile.folds || args.split.segments == 1);
  if (!spread && !args.fp8) return tile.launch(args, multiprocessors);
  if (spread) args.partials = InputsBytes(args, args.rows.most);
  std::vector<LaunchPtr> kernels;
  kernels.reserve(3);
  if (args.fp8) kernels.push_back(RoundInputs(args));
  kernels.push_back(tile.launch(args, multiprocessors));
  if (spread) kernels.push_back(AddSegments(args));
  return std::make_unique<KernelChain>(std::move(kernels));
}

}  // namespace matmul

// A tall matrix has tiles for every multiprocessor as it is, and one segment lets it take the
// largest. Others get a segment for each 1,024 inputs, whose sums are little beside its weights, or
// shorter ones where that would leave fewer than 128 tiles of 64 outputs.
Split SplitFor(int64_t whole_rows, int inputs) {
  constexpr int64_t kTall = 16384;
  if (whole_rows >= kTall) return Split::Of(inputs, 1);
  const auto to_fill = static_cast<int>(CeilDiv(int64_t{128} * 64, whole_rows));
  const int segments = std::max(inputs / 1024, std::min(to_fill, inputs / kSegmentUnit));
  return Split::Of(inputs, std::clamp(segments, 1, kMostSegments));
}

// Segments are spread only where the tiles alone would leave multiprocessors idle.
LaunchPtr Matmul(const MatmulArgs& args, int multiprocessors) {
  const bool listed = args.tiles.data != nullptr;  // Then the list has fixed the size.
  const int rows = listed ? args.tiles.rows : args.rows.most;
  const int enough = listed ? 0 : CeilDiv(3 * multiprocessors, 4);
  const auto blocks = [&](const matmul::Tile& tile) {
    return int64_t{CeilDiv(rows, tile.tokens)} * CeilDiv(args.weight_rows, tile.outputs);
  };
  const auto spreads = [&](const matmul::Tile& tile) {
    return blocks(tile) < enough && matmul::CanSpread(args, rows);
  };
  const auto suits = [&](const matmul::Tile& tile) {
    const int ways = spreads(tile) ? args.split.segments : 1;
    return rows >= tile.fewest_rows && (tile.folds || ways == args.split.segments) &&
           (!tile.must_fill || blocks(tile) * ways >= enough);
  };
  const matmul::Tile& tile = *std::ranges::find_if(matmul::FamilyOf(args), suits);
  SARDINE_CHECK(tile.tokens >= args.tiles.rows);
  return matmul::MatmulWith(tile, spreads(tile), args, multiprocessors);
}

int64_t MatmulScratchBytes(const MatmulArgs& args, int64_t rows) {
  return matmul::InputsBytes(args, rows) +
         (matmul::CanSpread(args, rows) ? matmul::PartialsBytes(args, rows) : 0);
}

}  // namespace sardine::kernels::gpu
